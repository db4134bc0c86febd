package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/cofferdam/cofferdam/sandbox"
)

// expose gives a port inside the sandbox an address on the worker's loopback, until stop is called.
func (m *machine) expose(ctx context.Context, n *network, e *sandbox.Exposure) (stop func(), err error) {
	dir, err := os.MkdirTemp(m.state.dir, "exposed")
	if err != nil {
		return nil, err
	}
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	n.mounts = append(n.mounts, mount("--bind", dir, exposedDir)...)
	n.bridges = append(n.bridges, "UNIX-LISTEN:"+exposedDir+"/socket,fork,backlog=128", fmt.Sprintf("TCP4:127.0.0.1:%d,nodelay", e.Port))

	ctx, cancel := context.WithCancel(ctx)
	var relays sync.WaitGroup
	relays.Go(func() {
		for outside, err := l.Accept(); err == nil; outside, err = l.Accept() {
			relays.Go(func() { relay(ctx, outside, filepath.Join(dir, "socket")) })
		}
	})
	stop = func() { cancel(); closeAll(l); relays.Wait() }
	// Open to the sandbox's user, whoever that is. The directory above keeps other people out.
	if err := os.Chmod(dir, 0o777); err != nil {
		stop()
		return nil, err
	}
	e.Ready(sandbox.Endpoint{URL: "http://" + l.Addr().String()})
	return stop, nil
}

func relay(ctx context.Context, outside net.Conn, socket string) {
	defer closeAll(outside)
	inside, err := dialWithoutFollowing(ctx, socket)
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { closeAll(outside, inside) })()
	var sending sync.WaitGroup
	sending.Go(func() {
		_, _ = io.Copy(inside, outside)
		closeAll(inside)
	})
	_, _ = io.Copy(outside, inside)
	closeAll(outside)
	sending.Wait()
}

// dialWithoutFollowing keeps the sandbox, which makes the socket, from leaving a link to one of the host's.
func dialWithoutFollowing(ctx context.Context, socket string) (net.Conn, error) {
	f, err := os.OpenFile(socket, pathOnly, 0)
	if err != nil {
		return nil, err
	}
	defer closeAll(f)
	if info, err := f.Stat(); err != nil || info.Mode().Type() != os.ModeSocket {
		return nil, errors.New("not a socket")
	}
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", f.Fd()))
}
