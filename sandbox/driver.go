package sandbox

import (
	"context"
	"io"
	"time"
)

// Driver creates isolated machines: local processes, containers or remote VMs.
// Package sandboxtest checks an implementation.
type Driver interface {
	// Open creates a machine with an empty workspace and an empty home. The
	// context bounds the creation only. Open may be called concurrently.
	Open(ctx context.Context, spec Spec) (Machine, error)
}

// Remote is a [Driver] whose machines cannot reach the worker's loopback.
type Remote interface {
	Driver
	// HasTemplates reports whether [Spec.Template] has an effect.
	HasTemplates() bool
}

// HasTemplates reports whether driver is a [Remote] that has templates.
func HasTemplates(driver Driver) bool {
	remote, ok := driver.(Remote)
	return ok && remote.HasTemplates()
}

// Reaper is a [Driver] whose sandboxes can outlast a worker that was killed.
type Reaper interface {
	// Reap removes those that were abandoned, and no others.
	Reap(ctx context.Context) error
}

// Spec describes a sandbox.
type Spec struct {
	// Name names the sandbox in errors: the one called "work" is created in step
	// "work_sandbox" and removed in step "work_sandbox_teardown".
	Name string
	// Tools are the programs that must be on PATH, such as "git" or "npm".
	// sh, cat and tar always are.
	Tools []string
	// OptionalTools are shown too if the host has them. A driver with an image has only what that holds.
	OptionalTools []string
	// Template names an image to start from, on a driver that [HasTemplates]. Empty means its default.
	Template string
	// Lifetime is the run-wide deadline over all commands, counted from
	// creation. Zero means 30 minutes.
	Lifetime time.Duration
}

// Machine is one sandbox as its driver provides it. Its workspace and home
// directory last until Close. Files travel over the standard streams of Exec, so
// they are read and written with the sandbox's rights, never the driver's.
type Machine interface {
	// Exec runs a process to its end, and may be called concurrently. A non-zero
	// exit is not an error; not knowing how the process ended is. When ctx ends,
	// Exec ends the process and all its descendants, and returns an error.
	Exec(ctx context.Context, p Process) (Exit, error)
	// Close destroys the machine and all that it holds. It is called once, when
	// no Exec is running.
	Close(ctx context.Context) error
}

// Process is one program for a [Machine] to run.
type Process struct {
	// Args is the program and its arguments. No shell interprets them.
	Args []string
	// Dir is the working directory, relative to the workspace.
	Dir string
	// Env and Secrets are the environment. The driver adds PATH, HOME and what
	// its network needs, and nothing from the worker. It keeps Secrets out of
	// command lines, logs and later processes.
	Env     map[string]string
	Secrets map[string]Secret
	// Stdin may be nil, for no input. An error from it fails the Exec.
	Stdin io.Reader
	// Stdout and Stderr are never nil, and are not written to after Exec returns.
	Stdout, Stderr io.Writer
	// Network is all that the process can reach.
	Network Network
	// Expose, if set, opens one of its ports.
	Expose *Exposure
}

// Exposure asks that the worker and the driver's other machines, and nobody
// beyond them, can reach a process's port for as long as it runs.
type Exposure struct {
	// Port is on 127.0.0.1, inside the machine.
	Port int
	// Ready is called once, when the address is known. The process need not be listening yet.
	Ready func(Endpoint)
}

// Endpoint is where an exposed port is reached.
type Endpoint struct {
	// URL has a scheme and a host, and no path.
	URL string
	// Headers and SecretHeaders must go with each request.
	Headers       map[string]string
	SecretHeaders map[string]Secret
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
}

// Exit is how a process ended.
type Exit struct {
	// Code is the exit status; 128+n after signal n.
	Code int
	// Blocked names the hosts that the process was denied, if the driver can tell.
	Blocked []string
}
