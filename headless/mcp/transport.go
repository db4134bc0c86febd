package mcp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cofferdam/cofferdam/internal/trust"
	"github.com/cofferdam/cofferdam/sandbox"
)

// transport starts the server if it is a command, and tells end why that stopped. wait returns once ctx has ended and all is gone.
func (s *Server) transport(ctx context.Context, end context.CancelCauseFunc, credentials map[string]sandbox.Secret) (_ sdk.Transport, wait func()) {
	if s.opts.URL != "" {
		client := trust.Client(s.opts.CA, 16<<20)
		wait, client.Transport = (&http.Client{Transport: client.Transport}).CloseIdleConnections, withHeaders{client.Transport, credentials}
		return &sdk.StreamableClientTransport{Endpoint: s.opts.URL, HTTPClient: client, DisableStandaloneSSE: true}, wait
	}
	spec := sandbox.Spec{Name: "mcp", Tools: slices.Clone(s.opts.Programs), Lifetime: 24 * time.Hour}
	if !strings.Contains(s.opts.Command[0], "/") {
		spec.Tools = append(spec.Tools, s.opts.Command[0])
	}
	stdin, requests := io.Pipe()
	replies, stdout := io.Pipe()
	context.AfterFunc(ctx, func() { _, _ = stdin.Close(), stdout.Close() })
	var running sync.WaitGroup
	running.Go(func() {
		end(cmp.Or(sandbox.With(ctx, s.opts.Sandbox, spec, nil, func(box *sandbox.Sandbox) error {
			_, err := box.Run(ctx, sandbox.Command{
				Step: "mcp", Args: s.opts.Command, Env: s.opts.Env, Secrets: credentials,
				Network: sandbox.Network{Hosts: s.opts.Hosts, CA: s.opts.CA}, Stdin: stdin, Data: stdout,
			})
			return err
		}), errors.New("the server ended")))
	})
	return &sdk.IOTransport{Reader: replies, Writer: requests}, running.Wait
}

type withHeaders struct {
	next    http.RoundTripper
	headers map[string]sandbox.Secret
}

func (w withHeaders) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	for name, value := range w.headers {
		request.Header.Set(name, value.Reveal())
	}
	return w.next.RoundTrip(request)
}
