// Package local is the sandbox driver for Linux, on bubblewrap.
//
// Each command runs in fresh user, PID, mount, IPC and network namespaces, as a
// user without privileges. It sees the system's programs and the tools that the
// [sandbox.Spec] names, read-only, and its own workspace and home. The only way
// out is a proxy in the worker, which enforces the command's allow-list. There
// is no fallback: where bubblewrap cannot isolate, Open fails and says why.
//
// The kernel is shared with the host, and CPU, memory and disk are not limited.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/internal/claim"
	"github.com/cofferdam/cofferdam/sandbox/internal/egress"
)

const statePrefix = "cofferdam-sandbox-"

// Options configure a [Driver]. A nil *Options means the defaults.
type Options struct {
	// Dir is where sandboxes keep their files. Empty means [os.TempDir].
	Dir string
	// ReadOnly lists more absolute host paths to show, for a toolchain that needs
	// files outside its own installation.
	ReadOnly []string
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
	// Proxy picks the proxy that the worker itself must use, as
	// [http.Transport.Proxy] does. Nil means direct connections.
	Proxy func(*http.Request) (*url.URL, error)
}

// Driver opens bubblewrap sandboxes. It finds bubblewrap, socat and each
// sandbox's tools on the worker's PATH. It is safe for concurrent use.
type Driver struct {
	opts    Options
	proxy   *egress.Proxy
	tools   sync.Map // name to tool
	swept   sync.Once
	working atomic.Bool
}

// New returns a driver. Whether this host can isolate shows at Open.
func New(opts *Options) (*Driver, error) {
	o := *cmp.Or(opts, &Options{})
	for _, path := range o.ReadOnly {
		if _, err := os.Stat(path); err != nil || !filepath.IsAbs(path) {
			return nil, fmt.Errorf("read-only path %q is not an absolute path that exists", path)
		}
	}
	var err error
	if o.Dir, err = filepath.Abs(cmp.Or(o.Dir, os.TempDir())); err != nil {
		return nil, err
	}
	return &Driver{opts: o, proxy: &egress.Proxy{Upstream: o.Proxy, CA: o.CA}}, nil
}

// Reap implements [sandbox.Reaper]. Only files are ever left: the processes die with their worker.
func (d *Driver) Reap(context.Context) error {
	for dir := range claim.Abandoned(d.opts.Dir, statePrefix) {
		_ = dir.Remove()
	}
	return nil
}

// Open implements [sandbox.Driver]. The first call also removes the files of
// sandboxes whose worker was killed.
func (d *Driver) Open(ctx context.Context, spec sandbox.Spec) (sandbox.Machine, error) {
	if runtime.GOOS != "linux" {
		return nil, errors.New("the local sandbox needs Linux")
	}
	d.swept.Do(func() { _ = d.Reap(ctx) })
	m := &machine{driver: d}
	if err := m.create(ctx, spec); err != nil {
		return nil, errors.Join(err, m.Close(ctx))
	}
	if !d.working.Load() {
		if _, err := m.Exec(ctx, sandbox.Process{Args: []string{"true"}, Stdout: io.Discard, Stderr: io.Discard}); err != nil {
			return nil, errors.Join(err, m.Close(ctx))
		}
		d.working.Store(true)
	}
	return m, nil
}
