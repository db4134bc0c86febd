//go:build !linux

package hostenv

import "syscall"

// OwnGroup starts a child as the leader of a process group.
func OwnGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// Hide does nothing: only Linux has a way.
func Hide() error { return nil }
