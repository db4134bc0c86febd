package cartography

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/plaintext"
)

const maxTail = 16 << 10

// ErrRefused marks a run or a query that did nothing, and that only a change of it or of the settings can mend.
var ErrRefused = errors.New("refused")

// Outcome is how a module's process ended.
type Outcome struct {
	// ExitCode is its own; 128+n after signal n.
	ExitCode int
	Took     time.Duration
	// Tail is the last 16 KiB of its output, with its credentials masked.
	Tail string
}

// Run runs a module to its end. An exit code other than 0 is an error, and the
// Outcome is valid with it. When ctx ends, the module's process group gets SIGTERM and then SIGKILL.
func (r *Runner) Run(ctx context.Context, run Run) (Outcome, error) {
	plan, env, err := r.plan(run)
	if err == nil && len(plan.Missing) > 0 {
		err = fmt.Errorf("the module %s needs %s to be set on its worker", run.Module, strings.Join(plan.Missing, " and "))
	}
	if err != nil {
		return Outcome{}, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	secrets, tail, start := secretsIn(env), &capped.Tail{Limit: maxTail}, time.Now()
	output := secrets.Writer(tail)
	code, err := r.execute(ctx, plan.Args, env, output)
	_ = output.Close() // it ends in memory
	// Masked again, because dropping control characters can join the parts of a secret.
	return Outcome{code, time.Since(start), secrets.String(plaintext.Clean(tail.String()))}, err
}

func (r *Runner) execute(ctx context.Context, args []string, env map[string]string, output io.Writer) (code int, err error) {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = []string{}
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr, cmd.WaitDelay = output, output, &syscall.SysProcAttr{Setpgid: true}, r.opts.Grace
	var killAt time.Time
	cmd.Cancel = func() error {
		killAt = time.Now().Add(r.opts.Grace)
		return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM)
	}
	if err := cmd.Start(); err != nil {
		return 0, cmp.Or(context.Cause(ctx), fmt.Errorf("%w: %w", ErrRefused, err))
	}
	release, err := tether(ctx, cmd.Process.Pid)
	if err != nil {
		_, _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL), cmd.Wait()
		return 0, err
	}
	defer release()
	_ = cmd.Wait() // the state says more
	stopped := !killAt.IsZero()
	if !stopped {
		_ = cmd.Cancel()
	}
	for syscall.Kill(-cmd.Process.Pid, 0) == nil && time.Now().Before(killAt) {
		time.Sleep(20 * time.Millisecond)
	}
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)

	status := cmd.ProcessState.Sys().(syscall.WaitStatus)
	if code = status.ExitStatus(); status.Signaled() {
		code = 128 + int(status.Signal())
	}
	if stopped {
		return code, context.Cause(ctx)
	} else if code != 0 {
		return code, fmt.Errorf("exited with code %d", code)
	}
	return 0, nil
}

// tether kills a process group if this process dies, which closes the pipe that a watcher reads.
func tether(ctx context.Context, group int) (release func(), err error) {
	watcher := exec.CommandContext(context.WithoutCancel(ctx), "/bin/sh", "-c", `read -r _; kill -KILL "-$0"`, strconv.Itoa(group))
	watcher.Env, watcher.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	if _, err = watcher.StdinPipe(); err == nil {
		err = watcher.Start()
	}
	return func() { _, _ = watcher.Process.Kill(), watcher.Wait() }, err
}
