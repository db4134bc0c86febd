package testkit

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
)

// Example stands in for the test that an Example function does not have. A failure panics.
type Example struct {
	testing.TB
	cleanups []func()
}

// Close runs what was given to Cleanup.
func (e *Example) Close() {
	for _, cleanup := range slices.Backward(e.cleanups) {
		cleanup()
	}
}

// Cleanup implements [testing.TB].
func (e *Example) Cleanup(f func()) { e.cleanups = append(e.cleanups, f) }

// Context implements [testing.TB].
func (*Example) Context() context.Context { return context.Background() }

// Helper implements [testing.TB].
func (*Example) Helper() {}

// TempDir implements [testing.TB].
func (e *Example) TempDir() string {
	dir, err := os.MkdirTemp("", "example")
	Must(e, err)
	e.Cleanup(func() { Must(e, os.RemoveAll(dir)) })
	return dir
}

// Fatal implements [testing.TB].
func (*Example) Fatal(args ...any) { panic(fmt.Sprint(args...)) }

// Fatalf implements [testing.TB].
func (e *Example) Fatalf(format string, args ...any) { e.Fatal(fmt.Sprintf(format, args...)) }

// Errorf implements [testing.TB].
func (e *Example) Errorf(format string, args ...any) { e.Fatalf(format, args...) }

// Skipf implements [testing.TB]. An example cannot be skipped.
func (e *Example) Skipf(format string, args ...any) { e.Fatalf(format, args...) }
