package guest

import (
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path"
	"strconv"
	"sync"
	"syscall"

	"github.com/hashicorp/yamux"

	"github.com/cofferdam/cofferdam/internal/hostenv"
)

// Serve runs the worker's commands until the streams end.
func Serve(streams io.ReadWriteCloser) error {
	// It ends every process that it can see.
	if os.Getpid() != 1 {
		return errors.New("this runs only as the first process of a container")
	}
	syscall.Umask(0o022)
	// The commands have the same user, and must not read this process's memory or streams.
	err := errors.Join(hostenv.Hide(), os.MkdirAll(Workspace, 0o700), os.Mkdir(home, 0o700))
	if err != nil {
		return err
	}
	family := adopt()
	if _, err := io.WriteString(streams, Greeting); err != nil {
		return err
	}
	container, err := yamux.Server(streams, config())
	if err != nil {
		return err
	}
	for carrier, err := container.Accept(); err == nil; carrier, err = container.Accept() {
		if session, err := yamux.Server(conn{carrier}, config()); err == nil {
			go family.serve(session)
		}
	}
	return nil
}

func (f *family) serve(session *yamux.Session) {
	var streams [streamCount]net.Conn
	var err error
	for i := range streams {
		if streams[i], err = session.Accept(); err != nil {
			return
		}
	}
	var r Request
	var o outcome
	if err = gob.NewDecoder(streams[control]).Decode(&r); err == nil {
		o.Code, err = f.run(session, streams, r)
	}
	if err != nil {
		o.Fault = err.Error()
	}
	_ = json.NewEncoder(streams[control]).Encode(o)
}

func (f *family) run(session *yamux.Session, streams [streamCount]net.Conn, r Request) (int, error) {
	ctx, kill := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, streams[control])
		kill()
	}()
	if r.BundlePath != "" {
		defer func() { _ = os.RemoveAll(path.Dir(r.BundlePath)) }()
		if err := errors.Join(os.Mkdir(path.Dir(r.BundlePath), 0o700), os.WriteFile(r.BundlePath, r.Bundle, 0o600)); err != nil {
			return 0, err
		}
	}
	for i, address := range r.Listen {
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if errors.Is(err, syscall.EADDRINUSE) {
			continue // a command beside this one has it, for the same place
		} else if err != nil {
			return 0, err
		}
		defer func() { _ = l.Close() }()
		go forward(l, func() (net.Conn, error) {
			stream, err := session.Open()
			if err == nil {
				_, err = stream.Write([]byte{byte(i)})
			}
			return stream, err
		})
	}
	go forward(session, func() (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:"+strconv.Itoa(r.Port))
	})

	var inner, outer [3]*os.File
	for i := range inner {
		var err error
		if outer[i], inner[i], err = os.Pipe(); err != nil {
			return 0, err
		}
		defer func() { _, _ = inner[i].Close(), outer[i].Close() }()
	}
	inner[0], outer[0] = outer[0], inner[0]
	args := append([]string{"sh", "-c", `cd "$1" && unset OLDPWD && shift && exec "$@"`, "sh", path.Join(Workspace, r.Dir)}, r.Args...)
	wait, err := f.start(args, append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + home}, r.Env...), inner)
	if err != nil {
		return 0, err
	}
	go pump(outer[0], streams[stdin])
	drained := make(chan struct{}, 2)
	for i, stream := range streams[stdout:] {
		go func() {
			pump(stream, outer[i+1])
			drained <- struct{}{}
		}()
	}
	code := wait(ctx)
	for range cap(drained) {
		select {
		case <-drained:
		case <-ctx.Done():
		}
	}
	return code, nil
}

// pump copies, and passes the end on. If the reader goes, the rest is dropped, so that the writer is not left waiting.
func pump(to io.WriteCloser, from io.Reader) {
	_, err := io.Copy(to, from)
	if half, ok := to.(*net.TCPConn); ok && err == nil {
		_ = half.CloseWrite()
		return
	}
	_ = to.Close()
	_, _ = io.Copy(io.Discard, from)
}

func forward(l net.Listener, dial func() (net.Conn, error)) {
	for near, err := l.Accept(); err == nil; near, err = l.Accept() {
		go func() {
			defer func() { _ = near.Close() }()
			if far, err := dial(); err == nil {
				var sending sync.WaitGroup
				sending.Go(func() { pump(far, near) })
				pump(near, far)
				sending.Wait()
				_ = far.Close()
			}
		}()
	}
}
