package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cofferdam/cofferdam/internal/trust"
)

// Service is an HTTP server for [Sandbox.Serve] to run.
type Service struct {
	// Command is the server. Its Timeout bounds the start alone.
	Command
	// Port is where it listens, on 127.0.0.1.
	Port int
	// HealthPath answers GET with 200 once it is ready.
	HealthPath string
	// Ended, if set, is told why it stopped.
	Ended func(error)
}

// Serve starts a server, and returns when it is ready. The server runs until
// ctx ends or the sandbox closes.
func (s *Sandbox) Serve(ctx context.Context, service Service) (Endpoint, error) {
	cmd, limit := service.Command, cmp.Or(service.Timeout, time.Minute)
	cmd.Step, cmd.Timeout = cmp.Or(cmd.Step, "serve"), 0
	ctx, abort := context.WithCancelCause(ctx)
	timer := time.AfterFunc(limit, func() { abort(&TimeoutError{"phase", limit}) })
	defer timer.Stop()

	exposed, ended := make(chan Endpoint, 1), make(chan error, 1)
	go func() {
		defer abort(nil)
		out, err := s.run(ctx, cmd, &Exposure{service.Port, func(e Endpoint) { exposed <- e }})
		if _, exited := errors.AsType[*ExitError](err); !exited {
			err = fmt.Errorf("%w: %s", cmp.Or(err, s.fail(ctx, cmd.Step, errors.New("the server ended"))), detail(s.masked(), out.Text))
		}
		if ended <- err; service.Ended != nil {
			service.Ended(err)
		}
	}()
	var endpoint Endpoint
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		select {
		case err := <-ended:
			return Endpoint{}, err
		case endpoint = <-exposed:
		case <-time.After(pause):
		}
		if endpoint.URL != "" && endpoint.answers(ctx, service.HealthPath) && timer.Stop() {
			return endpoint, nil
		}
	}
}

func (e Endpoint) answers(ctx context.Context, path string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, e.URL+path, nil)
	if err != nil {
		return false
	}
	for name, value := range e.Headers {
		request.Header.Set(name, value)
	}
	for name, secret := range e.SecretHeaders {
		request.Header.Set(name, secret.Reveal())
	}
	transport := trust.Transport(e.CA)
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}
