package sandbox_test

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
)

const key = "made-up-key-0123"

func TestSecretCannotBePrintedOrMarshalled(t *testing.T) {
	secret := sandbox.NewSecret(key)
	holder := struct {
		Exported sandbox.Secret
		hidden   sandbox.Secret
	}{secret, secret}
	var out bytes.Buffer
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d", "%p"} {
		fmt.Fprintf(&out, verb+verb+verb, secret, holder, &holder)
	}
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "secret", secret, "holder", holder)
	if _, err := json.Marshal(holder); err == nil || gob.NewEncoder(&out).Encode(holder) == nil {
		t.Error("a secret was marshalled")
	}
	if strings.Contains(out.String(), key) || secret.Reveal() != key {
		t.Errorf("printed %s", &out)
	}
}

// scripted is a driver that fails where it is told to.
type scripted struct {
	openErr, closeErr error
	exec              func(sandbox.Process) error
	closed            int
}

func (d *scripted) Open(context.Context, sandbox.Spec) (sandbox.Machine, error) { return d, d.openErr }

func (d *scripted) Exec(_ context.Context, p sandbox.Process) (sandbox.Exit, error) {
	return sandbox.Exit{}, d.exec(p)
}

func (d *scripted) Close(ctx context.Context) error {
	d.closed++
	return errors.Join(ctx.Err(), d.closeErr)
}

func runOn(ctx context.Context, d *scripted, cmd sandbox.Command) (out sandbox.Output, err error) {
	opts := &sandbox.Options{Secrets: []sandbox.Secret{sandbox.NewSecret(key)}}
	err = sandbox.With(ctx, d, sandbox.Spec{Name: "push"}, opts, func(s *sandbox.Sandbox) error {
		out, err = s.Run(ctx, cmd)
		return err
	})
	return out, err
}

func TestErrorsNameTheirStep(t *testing.T) {
	returning := func(err error) func(sandbox.Process) error { return func(sandbox.Process) error { return err } }
	for want, driver := range map[string]*scripted{
		"push_sandbox phase: no such template":                   {openErr: errors.New("no such template")},
		"push_sandbox_teardown phase: stuck":                     {exec: returning(nil), closeErr: errors.New("stuck")},
		"send phase: *errors.errorString":                        {exec: returning(errors.New(""))},
		"send phase: rejected [redacted]":                        {exec: returning(errors.New("rejected " + key))},
		"send phase: lost\npush_sandbox_teardown phase: stuck 2": {exec: returning(errors.New("lost")), closeErr: errors.New("stuck 2")},
	} {
		_, err := runOn(t.Context(), driver, sandbox.Command{Step: "send", Args: []string{"git"}})
		if _, ok := errors.AsType[*sandbox.PhaseError](err); !ok || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTeardownAfterCancelAndPanic(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	driver := &scripted{exec: func(sandbox.Process) error { cancel(); return ctx.Err() }}
	_, err := runOn(ctx, driver, sandbox.Command{Args: []string{"git"}})
	testkit.Equal(t, err.Error(), "git phase: context canceled")

	defer func() {
		if recover() == nil || driver.closed != 2 {
			t.Errorf("closed %d times, want 2", driver.closed)
		}
	}()
	driver.exec = func(sandbox.Process) error { panic("boom") }
	_, _ = runOn(t.Context(), driver, sandbox.Command{Args: []string{"git"}})
}

func TestSecretSplitAcrossStreamsIsMasked(t *testing.T) {
	out, err := runOn(t.Context(), &scripted{exec: func(p sandbox.Process) error {
		_, _ = io.WriteString(p.Stdout, key[:5])
		_, _ = io.WriteString(p.Stderr, "[noise]")
		_, _ = io.WriteString(p.Stdout, key[5:]+" "+key[:5])
		_, _ = io.WriteString(p.Stdout, "!")
		return nil
	}}, sandbox.Command{Args: []string{"git"}})
	testkit.Must(t, err)
	testkit.Equal(t, out.Text, "[noise][redacted] made-!")
}

func TestBadCommandsNeverReachTheDriver(t *testing.T) {
	for want, cmd := range map[string]sandbox.Command{
		"no program":           {},
		"holds a secret":       {Args: []string{"git", "https://" + key + "@example.test"}},
		"variable holds a sec": {Args: []string{"git"}, Env: map[string]string{"A": key}},
		"NUL":                  {Args: []string{"git"}, Env: map[string]string{"A": "x\x00--bind"}},
		"not a variable name":  {Args: []string{"git"}, Env: map[string]string{"A=B": ""}},
		"inside the workspace": {Args: []string{"git"}, Dir: "../x"},
	} {
		_, err := runOn(t.Context(), &scripted{}, cmd)
		testkit.ErrorSays(t, err, want)
	}
}
