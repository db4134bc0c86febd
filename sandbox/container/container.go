// Package container is the sandbox driver for Docker and Podman: for macOS, and
// for hosts where bubblewrap cannot make user namespaces.
//
// Each sandbox is one container, with a read-only image, a user without
// privileges, limits on memory and processes, and no network of its own. As with
// package local, the only way out is a proxy in the worker, which enforces the
// command's allow-list. Nothing of the host is mounted, so the engine may be in a VM.
//
// The kernel is shared with the engine's host, and CPU and disk are not limited.
// Commands that run at once in one sandbox can see each other.
package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cofferdam/cofferdam/internal/linuxbin"
	"github.com/cofferdam/cofferdam/internal/wait"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/internal/egress"
)

// Options configure a [Driver]. A nil *Options means the defaults.
type Options struct {
	// Engine is the docker or podman program. Empty means the first of those that answers.
	Engine string
	// RunArgs are more arguments for its run command, such as --runtime=runsc.
	RunArgs []string
	// Image is an image that the engine has, with sh, coreutils, tar and each
	// sandbox's tools. Empty means this package's Dockerfile, built on first use.
	Image string
	// Init is a static build of cofferdam-init for the image. Empty means the one
	// beside the running program if that fits, and otherwise a build with the worker's Go.
	Init string
	// MemoryMiB and MaxProcesses limit each sandbox. Zero means 4,096 of each.
	MemoryMiB, MaxProcesses int

	// CA holds PEM certificates to trust besides the system's.
	CA []byte
	// Proxy picks the proxy that the worker itself must use, as
	// [http.Transport.Proxy] does. Nil means direct connections.
	Proxy func(*http.Request) (*url.URL, error)
	// Logger is told of what is built on first use. Nil discards it.
	Logger *slog.Logger
}

// leastLimit is about what a package manager needs. Threads count as processes, and Node.js hangs without them.
const leastLimit = 64

// Validate reports an option that cannot work.
func (o Options) Validate() error {
	if min(cmp.Or(o.MemoryMiB, leastLimit), cmp.Or(o.MaxProcesses, leastLimit)) < leastLimit {
		return fmt.Errorf("a limit on memory or processes must be at least %d", leastLimit)
	} else if strings.HasPrefix(o.Image, "-") || strings.ContainsAny(o.Image, " \t\n") {
		return fmt.Errorf("%.100q is not the name of an image", o.Image)
	}
	return nil
}

// Driver opens containers. It is safe for concurrent use.
type Driver struct {
	opts  Options
	proxy *egress.Proxy
	init  *linuxbin.Program

	engine wait.Lazy[engine]
	image  wait.Lazy[image]
	swept  sync.Once
}

// New returns a driver. Whether there is an engine shows at Open, or at [Driver.Engine].
func New(opts *Options) (*Driver, error) {
	o := *cmp.Or(opts, &Options{})
	o.MemoryMiB, o.MaxProcesses, o.Logger = cmp.Or(o.MemoryMiB, 4096), cmp.Or(o.MaxProcesses, 4096), cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	err := o.Validate()
	if err == nil && strings.Contains(o.Engine, "/") {
		o.Engine, err = filepath.Abs(o.Engine)
	}
	if err != nil {
		return nil, err
	}
	return &Driver{
		opts: o, proxy: &egress.Proxy{Upstream: o.Proxy, CA: o.CA},
		init: &linuxbin.Program{Name: "cofferdam-init", File: o.Init, Log: o.Logger},
	}, nil
}

// Engine returns the program that the driver uses, or why none will do.
func (d *Driver) Engine(ctx context.Context) (string, error) {
	e, err := d.connect(ctx)
	return string(e), err
}

// Open implements [sandbox.Driver]. The first call also builds what is missing, and reaps.
func (d *Driver) Open(ctx context.Context, spec sandbox.Spec) (sandbox.Machine, error) {
	e, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	d.swept.Do(func() { _ = d.Reap(ctx) })
	img, err := d.image.Get(ctx, func() (*image, error) { return d.prepare(ctx, e) })
	if err != nil {
		return nil, err
	}
	m := &machine{driver: d, engine: e}
	if err := m.start(ctx, img, spec); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		return nil, errors.Join(err, m.Close(ctx))
	}
	return m, nil
}

// Reap implements [sandbox.Reaper]. A container ends with its worker and is then
// removed by the engine, so this finds only those that the engine lost track of.
// It takes those with our label whose lifetime is over.
func (d *Driver) Reap(ctx context.Context) error {
	e, err := d.connect(ctx)
	if err != nil {
		return err
	}
	names, err := e.output(ctx, "ps", "--all", "--filter=label="+label, "--format={{.Names}}")
	for name := range strings.FieldsSeq(names) {
		if end, bad := strconv.ParseInt(name[strings.LastIndex(name, "-")+1:], 10, 64); bad == nil && strings.HasPrefix(name, namePrefix) && end < time.Now().Unix() {
			err = errors.Join(err, e.remove(ctx, name))
		}
	}
	return err
}
