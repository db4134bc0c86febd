package local

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/internal/stream"
)

// expose gives a port inside the sandbox an address on the worker's loopback, until stop is called.
func (m *machine) expose(ctx context.Context, n *network, e *sandbox.Exposure) (stop func(), err error) {
	dir, err := os.MkdirTemp(m.state.Path, "exposed")
	if err != nil {
		return nil, err
	}
	// Open to the sandbox's user, whoever that is. The directory above keeps other people out.
	if err := os.Chmod(dir, 0o777); err != nil {
		return nil, err
	}
	n.mounts = append(n.mounts, mount("--bind", dir, exposedDir)...)
	n.bridges = append(n.bridges, "UNIX-LISTEN:"+exposedDir+"/socket,fork,backlog=128", fmt.Sprintf("TCP4:127.0.0.1:%d,nodelay", e.Port))

	address, stop, err := stream.Expose(ctx, func(ctx context.Context) (net.Conn, error) {
		return dialWithoutFollowing(ctx, filepath.Join(dir, "socket"))
	})
	if err == nil {
		e.Ready(sandbox.Endpoint{URL: address})
	}
	return stop, err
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
