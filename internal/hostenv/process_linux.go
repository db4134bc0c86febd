package hostenv

import (
	"golang.org/x/sys/unix"
)

// Hide keeps this process's environment and memory from its children, unless they are root.
func Hide() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }
