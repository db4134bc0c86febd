package agent

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/sandbox"
)

const keyTimeout = 30 * time.Second

var oneKey = regexp.MustCompile(`^[!-~]+$`)

// KeyCommand returns a value for [Options.MintKey] that runs a shell command in
// the worker, with the worker's environment. What it prints within 30 seconds is the key.
func KeyCommand(command string) func(context.Context) (sandbox.Secret, error) {
	return func(ctx context.Context) (sandbox.Secret, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, keyTimeout, &sandbox.TimeoutError{Scope: "phase", Limit: keyTimeout})
		defer cancel()
		var out strings.Builder
		complaint := &capped.Tail{Limit: 500}
		cmd := exec.CommandContext(ctx, "sh", "-c", command)
		cmd.Stdout, cmd.Stderr = &capped.Writer{To: &out, Limit: 16 << 10}, complaint
		cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		err := cmd.Run()
		key := strings.TrimSpace(out.String())
		switch {
		case ctx.Err() != nil:
			return sandbox.Secret{}, context.Cause(ctx)
		case err != nil:
			return sandbox.Secret{}, fmt.Errorf("the key command failed: %w: %s", err, redact.Set{}.With(key).String(strings.TrimSpace(complaint.String())))
		case !oneKey.MatchString(key):
			return sandbox.Secret{}, errors.New("the key command must print the key and nothing else")
		}
		return sandbox.NewSecret(key), nil
	}
}
