package container

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cofferdam/cofferdam/internal/guest"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/internal/egress"
)

const (
	label = "cofferdam.sandbox"
	// A name is this, a random part, and the end of the container's lifetime in Unix seconds.
	namePrefix = "cofferdam-"
	// overtime lets the worker, whose error names the bound, be first to end a sandbox.
	overtime = time.Minute
)

// confinement is the same for each container. The two volumes are all that can be written to, and go when it does.
var confinement = strings.Fields(`--rm --interactive --pull=never --log-driver=none --sig-proxy=false --init=false --no-healthcheck
	--network=none --user=1000:1000 --cap-drop=ALL --security-opt=no-new-privileges
	--read-only --volume=/tmp --volume=/var/tmp --workdir=/ --hostname=sandbox --entrypoint=sh`)

// boot takes the first process from standard input, so that any image will do.
const boot = `head -c "$1" >/tmp/cofferdam-init && chmod 100 /tmp/cofferdam-init && exec /tmp/cofferdam-init --lifetime "$2"`

// machine is one container.
type machine struct {
	driver    *Driver
	engine    engine
	name      string
	authority *egress.Authority
	guest     *guest.Client
	commands  atomic.Uint32

	streams guest.Pipes
	// stop kills the engine.
	stop func()
	// ended is closed when the engine's run has ended, with fault.
	ended chan struct{}
	fault error
}

func (m *machine) start(ctx context.Context, img *image, spec sandbox.Spec) (err error) {
	if m.authority, err = egress.NewAuthority(); err != nil {
		return err
	}
	lifetime := spec.Lifetime + overtime
	m.name = fmt.Sprintf("%s%s-%d", namePrefix, strings.ToLower(rand.Text()[:12]), time.Now().Add(lifetime).Unix())
	streams, err := m.run(slices.Concat(m.options(spec), []string{img.name, "-c", boot, "sh", strconv.Itoa(len(img.init)), lifetime.String()}))
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, m.hangUp)()
	// If the engine has failed, the greeting's absence says so.
	_, _ = streams.Write(img.init)
	greeting := make([]byte, len(guest.Greeting))
	if _, err := io.ReadFull(streams, greeting); err != nil {
		return m.whyEnded(ctx, errors.New("the container did not start"))
	} else if string(greeting) != guest.Greeting {
		return fmt.Errorf("the container's first process is not this version of cofferdam-init: it said %q", greeting)
	}
	if m.guest, err = guest.Attach(streams); err != nil {
		return err
	}
	return m.checkTools(ctx, img, spec.Tools)
}

func (m *machine) options(spec sandbox.Spec) []string {
	opts := m.driver.opts
	args := slices.Concat([]string{"run", "--name=" + m.name, "--label=" + label + "=" + spec.Name}, confinement, []string{
		fmt.Sprintf("--memory=%dm", opts.MemoryMiB), fmt.Sprintf("--memory-swap=%dm", opts.MemoryMiB), fmt.Sprint("--pids-limit=", opts.MaxProcesses),
	})
	// Both engines would copy the worker's proxy settings in, passwords and all.
	for name := range strings.FieldsSeq("http_proxy https_proxy ftp_proxy all_proxy no_proxy") {
		args = append(args, "--env="+name+"=", "--env="+strings.ToUpper(name)+"=")
	}
	return append(args, opts.RunArgs...)
}

// run starts the engine, which outlives any context of the caller's.
func (m *machine) run(args []string) (guest.Pipes, error) {
	ctx, stop := context.WithCancel(context.Background())
	cmd, complaint := m.engine.command(ctx, args...)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	streams := guest.Pipes{ReadCloser: out, WriteCloser: in}
	if err := cmp.Or(inErr, outErr, cmd.Start()); err != nil {
		stop()
		return streams, err
	}
	m.streams, m.stop, m.ended = streams, stop, make(chan struct{})
	go func() {
		defer close(m.ended)
		if err := cmd.Wait(); err != nil {
			m.fault = m.engine.failed("run", err, complaint)
		}
	}()
	return streams, nil
}

func (m *machine) hangUp() { _ = m.streams.Close() }

// whyEnded adds the engine's own account to err.
func (m *machine) whyEnded(ctx context.Context, err error) error {
	select {
	case <-m.ended:
		if m.fault != nil {
			return fmt.Errorf("%w: %w", err, m.fault)
		}
	case <-ctx.Done():
	case <-time.After(10 * time.Second):
	}
	return err
}

func (m *machine) checkTools(ctx context.Context, img *image, tools []string) error {
	var missing strings.Builder
	args := append([]string{"sh", "-c", `for tool; do command -v "$tool" >/dev/null || printf ' %s' "$tool"; done`, "sh"}, tools...)
	if exit, err := m.Exec(ctx, sandbox.Process{Args: args, Stdout: &missing, Stderr: io.Discard}); err != nil {
		return err
	} else if exit.Code != 0 || missing.Len() > 0 {
		return fmt.Errorf("the image %s lacks%s; name one of your own that has it", img.name, cmp.Or(missing.String(), " a shell that works"))
	}
	return nil
}

// Close implements [sandbox.Machine].
func (m *machine) Close(ctx context.Context) error {
	if m.ended == nil {
		return nil
	}
	// Only the input: an engine that cannot write dies before it has removed the container.
	_ = m.streams.WriteCloser.Close()
	select {
	case <-m.ended:
	case <-time.After(killTimeout):
	}
	m.stop()
	if m.hangUp(); m.guest != nil {
		m.guest.Close()
	}
	if <-m.ended; m.fault == nil {
		return nil
	}
	return m.engine.remove(ctx, m.name)
}
