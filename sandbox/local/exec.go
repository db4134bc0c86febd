package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/internal/stream"
)

// launch runs first in the sandbox. Its arguments are pairs of socat addresses,
// "--", the directory and the command. It reports on descriptor 4 once the
// sandbox is ready, which tells a failed set-up from a failed command.
const launch = `umask 022
while [ "$1" != -- ]; do
	(socat -d -d -b 65536 -t 60 "$1" "$2" 2>&1 >/dev/null </dev/null 4>&- &) | grep -q 'listening on' ||
		{ echo "socat cannot listen on $1" >&2; exit 1; }
	shift 2
done
echo >&4
cd "$2" && unset OLDPWD && shift 2 && exec "$@" 4>&-`

// Exec implements [sandbox.Machine].
func (m *machine) Exec(ctx context.Context, p sandbox.Process) (exit sandbox.Exit, err error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	network, err := m.openNetwork(ctx, p.Network)
	if err != nil {
		return exit, err
	}
	defer func() { exit.Blocked = network.close() }()
	if p.Expose != nil {
		stop, err := m.expose(ctx, network, p.Expose)
		if err != nil {
			return exit, err
		}
		defer stop()
	}

	cmd := exec.CommandContext(ctx, m.bwrap, "--args", "3", "--")
	if m.asRoot {
		id := strconv.Itoa(insideID)
		cmd.Args = append(cmd.Args, toolsDir+"/setpriv", "--reuid", id, "--regid", id, "--clear-groups", "--inh-caps=-all", "--")
	}
	cmd.Args = append(append(cmd.Args, "/bin/sh", "-c", launch, "sh"), network.bridges...)
	cmd.Args = append(append(cmd.Args, "--", path.Join(workspace, p.Dir)), p.Args...)
	cmd.Env, cmd.Dir, cmd.SysProcAttr = []string{}, "/", processAttributes(m.asRoot)
	// The group holds the namespace's first process, and the rest die with that.
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 30 * time.Second
	complaint := &capped.Tail{Limit: 1000}
	cmd.Stdout, cmd.Stderr = p.Stdout, io.MultiWriter(complaint, p.Stderr)

	ready, err := run(cmd, m.options(p, network), p.Stdin, abort)
	var failed *exec.ExitError
	switch {
	case ctx.Err() != nil:
		return exit, context.Cause(ctx)
	case !ready:
		return exit, cannotIsolate(cmp.Or(strings.TrimSpace(complaint.String()), fmt.Sprint(err)), readSysctl)
	case errors.As(err, &failed) && failed.Exited():
		return sandbox.Exit{Code: failed.ExitCode()}, nil
	}
	return exit, err
}

// options returns bubblewrap's options for p. They hold its secrets, so they
// travel by pipe and not on the command line.
func (m *machine) options(p sandbox.Process, network *network) string {
	env := map[string]string{"PATH": toolsDir + ":/usr/local/bin:/usr/bin:/bin", "HOME": homeDir}
	maps.Copy(env, network.env)
	maps.Copy(env, p.Env)
	for name, secret := range p.Secrets {
		env[name] = secret.Reveal()
	}
	options := append(append(append([]string{}, m.args...), network.mounts...), "--remount-ro", "/")
	for name, value := range env {
		options = append(options, "--setenv", name, value)
	}
	return strings.Join(options, "\x00") + "\x00"
}

// run runs bubblewrap to its end, and reports whether the sandbox got ready.
func run(cmd *exec.Cmd, options string, stdin io.Reader, abort context.CancelCauseFunc) (ready bool, err error) {
	optionsOut, optionsIn, err := os.Pipe()
	if err != nil {
		return false, err
	}
	defer closeAll(optionsOut, optionsIn)
	readyOut, readyIn, err := os.Pipe()
	if err != nil {
		return false, err
	}
	defer closeAll(readyOut, readyIn)
	cmd.ExtraFiles = []*os.File{optionsOut, readyIn}
	var input io.WriteCloser
	if stdin != nil {
		if input, err = cmd.StdinPipe(); err != nil {
			return false, err
		}
	}

	// --die-with-parent follows the thread that starts bubblewrap, not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return false, err
	}
	closeAll(optionsOut, readyIn)
	_, _ = io.WriteString(optionsIn, options) // if this fails, the sandbox does not get ready
	closeAll(optionsIn)
	if stdin != nil {
		// Not left to os/exec, which would wait for a reader that blocks, and
		// would pass off a reader's failure as the end of the input.
		go stream.Feed(input, stdin, abort)
	}
	n, _ := readyOut.Read(make([]byte, 1))
	err = cmd.Wait()
	// bubblewrap leaves the namespace's first process an orphan. If the worker is a container's own first, it has inherited that.
	for reaped := error(nil); reaped == nil || errors.Is(reaped, syscall.EINTR); {
		_, reaped = syscall.Wait4(-cmd.Process.Pid, nil, 0, nil)
	}
	return n == 1, err
}

func closeAll(closers ...io.Closer) {
	for _, c := range closers {
		_ = c.Close()
	}
}
