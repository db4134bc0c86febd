package sandbox

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// PhaseError is a failure and the step that it happened in.
type PhaseError struct {
	Step string
	Err  error
}

// Error reads "<step> phase: <detail>".
func (e *PhaseError) Error() string {
	detail := e.Err.Error()
	if detail == "" {
		detail = fmt.Sprintf("%T", e.Err)
	}
	return e.Step + " phase: " + detail
}

// Unwrap returns the cause.
func (e *PhaseError) Unwrap() error { return e.Err }

// ExitError is a command that ran and failed, as opposed to a broken sandbox.
type ExitError struct {
	Exit
	// Detail is the end of its output, masked and free of control characters.
	Detail string
}

// Error gives the exit code, any blocked hosts and the detail.
func (e *ExitError) Error() string {
	text := fmt.Sprintf("exited with code %d", e.Code)
	if len(e.Blocked) > 0 {
		text += " after the sandbox blocked " + strings.Join(e.Blocked, ", ") + " (not on the allow-list)"
	}
	if e.Detail != "" {
		text += ": " + e.Detail
	}
	return text
}

// TimeoutError names the bound that ran out. It matches [context.DeadlineExceeded].
type TimeoutError struct {
	// Scope is "phase" or "run".
	Scope string
	Limit time.Duration
}

// Error names the scope and the limit.
func (e *TimeoutError) Error() string {
	return fmt.Sprintf("timed out at the %s's limit of %s", e.Scope, e.Limit)
}

// Unwrap returns [context.DeadlineExceeded].
func (e *TimeoutError) Unwrap() error { return context.DeadlineExceeded }

// maskedError is an error whose text has had secrets masked.
type maskedError struct {
	text  string
	cause error
}

func (e *maskedError) Error() string { return e.text }
func (e *maskedError) Unwrap() error { return e.cause }
