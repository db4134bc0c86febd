// Package sandboxtest is the conformance suite for a [sandbox.Driver].
//
//	func TestConformance(t *testing.T) {
//		sandboxtest.Run(t, driver)
//		sandboxtest.RunNetwork(t, driver)
//	}
//
// The sandboxes need git and the POSIX utilities. The test of examples/customsandbox runs both.
package sandboxtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/cofferdam/cofferdam/sandbox"
)

// Run checks commands, environments, files, limits, teardown and isolation from
// the worker. It sets an environment variable, so t must not be parallel.
func Run(t *testing.T, driver sandbox.Driver) {
	t.Setenv("SANDBOXTEST_WORKER_ONLY", workerOnly)
	for name, check := range map[string]func(*box){
		"ExitStatus":              exitStatus,
		"ArgumentsStayText":       argumentsStayText,
		"EnvironmentIsPerCommand": environmentIsPerCommand,
		"SecretsAreMasked":        secretsAreMasked,
		"StandardInput":           standardInput,
		"OutputIsCapped":          outputIsCapped,
		"Files":                   files,
		"PhaseTimeout":            phaseTimeout,
		"Lifetime":                lifetime,
		"CancelEndsProcessTree":   cancelEndsProcessTree,
		"NothingOutlivesACommand": nothingOutlivesACommand,
		"ConcurrentCommands":      concurrentCommands,
		"SandboxesAreSeparate":    sandboxesAreSeparate,
		"WorkerIsHidden":          workerIsHidden,
		"Close":                   closing,
	} {
		t.Run(name, func(t *testing.T) { check(open(t, driver, 0)) })
	}
}

const workerOnly = "made-up-value-of-the-worker"

// box is a sandbox and the test that uses it.
type box struct {
	*sandbox.Sandbox
	t      *testing.T
	driver sandbox.Driver
}

func open(t *testing.T, driver sandbox.Driver, lifetime time.Duration) *box {
	t.Helper()
	s, err := sandbox.Open(t.Context(), driver, sandbox.Spec{Tools: []string{"git"}, Lifetime: lifetime}, &sandbox.Options{MaxOutput: 20_000})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(t.Context()); err != nil {
			t.Error(err)
		}
	})
	return &box{s, t, driver}
}

func shell(script string, args ...string) []string {
	return append([]string{"sh", "-c", script, "sh"}, args...)
}

// must runs a command that has to succeed, and returns its output.
func (b *box) must(cmd sandbox.Command) string {
	b.t.Helper()
	out, err := b.Run(b.t.Context(), cmd)
	if err != nil {
		b.t.Fatal(err)
	}
	return out.Text
}

func (b *box) expect(cmd sandbox.Command, want string) {
	b.t.Helper()
	if got := b.must(cmd); got != want {
		b.t.Errorf("%q printed %q, want %q", cmd.Args, got, want)
	}
}

// fails runs a command that has to fail with an error that says want.
func (b *box) fails(cmd sandbox.Command, want string) error {
	b.t.Helper()
	_, err := b.Run(b.t.Context(), cmd)
	if err == nil || !strings.Contains(err.Error(), want) {
		b.t.Errorf("%q gave error %v, want one with %q", cmd.Args, err, want)
	}
	return err
}

func exitStatus(b *box) {
	b.expect(sandbox.Command{Args: []string{"echo", "hello"}}, "hello\n")
	for want, args := range map[int][]string{3: shell("exit 3"), 127: {"no-such-program"}, 137: shell("kill -9 $$")} {
		err := b.fails(sandbox.Command{Step: "build", Args: args}, "build phase: ")
		if exit, ok := errors.AsType[*sandbox.ExitError](err); !ok || exit.Code != want {
			b.t.Errorf("%q gave %v, want exit code %d", args, err, want)
		}
	}
	_ = b.fails(sandbox.Command{Args: shell("echo why >&2; exit 1")}, "code 1: why")
	_ = b.fails(sandbox.Command{Args: []string{"true"}, Dir: "missing"}, "true phase: ")
}

func argumentsStayText(b *box) {
	odd := []string{"$(touch x)", "a b", "`id`", "'\"", "", "--", "*", "line\nbreak", "é", "not UTF-8: \xff"}
	b.expect(sandbox.Command{Args: append([]string{"printf", "<%s>"}, odd...)}, "<"+strings.Join(odd, "><")+">")
	b.expect(sandbox.Command{Args: []string{"printenv", "ODD"}, Env: map[string]string{"ODD": strings.Join(odd, "=")}}, strings.Join(odd, "=")+"\n")
}

func environmentIsPerCommand(b *box) {
	const everything = `env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null; grep -rs '' . "$HOME"; true`
	var first, second bytes.Buffer
	b.must(sandbox.Command{
		Args: shell(everything), Data: &first,
		Env:     map[string]string{"PLAIN": "first-only"},
		Secrets: map[string]sandbox.Secret{"KEY": sandbox.NewSecret("made-up-key")},
	})
	b.must(sandbox.Command{Args: shell(everything), Data: &second})
	for _, want := range []string{"PLAIN=first-only", "KEY=made-up-key"} {
		if !strings.Contains(first.String(), want) || strings.Contains(second.String(), want) {
			b.t.Errorf("want %s in its own command and in no other", want)
		}
	}
	if strings.Contains(first.String(), workerOnly) {
		b.t.Error("the worker's environment was inherited")
	}
}

func secretsAreMasked(b *box) {
	var streamed strings.Builder
	secrets := map[string]sandbox.Secret{"KEY": sandbox.NewSecret("made-up-key")}
	b.expect(sandbox.Command{
		Args:    shell(`printf %s "${KEY%-key}"; sleep 0.1; echo -key; echo "$KEY" >kept`),
		Secrets: secrets, Stream: &streamed,
	}, "[redacted]\n")
	if streamed.String() != "[redacted]\n" {
		b.t.Errorf("streamed %q", streamed.String())
	}
	_ = b.fails(sandbox.Command{Args: shell("cat kept >&2; exit 1")}, "code 1: [redacted]")
}

func standardInput(b *box) {
	b.expect(sandbox.Command{Args: []string{"cat"}}, "")
	in, out := make([]byte, 5<<20), new(bytes.Buffer)
	_, _ = rand.Read(in)
	b.must(sandbox.Command{Args: []string{"cat"}, Stdin: bytes.NewReader(in), Data: out})
	if !bytes.Equal(in, out.Bytes()) {
		b.t.Error("5 MiB did not come back as they went in")
	}
	b.must(sandbox.Command{Args: []string{"true"}, Stdin: bytes.NewReader(in)})
	broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errors.New("disk on fire")))
	_ = b.fails(sandbox.Command{Args: []string{"cat"}, Stdin: broken}, "disk on fire")
}

func outputIsCapped(b *box) {
	var streamed strings.Builder
	out, err := b.Run(b.t.Context(), sandbox.Command{Args: shell("yes | head -c 1000000; echo end"), Stream: &streamed})
	if err != nil || !out.Truncated || len(out.Text) != 20_000 || !strings.HasSuffix(out.Text, "end\n") || streamed.Len() != 20_000 {
		b.t.Errorf("kept %d bytes and streamed %d (truncated %t, error %v), want 20000 each", len(out.Text), streamed.Len(), out.Truncated, err)
	}
	_ = b.fails(sandbox.Command{Args: []string{"yes"}, Data: io.Discard, MaxData: 1 << 20}, "limit of 1 MiB")
}

func files(b *box) {
	ctx := b.t.Context()
	want := map[string][]byte{"a dir/-é $x": {0, 1, 255}, "empty": {}, strings.Repeat("long/", 40) + "name": []byte("text")}
	if err := b.WriteFiles(ctx, "files", want); err != nil {
		b.t.Fatal(err)
	}
	for name, content := range want {
		if got, err := b.ReadFile(ctx, "files", name); err != nil || !bytes.Equal(got, content) {
			b.t.Errorf("%s came back as %q, %v", name, got, err)
		}
	}
	b.expect(sandbox.Command{Args: []string{"ls", "-A"}, Dir: "long"}, "long\n")
	b.must(sandbox.Command{Args: shell(`echo kept >"$HOME/state"; mkfifo pipe; ln -s /dev/zero endless`)})
	b.expect(sandbox.Command{Args: shell(`cat "$HOME/state"`)}, "kept\n")
	for _, name := range []string{"missing", "long", "pipe", "endless", "../outside", "/etc/passwd"} {
		if _, err := b.ReadFile(ctx, "files", name); err == nil || !strings.HasPrefix(err.Error(), "files phase: ") {
			b.t.Errorf("reading %s gave %v, want an error of the files phase", name, err)
		}
	}
}

func phaseTimeout(b *box) {
	err := b.fails(sandbox.Command{Step: "slow", Args: []string{"sleep", "600"}, Timeout: 200 * time.Millisecond},
		"slow phase: timed out at the phase's limit of 200ms")
	if !errors.Is(err, context.DeadlineExceeded) {
		b.t.Errorf("%v is not a deadline error", err)
	}
	b.expect(sandbox.Command{Args: []string{"echo", "still open"}}, "still open\n")
}

func lifetime(b *box) {
	short := open(b.t, b.driver, 5*time.Second)
	_ = short.fails(sandbox.Command{Step: "slow", Args: []string{"sleep", "600"}, Timeout: time.Hour},
		"slow phase: timed out at the run's limit of 5s")
}

// ticker leaves behind a process in a session of its own, which writes for as long as it lives.
const ticker = `setsid sh -c 'while :; do echo >>ticks; sleep 0.02; done' </dev/null >/dev/null 2>&1 &
until test -s ticks; do sleep 0.01; done; echo started`

func (b *box) expectNoTicks() {
	b.t.Helper()
	b.must(sandbox.Command{Args: shell(`sleep 0.1; cp ticks seen; sleep 0.3; cmp ticks seen`)})
}

// onOutput calls itself when a command prints.
type onOutput func()

func (f onOutput) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func cancelEndsProcessTree(b *box) {
	ctx, cancel := context.WithCancel(b.t.Context())
	defer cancel()
	_, err := b.Run(ctx, sandbox.Command{Args: shell("trap '' TERM; " + ticker + "; sleep 600"), Stream: onOutput(cancel)})
	if !errors.Is(err, context.Canceled) {
		b.t.Errorf("got %v, want a cancellation", err)
	}
	b.expectNoTicks()
}

func nothingOutlivesACommand(b *box) {
	b.expect(sandbox.Command{Args: shell(ticker)}, "started\n")
	b.expectNoTicks()
}

func concurrentCommands(b *box) {
	var all sync.WaitGroup
	for mine, other := range map[string]string{"a": "b", "b": "a"} {
		all.Go(func() {
			out, err := b.Run(b.t.Context(), sandbox.Command{
				Args: shell(`touch "$ME"; until test -e "$1"; do sleep 0.01; done; printf %s "$ME"`, other),
				Env:  map[string]string{"ME": mine}, Timeout: time.Minute,
			})
			if err != nil || out.Text != mine {
				b.t.Errorf("command %s printed %q, %v", mine, out.Text, err)
			}
		})
	}
	all.Wait()
}

func sandboxesAreSeparate(b *box) {
	b.must(sandbox.Command{Args: shell(`touch mark "$HOME/mark" /tmp/sandboxtest-mark`)})
	open(b.t, b.driver, 0).expect(sandbox.Command{Args: shell(`ls -A; ! test -e "$HOME/mark" && ! test -e /tmp/sandboxtest-mark`)}, "")
}

func workerIsHidden(b *box) {
	file := filepath.Join(b.t.TempDir(), "private")
	if err := os.WriteFile(file, []byte(workerOnly), 0o600); err != nil {
		b.t.Fatal(err)
	}
	b.must(sandbox.Command{Args: shell(`test "$(id -u)" != 0 && ! test -e "$1" && ln -s "$1" link`, file)})
	if got, err := b.ReadFile(b.t.Context(), "files", "link"); err == nil {
		b.t.Errorf("a link led out of the sandbox, to %q", got)
	}
	_ = b.WriteFiles(b.t.Context(), "files", map[string][]byte{"link": []byte("overwritten")})
	if got, _ := os.ReadFile(file); string(got) != workerOnly {
		b.t.Errorf("a write through a link changed the worker's file to %q", got)
	}
}

func closing(b *box) {
	started, ended := make(chan struct{}), make(chan error)
	go func() {
		_, err := b.Run(b.t.Context(), sandbox.Command{
			Args:   shell("mkdir -p locked/in && chmod 0 locked/in locked; echo started; sleep 600"),
			Stream: onOutput(sync.OnceFunc(func() { close(started) })),
		})
		ended <- err
	}()
	select {
	case <-started:
	case err := <-ended:
		b.t.Fatalf("the command ended early: %v", err)
	}
	cancelled, cancel := context.WithCancel(b.t.Context())
	cancel()
	if err := errors.Join(b.Close(cancelled), b.Close(cancelled)); err != nil {
		b.t.Error(err)
	}
	if err := <-ended; err == nil {
		b.t.Error("a command that Close ended was reported as a success")
	}
	_ = b.fails(sandbox.Command{Args: []string{"true"}}, "closed")
}
