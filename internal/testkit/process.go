package testkit

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/cofferdam/cofferdam/internal/redact"
)

// Worker is the process of one of the workers.
type Worker struct {
	*os.Process
	// Endpoints is the address of its health and its metrics.
	Endpoints string
	// Wait returns how it ended.
	Wait func() error
}

var running = regexp.MustCompile(`msg="the worker is running".* endpoints=(\S+)`)

// StartWorker returns once a worker is at work. It is stopped with the test, which fails if its log holds a secret.
func StartWorker(t testing.TB, dir string, env []string, secrets redact.Set, args ...string) Worker {
	t.Helper()
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = dir, env, &syscall.SysProcAttr{Setpgid: true}
	stderr, err := cmd.StderrPipe()
	Must(t, err, cmd.Start())
	var log strings.Builder
	started, drained := make(chan string, 1), make(chan struct{})
	go func() {
		defer close(drained)
		defer close(started)
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			if log.WriteString(lines.Text() + "\n"); running.MatchString(lines.Text()) {
				started <- running.FindStringSubmatch(lines.Text())[1]
			}
		}
	}()
	w := Worker{Process: cmd.Process, Wait: sync.OnceValue(func() error { <-drained; return cmd.Wait() })}
	t.Cleanup(func() {
		_, _ = w.Signal(os.Interrupt), w.Wait()
		if secrets.In([]byte(log.String())) || t.Failed() {
			t.Errorf("the worker's log, which must hold no secret:\n%s", &log)
		}
	})
	if w.Endpoints = <-started; w.Endpoints == "" {
		t.FailNow()
	}
	return w
}

// IsGone reports whether the process with an ID has ended.
func IsGone(pid string) bool {
	state, err := os.ReadFile("/proc/" + strings.TrimSpace(pid) + "/stat")
	return err != nil || strings.Contains(string(state), ") Z ")
}
