package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/plaintext"
	"github.com/cofferdam/cofferdam/internal/redact"
)

const (
	defaultMaxData = 64 << 20
	maxDetail      = 1500
)

var envName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// Command is one phase: a program, and all that it may have.
type Command struct {
	// Step names the phase in errors. Empty means the program's name.
	Step string
	// Args is the program and its arguments. No shell interprets them.
	Args []string
	// Dir is the working directory, relative to the workspace.
	Dir string
	// Env and Secrets are the environment of this command alone.
	Env     map[string]string
	Secrets map[string]Secret
	// Network is all that the command can reach. The default is nothing.
	Network Network
	// Timeout bounds this phase. Zero leaves only the sandbox's lifetime.
	Timeout time.Duration

	// Stdin may be nil, for no input.
	Stdin io.Reader
	// Stream, if set, gets the masked output as it comes, up to
	// [Options.MaxOutput]. Its errors are ignored.
	Stream io.Writer
	// Data, if set, gets standard output byte for byte and unmasked, and the
	// output is then standard error alone.
	Data io.Writer
	// MaxData is the most that Data may get; more fails the command. Zero means 64 MiB.
	MaxData int64
}

// Output is what a command printed.
type Output struct {
	// Text is the end of standard output and standard error, with secrets masked.
	Text string
	// Truncated says that earlier output was dropped.
	Truncated bool
}

// Run runs cmd to its end. A non-zero exit gives a [*PhaseError] around an
// [*ExitError]. The Output is valid whatever the error.
func (s *Sandbox) Run(ctx context.Context, cmd Command) (Output, error) {
	return s.run(ctx, cmd, nil)
}

func (s *Sandbox) run(ctx context.Context, cmd Command, expose *Exposure) (Output, error) {
	if len(cmd.Args) == 0 {
		return Output{}, s.fail(ctx, cmp.Or(cmd.Step, "command"), errors.New("no program to run"))
	}
	cmd.Step = cmp.Or(cmd.Step, path.Base(cmd.Args[0]))
	secrets, err := s.enter(cmd.Secrets)
	if err != nil {
		return Output{}, s.fail(ctx, cmd.Step, err)
	}
	defer s.running.Done()
	if err := cmp.Or(ctx.Err(), cmd.validate(secrets), cmd.Network.Validate()); err != nil {
		return Output{}, s.fail(ctx, cmd.Step, err)
	}

	ctx, abort := s.whileAlive(ctx)
	defer abort(nil)
	if cmd.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, cmd.Timeout, &TimeoutError{"phase", cmd.Timeout})
		defer cancel()
	}

	out := newTranscript(secrets, s.maxOutput, cmd.Stream)
	process := Process{
		Args: cmd.Args, Dir: cmd.Dir, Env: cmd.Env, Secrets: cmd.Secrets, Network: cmd.Network,
		Stdin: cmd.Stdin, Stdout: out.stdout, Stderr: out.stderr, Expose: expose,
	}
	data := &abortingWriter{to: &capped.Writer{To: cmd.Data, Limit: cmp.Or(cmd.MaxData, defaultMaxData)}, abort: abort}
	if cmd.Data != nil {
		process.Stdout = data
	}
	start := time.Now()
	exit, err := s.machine.Exec(ctx, process)
	output := out.finish()
	if err = cmp.Or(data.err, err); err == nil && exit.Code != 0 {
		err = &ExitError{Exit: exit, Detail: detail(secrets, output.Text)}
	}
	s.log.DebugContext(ctx, "ran a command", "step", cmd.Step, "program", cmd.Args[0], "took", time.Since(start), "ok", err == nil)
	if err != nil {
		return output, s.fail(ctx, cmd.Step, err)
	}
	return output, nil
}

func (c *Command) validate(secrets redact.Set) error {
	if c.Dir != "" && !fs.ValidPath(c.Dir) {
		return fmt.Errorf("directory %q is not a path inside the workspace", c.Dir)
	}
	if c.MaxData < 0 {
		return errors.New("a limit is negative")
	}
	plain := slices.Clone(c.Args)
	for name, value := range c.Env {
		if !envName.MatchString(name) {
			return fmt.Errorf("%q is not a variable name", name)
		}
		plain = append(plain, value)
	}
	for name, value := range c.Secrets {
		if !envName.MatchString(name) || strings.ContainsRune(value.Reveal(), 0) {
			return fmt.Errorf("secret %q cannot be an environment variable", name)
		}
	}
	for _, text := range plain {
		if strings.ContainsRune(text, 0) {
			return errors.New("an argument or a variable holds a NUL byte")
		}
		if secrets.In([]byte(text)) {
			return errors.New("an argument or a plain variable holds a secret")
		}
	}
	return nil
}

// detail shortens output for an error. It masks again, because dropping control
// characters can join the parts of a secret.
func detail(secrets redact.Set, output string) string {
	text := strings.TrimSpace(secrets.String(plaintext.Clean(output)))
	if len(text) > maxDetail {
		text = "…" + strings.ToValidUTF8(text[len(text)-maxDetail:], "")
	}
	return text
}

// abortingWriter ends the command at the first failed write.
type abortingWriter struct {
	to    io.Writer
	abort context.CancelCauseFunc
	err   error
}

func (w *abortingWriter) Write(p []byte) (int, error) {
	n, err := w.to.Write(p)
	if err != nil {
		w.err = fmt.Errorf("taking the output: %w", err)
		w.abort(w.err)
	}
	return n, err
}
