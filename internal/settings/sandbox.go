package settings

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cofferdam/cofferdam/internal/settings/env"
	"github.com/cofferdam/cofferdam/internal/wait"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/container"
	"github.com/cofferdam/cofferdam/sandbox/e2b"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

const (
	driverName = "SANDBOX_DRIVER"
	// E2BKey is the variable that holds the key of E2B.
	E2BKey = "SANDBOX_API_KEY"
)

// Sandbox loads the sandbox driver. It logs which that is when it is first used.
func Sandbox(getenv func(string) string, log *slog.Logger) (sandbox.Driver, error) {
	e := env.New(getenv)
	name := e.Choice(driverName, "auto", "local", "container", "e2b")
	if name == "e2b" || name == "auto" && e.Text(E2BKey)+e.Text("SANDBOX_DOMAIN") != "" {
		if driver := loadE2B(e, log); e.Err() == nil {
			return &Hosted{Driver: driver, log: log}, nil
		}
		return nil, e.Err()
	}
	return loadHostSandbox(e, name, log), e.Err()
}

// HostSandbox loads a driver that runs on this host, even if E2B is chosen for all else.
func HostSandbox(e *env.Reader, log *slog.Logger) sandbox.Driver {
	return loadHostSandbox(e, strings.Replace(e.Choice(driverName, "auto", "local", "container", "e2b"), "e2b", "auto", 1), log)
}

func loadHostSandbox(e *env.Reader, name string, log *slog.Logger) sandbox.Driver {
	var err error
	ca, driver := e.Authorities(), &onThisHost{name: name, log: log}
	driver.local, err = local.New(&local.Options{Dir: e.Path("SANDBOX_LOCAL_DIR"), ReadOnly: e.List("SANDBOX_LOCAL_READ_ONLY"), CA: ca, Proxy: http.ProxyFromEnvironment})
	e.Check("SANDBOX_LOCAL_READ_ONLY", err)
	opts := &container.Options{
		Engine: e.Text("SANDBOX_CONTAINER_ENGINE"), RunArgs: strings.Fields(e.Text("SANDBOX_CONTAINER_RUN_ARGS")),
		Image: e.Text("SANDBOX_CONTAINER_IMAGE"), Init: e.Path("SANDBOX_CONTAINER_INIT"),
		MemoryMiB: e.Count("SANDBOX_CONTAINER_MEMORY_MIB"), MaxProcesses: e.Count("SANDBOX_CONTAINER_MAX_PROCESSES"),
		CA: ca, Proxy: http.ProxyFromEnvironment, Logger: log,
	}
	e.Check("SANDBOX_CONTAINER_IMAGE", container.Options{Image: opts.Image}.Validate())
	e.Check("SANDBOX_CONTAINER_MEMORY_MIB", container.Options{MemoryMiB: opts.MemoryMiB}.Validate())
	e.Check("SANDBOX_CONTAINER_MAX_PROCESSES", container.Options{MaxProcesses: opts.MaxProcesses}.Validate())
	if e.Err() == nil {
		driver.container, err = container.New(opts)
		e.Check("SANDBOX_CONTAINER_ENGINE", err)
	}
	return driver
}

func loadE2B(e *env.Reader, log *slog.Logger) *e2b.Driver {
	opts := &e2b.Options{
		Domain: strings.ToLower(e.Text("SANDBOX_DOMAIN")), APIURL: e.Text("E2B_API_URL"), SandboxURL: e.Text("E2B_SANDBOX_URL"),
		Template: e.Text("SANDBOX_TEMPLATE"), GoURL: e.Text("SANDBOX_GO_URL"),
		Dir: filepath.Join(StateDir(e), "sandboxes"), CA: e.Authorities(), Logger: log,
	}
	e.Check("SANDBOX_DOMAIN", e2b.Options{Domain: opts.Domain}.Validate())
	e.Check("E2B_API_URL", e2b.Options{APIURL: opts.APIURL}.Validate())
	e.Check("E2B_SANDBOX_URL", e2b.Options{SandboxURL: opts.SandboxURL}.Validate())
	e.Check("SANDBOX_GO_URL", e2b.Options{GoURL: opts.GoURL}.Validate())
	if e.Err() != nil {
		return nil
	}
	driver, err := e2b.New(sandbox.NewSecret(e.Text(E2BKey)), opts)
	e.Check(E2BKey, err)
	return driver
}

// Named is a driver that can say what it is. All that [Sandbox] returns are.
type Named interface {
	Name(ctx context.Context) (string, error)
}

// Hosted is E2B.
type Hosted struct {
	*e2b.Driver
	log  *slog.Logger
	told sync.Once
}

// Name implements [Named].
func (h *Hosted) Name(ctx context.Context) (string, error) {
	h.told.Do(func() { h.log.InfoContext(ctx, "sandboxes", "driver", "E2B") })
	return "E2B", nil
}

// Open implements [sandbox.Driver].
func (h *Hosted) Open(ctx context.Context, spec sandbox.Spec) (sandbox.Machine, error) {
	_, _ = h.Name(ctx)
	return h.Driver.Open(ctx, spec)
}

// onThisHost is bubblewrap where that works, and otherwise a container engine,
// unless name says which. It finds out on first use, which many runs never come to.
type onThisHost struct {
	name      string
	local     *local.Driver
	container *container.Driver
	log       *slog.Logger
	chosen    wait.Lazy[choice]
}

type choice struct {
	name string
	sandbox.Driver
	sandbox.Reaper
}

func (h *onThisHost) choose(ctx context.Context) (*choice, error) {
	return h.chosen.Get(ctx, func() (*choice, error) {
		var unfit error
		if h.name == "auto" {
			unfit = sandbox.With(ctx, h.local, sandbox.Spec{}, nil, func(*sandbox.Sandbox) error { return nil })
			if phase, ok := errors.AsType[*sandbox.PhaseError](unfit); ok {
				unfit = phase.Err
			}
		}
		if h.name != "container" && unfit == nil {
			h.log.InfoContext(ctx, "sandboxes", "driver", "bubblewrap")
			return &choice{"bubblewrap", h.local, h.local}, nil
		}
		engine, err := h.container.Engine(ctx)
		if err != nil {
			return nil, cmp.Or(ctx.Err(), errors.Join(unfit, err))
		}
		name := "containers of " + filepath.Base(engine)
		news := []any{"driver", name}
		if unfit != nil {
			reason, _, _ := strings.Cut(unfit.Error(), "\n")
			news = append(news, "reason", reason)
		}
		h.log.InfoContext(ctx, "sandboxes", news...)
		return &choice{name, h.container, h.container}, nil
	})
}

func (h *onThisHost) Name(ctx context.Context) (string, error) {
	c, err := h.choose(ctx)
	if err != nil {
		return "", err
	}
	return c.name, nil
}

func (h *onThisHost) Open(ctx context.Context, spec sandbox.Spec) (sandbox.Machine, error) {
	c, err := h.choose(ctx)
	if err != nil {
		return nil, err
	}
	return c.Open(ctx, spec)
}

func (h *onThisHost) Reap(ctx context.Context) error {
	c, err := h.choose(ctx)
	if err != nil {
		return err
	}
	return c.Reap(ctx)
}
