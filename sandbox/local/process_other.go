//go:build !linux

package local

import "syscall"

const pathOnly = 0

// processAttributes lets the package build on other systems, where Open refuses.
func processAttributes(bool) *syscall.SysProcAttr { return nil }
