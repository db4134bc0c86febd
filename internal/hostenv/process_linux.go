package hostenv

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// OwnGroup starts a child as the leader of a process group. It is killed if the thread that started it ends.
func OwnGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// Hide keeps this process's environment and memory from its children, unless they are root.
func Hide() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }
