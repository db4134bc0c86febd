package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/sandbox"
)

// ProbeProxy starts the key proxy as a run would, and checks from a work sandbox
// that it answers, that it wants the run's key, and that a private one cannot be
// reached without its token. It asks the provider nothing, and so costs nothing there.
func (a *Agent) ProbeProxy(ctx context.Context, driver sandbox.Driver) error {
	if a.opts.NoProxy {
		return errors.New("the key proxy is switched off")
	}
	upstream, err := a.access(ctx)
	if err != nil {
		return err
	}
	spec := sandbox.Spec{Name: "work", Tools: []string{"curl"}, Template: a.Sandbox(driver).Template}
	return sandbox.With(ctx, driver, spec, nil, func(box *sandbox.Sandbox) error {
		_, err := a.withProxy(ctx, driver, upstream, func(proxy route) error {
			public := proxy
			public.SecretHeaders = nil
			err := expect(ctx, box, proxy, a.healthPath(), "a health check", "2")
			if err == nil {
				err = expect(ctx, box, proxy, "/v1/messages", "a request with no key", "401", "-H", "Content-Type: application/json", "-d", "{}")
			}
			if err == nil && len(proxy.SecretHeaders) > 0 {
				err = expect(ctx, box, public, a.healthPath(), "a request with no traffic token", "403")
			}
			return err
		})
		return err
	})
}

// expect makes one request, whose status must begin with want.
func expect(ctx context.Context, box *sandbox.Sandbox, to route, path, what, want string, flags ...string) error {
	const step = "proxy_probe"
	var status strings.Builder
	headers, cmd := to.command(step)
	script := `printf %s "` + headerLines(headers) + `" | curl -sS -o /dev/null -w '%{http_code}' -H @- "$@"`
	cmd.Args, cmd.Data, cmd.MaxData, cmd.Timeout = append([]string{"sh", "-c", script, "sh", to.URL + path}, flags...), &status, 100, time.Minute
	if _, err := box.Run(ctx, cmd); err != nil {
		return err
	} else if !strings.HasPrefix(status.String(), want) {
		return &sandbox.PhaseError{Step: step, Err: fmt.Errorf("%s was answered with %q", what, status.String())}
	}
	return nil
}
