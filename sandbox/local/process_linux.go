package local

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// pathOnly opens a name itself, whatever it is, and never what a link leads to.
const pathOnly = unix.O_PATH | unix.O_NOFOLLOW

// processAttributes puts bubblewrap in a session of its own, away from the
// worker's terminal. For root it also makes the user namespace, because
// bubblewrap would map only one user into it.
func processAttributes(asRoot bool) *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Setsid: true}
	if asRoot {
		ids := []syscall.SysProcIDMap{{ContainerID: 0, HostID: 0, Size: 1}, {ContainerID: insideID, HostID: nobody, Size: 1}}
		attributes.Cloneflags = syscall.CLONE_NEWUSER
		attributes.UidMappings, attributes.GidMappings, attributes.GidMappingsEnableSetgroups = ids, ids, true
	}
	return attributes
}
