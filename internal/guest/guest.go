// Package guest is the first process of a container, and the worker's way of
// talking to it. All that passes between them, the container's only network
// included, shares the standard streams of one "run" of the engine. So no engine
// sees a command or a secret, and a container ends when its worker does.
package guest

import (
	"io"
	"net"
	"time"

	"github.com/hashicorp/yamux"
)

// Greeting is what the guest prints when it is ready. It changes when the protocol does.
const Greeting = "cofferdam-init 1\n"

// Paths inside the container.
const (
	Root      = "/var/tmp/sandbox"
	Workspace = Root + "/work"
	home      = Root + "/home"
)

// Request is one command.
type Request struct {
	Args []string
	// Dir is relative to [Workspace].
	Dir string
	// Env is all of its environment, but for PATH and HOME.
	Env []string
	// Bundle is written to BundlePath, if that is set.
	Bundle     []byte
	BundlePath string
	// Listen is addresses inside, whose connections go to the worker.
	Listen []string
	// Port is where the worker's connections go.
	Port int
}

// outcome is how a command ended. The worker does not trust it.
type outcome struct {
	Code  int
	Fault string
}

// A command has a session of its own, within one stream of the container's. These
// are its first streams. Any later one is a connection: the worker's are to
// Request.Port, and the guest's begin with an index into Request.Listen.
const (
	control = iota
	stdin
	stdout
	stderr
	streamCount
)

// config leaves all waiting to the commands' own deadlines.
func config() *yamux.Config {
	c := yamux.DefaultConfig()
	c.EnableKeepAlive, c.LogOutput = false, io.Discard
	c.StreamOpenTimeout, c.StreamCloseTimeout, c.ConnectionWriteTimeout = 0, 0, time.Hour
	return c
}

// conn is a stream that closes as a socket does. By itself, it only stops writing.
type conn struct{ net.Conn }

func (c conn) CloseWrite() error { return c.Conn.Close() }

func (c conn) Close() error {
	defer func() { _ = c.SetDeadline(time.Now()) }()
	return c.Conn.Close()
}

// Pipes joins the two halves of a connection.
type Pipes struct {
	io.ReadCloser
	io.WriteCloser
}

// Close closes both.
func (p Pipes) Close() error {
	_ = p.ReadCloser.Close()
	return p.WriteCloser.Close()
}
