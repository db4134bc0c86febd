package guest

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// family is every process of the container. Its first process inherits the
// orphans, so it does its own waiting, which os/exec would compete with.
type family struct {
	mu      sync.Mutex
	running map[int]chan syscall.WaitStatus
}

func adopt() *family {
	f := &family{running: map[int]chan syscall.WaitStatus{}}
	// All signals, so that none from a command ends the container.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals)
	go func() {
		for range signals {
			f.mu.Lock()
			f.reap(syscall.WNOHANG)
			f.mu.Unlock()
		}
	}()
	return f
}

func (f *family) reap(options int) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, options, nil)
		if pid <= 0 && err != syscall.EINTR {
			return
		} else if ended := f.running[pid]; ended != nil {
			ended <- status
			delete(f.running, pid)
		}
	}
}

// start starts a shell, and closes the files. wait returns its exit status when
// it and its group have ended, which the end of ctx brings about. Processes that
// left the group end with the last command that is running.
func (f *family) start(args, env []string, files [3]*os.File) (wait func(context.Context) int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	process, err := os.StartProcess("/bin/sh", args, &os.ProcAttr{Env: env, Files: files[:], Sys: &syscall.SysProcAttr{Setsid: true}})
	if err != nil {
		return nil, err
	}
	pid, ended := process.Pid, make(chan syscall.WaitStatus, 1)
	f.running[pid] = ended
	_, _, _, _ = process.Release(), files[0].Close(), files[1].Close(), files[2].Close()

	return func(ctx context.Context) int {
		killGroup := func() { _ = syscall.Kill(-pid, syscall.SIGKILL) }
		stop := context.AfterFunc(ctx, killGroup)
		status := <-ended
		stop()
		killGroup()
		f.mu.Lock()
		defer f.mu.Unlock()
		if len(f.running) == 0 && syscall.Kill(-1, syscall.SIGKILL) == nil {
			f.reap(0)
		}
		if status.Signaled() {
			return 128 + int(status.Signal())
		}
		return status.ExitStatus()
	}, nil
}
