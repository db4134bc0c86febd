package e2b_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/e2btest"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/e2b"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	ctx, server := context.Background(), e2btest.New(t)

	// For hosted E2B, the options are nil.
	driver, err := e2b.New(sandbox.NewSecret(e2btest.Key), &e2b.Options{APIURL: server.URL, SandboxURL: server.URL, Dir: t.TempDir()})
	if err != nil {
		log.Fatal(err)
	}
	err = sandbox.With(ctx, driver, sandbox.Spec{}, nil, func(s *sandbox.Sandbox) error {
		out, err := s.Run(ctx, sandbox.Command{Args: []string{"sh", "-c", `echo hello from a VM`}})
		fmt.Print(out.Text)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: hello from a VM
}
