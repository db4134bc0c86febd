package local_test

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
)

func TestServe(t *testing.T) {
	driver := testkit.Driver(t, nil)
	// A socket of the host's, which no sandbox may have the worker connect to.
	private := t.TempDir() + "/s"
	l, err := new(net.ListenConfig).Listen(t.Context(), "unix", private)
	testkit.Must(t, err)
	defer func() { _ = l.Close() }()
	go func() {
		if conn, err := l.Accept(); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\n")
			t.Error("the worker followed a link out of the sandbox", conn.Close())
		}
	}()

	const server = `printf '%s\n' 'sed "/^.$/q" >/dev/null; printf "HTTP/1.0 200 OK\r\n\r\nhello"' >reply; exec socat TCP4-LISTEN:8080,bind=127.0.0.1,fork EXEC:'sh reply'`
	for script, want := range map[string]string{
		server:                           "",
		"echo no such module; exit 1":    "serve phase: exited with code 1: no such module",
		"echo done":                      "serve phase: the server ended: done",
		"echo still starting; sleep 600": "timed out at the phase's limit of 2s: still starting",
		"ln -sf " + private + " /run/cofferdam/exposed/socket; sleep 600": "timed out",
	} {
		err := sandbox.With(t.Context(), driver, sandbox.Spec{}, nil, func(box *sandbox.Sandbox) error {
			service := sandbox.Service{Command: sandbox.Command{Args: []string{"sh", "-c", script}}, Port: 8080}
			if strings.HasPrefix(want, "timed out") {
				service.Timeout = 2 * time.Second
			}
			endpoint, err := box.Serve(t.Context(), service)
			if err != nil {
				return err
			}
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, endpoint.URL, nil)
			testkit.Must(t, err)
			response, err := http.DefaultClient.Do(request)
			testkit.Must(t, err)
			body, err := io.ReadAll(response.Body)
			testkit.Equal(t, string(body), "hello")
			testkit.Must(t, response.Body.Close())
			return err
		})
		if want == "" {
			testkit.Must(t, err)
		} else {
			testkit.ErrorSays(t, err, want)
		}
	}
}
