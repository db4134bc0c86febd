// Package stream moves bytes for the drivers.
package stream

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
)

// Feed copies a command's input, and then closes it. A failure to read is never
// passed off as the end: it aborts the command. The command need not read it all.
func Feed(to io.WriteCloser, from io.Reader, abort context.CancelCauseFunc) {
	source := &watched{Reader: from}
	if _, _ = io.Copy(to, source); source.err != nil {
		abort(fmt.Errorf("reading the input: %w", source.err))
		return
	}
	_ = to.Close()
}

type watched struct {
	io.Reader
	err error
}

func (r *watched) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != io.EOF {
		r.err = err
	}
	return n, err
}

// Expose listens on the worker's loopback, and joins each connection to one that dial makes, until stop is called.
func Expose(ctx context.Context, dial func(context.Context) (net.Conn, error)) (url string, stop func(), err error) {
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var relays sync.WaitGroup
	relays.Go(func() {
		for outside, err := l.Accept(); err == nil; outside, err = l.Accept() {
			relays.Go(func() {
				defer func() { _ = outside.Close() }()
				if inside, err := dial(ctx); err == nil {
					join(ctx, outside, inside)
				}
			})
		}
	})
	return "http://" + l.Addr().String(), func() { cancel(); _ = l.Close(); relays.Wait() }, nil
}

func join(ctx context.Context, outside, inside net.Conn) {
	end := func() { _, _ = outside.Close(), inside.Close() }
	defer context.AfterFunc(ctx, end)()
	var sending sync.WaitGroup
	sending.Go(func() {
		_, _ = io.Copy(inside, outside)
		end()
	})
	_, _ = io.Copy(outside, inside)
	end()
	sending.Wait()
}
