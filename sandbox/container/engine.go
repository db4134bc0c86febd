package container

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/hostenv"
	"github.com/cofferdam/cofferdam/internal/plaintext"
)

// engine is the docker or podman program. Only what both accept is asked of it.
type engine string

func (d *Driver) connect(ctx context.Context) (engine, error) {
	found, err := d.engine.Get(ctx, func() (*engine, error) {
		candidates := []engine{"docker", "podman"}
		if d.opts.Engine != "" {
			candidates = []engine{engine(d.opts.Engine)}
		}
		faults := []error{errors.New("no container engine answers")}
		for _, e := range candidates {
			// A client alone can do no more than say its version.
			ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
			_, err := e.output(ctx, "ps", "--quiet")
			if cancel(); err == nil {
				return &e, nil
			}
			faults = append(faults, err)
		}
		return nil, errors.Join(faults...)
	})
	if err != nil {
		return "", err
	}
	return *found, nil
}

// command runs the engine with its own settings and none of the worker's, away from the terminal's signals.
func (e engine) command(ctx context.Context, args ...string) (*exec.Cmd, *capped.Tail) {
	cmd, complaint := exec.CommandContext(ctx, string(e), args...), &capped.Tail{Limit: 1500}
	cmd.Env = hostenv.Only(`(DOCKER|BUILDKIT|BUILDX|CONTAINERS?|PODMAN|BUILDAH|STORAGE|DBUS)_\w+|REGISTRY_AUTH_FILE|SSH_AUTH_SOCK`)
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr, cmd.WaitDelay = "/", complaint, &syscall.SysProcAttr{Setsid: true}, 5*time.Second
	return cmd, complaint
}

func (e engine) output(ctx context.Context, args ...string) (string, error) {
	cmd, complaint := e.command(ctx, args...)
	out, err := cmd.Output()
	if err != nil {
		return "", e.failed(args[0], err, complaint)
	}
	return strings.TrimSpace(string(out)), nil
}

func (e engine) failed(verb string, err error, complaint *capped.Tail) error {
	if errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("%s is not on PATH", e)
	}
	return fmt.Errorf("%s %s: %w: %s", e, verb, err, strings.TrimSpace(plaintext.Clean(complaint.String())))
}

// remove succeeds once the container is gone. Docker refuses one that it is already removing.
func (e engine) remove(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	_, err := e.output(ctx, "rm", "--force", "--volumes", name)
	for ; err != nil; time.Sleep(250 * time.Millisecond) {
		if left, listErr := e.output(ctx, "ps", "--all", "--quiet", "--filter=name="+name); listErr != nil {
			return err
		} else if left == "" {
			break
		}
	}
	return nil
}
