package guest

import (
	"encoding/gob"
	"encoding/json"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/hashicorp/yamux"
)

// Client is the worker's side of one container.
type Client struct{ session *yamux.Session }

// Attach takes over the streams of a guest that has printed its [Greeting].
func Attach(streams io.ReadWriteCloser) (*Client, error) {
	session, err := yamux.Client(streams, config())
	return &Client{session}, err
}

// Close ends the guest, and with it the container.
func (c *Client) Close() { _ = c.session.Close() }

// Command is one that was started. It must be closed.
type Command struct {
	// Stdin is its input. Stdout and Stderr have ended by the time that Wait returns, unless it was killed.
	Stdin          io.WriteCloser
	Stdout, Stderr io.Reader
	// Listeners get the connections to each of [Request.Listen].
	Listeners []net.Listener

	session  *yamux.Session
	control  net.Conn
	sorting  sync.WaitGroup
	arrivals []*listener
}

// Start starts a command.
func (c *Client) Start(r Request) (*Command, error) {
	carrier, err := c.session.Open()
	if err != nil {
		return nil, err
	}
	cmd := &Command{}
	if cmd.session, err = yamux.Client(conn{carrier}, config()); err != nil {
		return nil, err
	}
	var streams [streamCount]net.Conn
	for i := 0; i < streamCount && err == nil; i++ {
		streams[i], err = cmd.session.Open()
	}
	if err == nil {
		err = gob.NewEncoder(streams[control]).Encode(r)
	}
	if err != nil {
		cmd.Close()
		return nil, err
	}
	cmd.control, cmd.Stdin, cmd.Stdout, cmd.Stderr = streams[control], streams[stdin], streams[stdout], streams[stderr]
	for range r.Listen {
		l := &listener{Listener: cmd.session, conns: make(chan net.Conn)}
		cmd.arrivals, cmd.Listeners = append(cmd.arrivals, l), append(cmd.Listeners, l)
	}
	cmd.sorting.Go(cmd.sort)
	return cmd, nil
}

// sort hands each of the guest's connections to its listener.
func (c *Command) sort() {
	for stream, err := c.session.Accept(); err == nil; stream, err = c.session.Accept() {
		var index [1]byte
		if _, err := io.ReadFull(stream, index[:]); err != nil || int(index[0]) >= len(c.arrivals) {
			break
		}
		select {
		case c.arrivals[index[0]].conns <- conn{stream}:
		case <-c.session.CloseChan():
		}
	}
	for _, l := range c.arrivals {
		close(l.conns)
	}
}

// listener ends with its command.
type listener struct {
	net.Listener
	conns chan net.Conn
}

func (l *listener) Accept() (net.Conn, error) {
	if c, open := <-l.conns; open {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (*listener) Close() error { return nil }

// Dial connects to [Request.Port].
func (c *Command) Dial() (net.Conn, error) {
	stream, err := c.session.Open()
	if err != nil {
		return nil, err
	}
	return conn{stream}, nil
}

// Kill asks for the end of the command and all that it started.
func (c *Command) Kill() { _ = c.control.Close() }

// ErrLost says that the container went away.
var ErrLost = errors.New("the container ended before the command did")

// Wait returns the exit status, once nothing of the command is left.
func (c *Command) Wait() (int, error) {
	var o outcome
	if json.NewDecoder(io.LimitReader(c.control, 4096)).Decode(&o) != nil {
		return 0, ErrLost
	} else if o.Fault != "" {
		return 0, errors.New(o.Fault)
	}
	return o.Code, nil
}

// Close ends its streams and connections.
func (c *Command) Close() {
	_ = c.session.Close()
	c.sorting.Wait()
}
