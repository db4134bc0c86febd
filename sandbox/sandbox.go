// Package sandbox runs commands in an isolated machine, one phase at a time.
//
// Start with [With], or [Open] for a sandbox that outlives a function. Each
// [Command] gets only the environment and the network that it names, runs under
// its own deadline within the sandbox's, and has secrets masked in its output.
// Every error is a [*PhaseError].
//
// A [Driver] supplies the isolation. Packages local, container and e2b each have one.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/cofferdam/cofferdam/internal/redact"
)

const (
	defaultLifetime  = 30 * time.Minute
	defaultMaxOutput = 50_000
	teardownTimeout  = time.Minute
)

var errClosed = errors.New("the sandbox is closed")

// Options tune a [Sandbox]. A nil *Options means the defaults.
type Options struct {
	// Secrets are masked in output and errors, as are those that commands are
	// given. They are not handed to the driver.
	Secrets []Secret
	// MaxOutput is how many bytes of a command's output are kept, and how many
	// are streamed. Zero means 50,000.
	MaxOutput int
	// Logger gets a debug record for each command. Nil discards them.
	Logger *slog.Logger
}

// Sandbox is an open machine and the phase runner over it. It is safe for
// concurrent use.
type Sandbox struct {
	spec      Spec
	machine   Machine
	maxOutput int
	log       *slog.Logger
	// alive ends when the lifetime runs out or Close is called.
	alive   context.Context
	end     func()
	running sync.WaitGroup
	closed  sync.Once

	mu      sync.Mutex
	secrets redact.Set
}

// With opens a sandbox, calls use, and closes the sandbox however use ends.
func With(ctx context.Context, driver Driver, spec Spec, opts *Options, use func(*Sandbox) error) (err error) {
	s, err := Open(ctx, driver, spec, opts)
	if err != nil {
		return err
	}
	defer func() {
		if closeErr := s.Close(ctx); closeErr != nil {
			err = errors.Join(err, closeErr)
		}
	}()
	return use(s)
}

// Open creates a sandbox. The caller must close it.
func Open(ctx context.Context, driver Driver, spec Spec, opts *Options) (*Sandbox, error) {
	opts = cmp.Or(opts, &Options{})
	spec.Name = cmp.Or(spec.Name, "work")
	spec.Lifetime = cmp.Or(spec.Lifetime, defaultLifetime)
	s := &Sandbox{
		spec:      spec,
		maxOutput: cmp.Or(opts.MaxOutput, defaultMaxOutput),
		log:       cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)).With("sandbox", spec.Name),
	}
	for _, secret := range opts.Secrets {
		s.secrets = s.secrets.With(secret.Reveal())
	}
	step := spec.Name + "_sandbox"
	if spec.Lifetime < 0 || s.maxOutput < 0 {
		return nil, s.fail(ctx, step, errors.New("a limit is negative"))
	}

	open, shut := context.WithCancelCause(context.Background())
	alive, stop := context.WithTimeoutCause(open, spec.Lifetime, &TimeoutError{"run", spec.Lifetime})
	s.alive, s.end = alive, func() { shut(errClosed); stop() }

	ctx, release := s.whileAlive(ctx)
	defer release(nil)
	var err error
	if s.machine, err = driver.Open(ctx, spec); err != nil {
		defer s.end()
		return nil, s.fail(ctx, step, err)
	}
	return s, nil
}

// Close ends running commands and destroys the sandbox. It does so even when
// ctx is already cancelled. Later calls do nothing.
func (s *Sandbox) Close(ctx context.Context) (err error) {
	s.closed.Do(func() {
		s.mu.Lock()
		s.end()
		s.mu.Unlock()
		s.running.Wait()
		ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), teardownTimeout, &TimeoutError{"phase", teardownTimeout})
		defer cancel()
		if err = s.machine.Close(ctx); err != nil {
			err = s.fail(ctx, s.spec.Name+"_sandbox_teardown", err)
		}
	})
	return err
}

// whileAlive derives a context that also ends with the sandbox, for the same cause.
func (s *Sandbox) whileAlive(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.alive, func() { cancel(context.Cause(s.alive)) })
	return ctx, func(cause error) { stop(); cancel(cause) }
}

// enter registers a command and its secrets, which stay masked from then on.
// After a nil error the caller owes s.running.Done.
func (s *Sandbox) enter(secrets map[string]Secret) (redact.Set, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := context.Cause(s.alive); err != nil {
		return s.secrets, err
	}
	for _, secret := range secrets {
		s.secrets = s.secrets.With(secret.Reveal())
	}
	s.running.Add(1)
	return s.secrets, nil
}

func (s *Sandbox) masked() redact.Set {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.secrets
}

// fail names the step. When ctx has ended, its cause says more than the
// driver's error does: it names the bound.
func (s *Sandbox) fail(ctx context.Context, step string, err error) error {
	err = cmp.Or(context.Cause(ctx), err)
	if masked := s.masked().String(err.Error()); masked != err.Error() {
		err = &maskedError{masked, err}
	}
	return &PhaseError{step, err}
}
