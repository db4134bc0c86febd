package local_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
)

// It is not parallel, since it asks about all the children of this process.
func TestAWorkerThatInheritsOrphansIsLeftNone(t *testing.T) {
	testkit.Must(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	defer func() { testkit.Must(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)) }()
	testkit.Must(t, sandbox.With(t.Context(), testkit.Driver(t, nil), sandbox.Spec{}, nil, func(box *sandbox.Sandbox) error {
		_, err := box.Run(t.Context(), sandbox.Command{Args: []string{"sh", "-c", "sleep 600 >/dev/null 2>&1 &"}})
		return err
	}))
	_, err := unix.Wait4(-1, nil, unix.WNOHANG, nil)
	testkit.Equal[error](t, err, unix.ECHILD)
}
