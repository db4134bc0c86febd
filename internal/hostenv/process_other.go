//go:build !linux

package hostenv

// Hide does nothing: only Linux has a way.
func Hide() error { return nil }
