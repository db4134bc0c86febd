package container

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/cofferdam/cofferdam/internal/guest"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/internal/egress"
	"github.com/cofferdam/cofferdam/sandbox/internal/stream"
)

// killTimeout is how long the guest has to end a command, before the whole container is ended.
const killTimeout = 20 * time.Second

// Exec implements [sandbox.Machine].
func (m *machine) Exec(ctx context.Context, p sandbox.Process) (exit sandbox.Exit, err error) {
	rules, err := egress.Parse(p.Network)
	if err != nil {
		return exit, err
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	defer m.endIfStuck(ctx)()
	cmd, err := m.guest.Start(m.request(p, rules))
	if err != nil {
		return exit, m.whyEnded(ctx, fmt.Errorf("%w: %w", guest.ErrLost, err))
	}
	var output sync.WaitGroup
	session := m.driver.proxy.Start(ctx, rules, m.authority)
	defer func() {
		cmd.Close()
		output.Wait()
		exit.Blocked = session.Close()
	}()
	defer context.AfterFunc(ctx, cmd.Kill)()
	if len(cmd.Listeners) > 0 {
		session.Serve(cmd.Listeners[0])
		for i, address := range rules.Loopback() {
			session.Forward(cmd.Listeners[i+1], address)
		}
	}
	if p.Expose != nil {
		address, stop, err := stream.Expose(ctx, func(context.Context) (net.Conn, error) { return cmd.Dial() })
		if err != nil {
			return exit, err
		}
		defer stop()
		p.Expose.Ready(sandbox.Endpoint{URL: address})
	}

	if p.Stdin == nil {
		p.Stdin = strings.NewReader("")
	}
	go stream.Feed(cmd.Stdin, p.Stdin, abort)
	for from, to := range map[io.Reader]io.Writer{cmd.Stdout: p.Stdout, cmd.Stderr: p.Stderr} {
		output.Go(func() {
			if _, err := io.Copy(to, from); err != nil {
				abort(err)
			}
		})
	}
	exit.Code, err = cmd.Wait()
	if errors.Is(err, guest.ErrLost) {
		return exit, m.whyEnded(ctx, err)
	} else if err != nil {
		return exit, err
	}
	if ctx.Err() == nil {
		output.Wait()
	}
	return exit, context.Cause(ctx)
}

// endIfStuck keeps an engine or a guest that does not answer from holding a command that was cancelled.
func (m *machine) endIfStuck(ctx context.Context) (done func()) {
	finished := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-finished:
		case <-time.After(killTimeout):
			m.hangUp()
		}
	})
	return func() { stop(); close(finished) }
}

// request gives a command with a network a port of its own for the proxy, and then the worker's loopback addresses.
func (m *machine) request(p sandbox.Process, rules egress.Rules) guest.Request {
	r, env := guest.Request{Args: p.Args, Dir: p.Dir}, map[string]string{}
	if len(p.Network.Hosts)+len(p.Network.Registries) > 0 {
		n := m.commands.Add(1)
		r.Listen = []string{fmt.Sprint(egress.ProxyHost, ":", 10000+n%20000)}
		for _, address := range rules.Loopback() {
			r.Listen = append(r.Listen, strings.Replace(address, "localhost", "127.0.0.1", 1))
		}
		r.Bundle, r.BundlePath = m.driver.proxy.Bundle(m.authority, p.Network), fmt.Sprintf("%s/trust%d/ca.pem", guest.Root, n)
		env = egress.Env(r.BundlePath, r.Listen[0])
	}
	maps.Copy(env, p.Env)
	for name, secret := range p.Secrets {
		env[name] = secret.Reveal()
	}
	for name, value := range env {
		r.Env = append(r.Env, name+"="+value)
	}
	if p.Expose != nil {
		r.Port = p.Expose.Port
	}
	return r
}
