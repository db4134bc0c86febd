// Package bolttest is a scripted server of Bolt 5.0, for Neo4j's own driver to talk to. It knows no Cypher.
package bolttest

import (
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
)

// Password is that of the user neo4j.
const Password = "made-up-graph-password-71ac"

// The tags of the messages.
const (
	hello, reset, run, begin, commit, rollback, discard, pull = 0x01, 0x0F, 0x10, 0x11, 0x12, 0x13, 0x2F, 0x3F
	success, record, ignored, failure                         = 0x70, 0x71, 0x7E, 0x7F
)

// Query is one that the server was sent.
type Query struct {
	Cypher string
	Params map[string]any
	// Transaction is what it was begun with, such as "mode" and "db".
	Transaction map[string]any
	// Sent counts its rows so far.
	Sent      int
	Committed bool
}

// Answer is a query's result.
type Answer struct {
	Columns []any
	Rows    [][]any
	// Fault, if set, is the code of an error that comes after the rows.
	Fault string
}

// Server answers by a script.
type Server struct {
	URI     string
	script  func(Query) Answer
	mu      sync.Mutex
	queries []*Query
}

// New starts a server on loopback. Calls of script do not overlap.
func New(t testing.TB, script func(Query) Answer) *Server {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	s := &Server{URI: "bolt://" + listener.Addr().String(), script: script}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.serve(conn)
		}
	}()
	return s
}

// Queries returns those that it has had.
func (s *Server) Queries() (queries []Query) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queries {
		queries = append(queries, *q)
	}
	return queries
}

func (s *Server) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	if _, err := io.ReadFull(conn, make([]byte, 20)); err != nil {
		return
	}
	out, state := []byte{0, 0, 0, 5}, &connection{Server: s}
	for {
		_, _ = conn.Write(out)
		request, err := read(conn)
		if err != nil {
			return
		}
		out = nil
		for _, reply := range state.answer(request) {
			for chunk := range slices.Chunk(pack(nil, reply), 0xFFFF) {
				out = append(binary.BigEndian.AppendUint16(out, uint16(len(chunk))), chunk...)
			}
			out = append(out, 0, 0)
		}
	}
}

func read(r io.Reader) (Struct, error) {
	for message := packed(nil); ; {
		var size uint16
		if err := binary.Read(r, binary.BigEndian, &size); err != nil {
			return Struct{}, err
		} else if size == 0 {
			return message.value().(Struct), nil
		}
		chunk, _ := io.ReadAll(io.LimitReader(r, int64(size)))
		message = append(message, chunk...)
	}
}

type connection struct {
	*Server
	query  *Query
	left   Answer
	failed bool
}

func (c *connection) answer(request Struct) (replies []Struct) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fail := func(code string) []Struct {
		c.failed = true
		return append(replies, Of(failure, map[string]any{"code": code, "message": "as scripted"}))
	}
	if c.failed = c.failed && request.Tag != reset; c.failed {
		return []Struct{Of(ignored)}
	}
	summary := map[string]any{}
	switch request.Tag {
	case hello:
		if request.Fields[0].(map[string]any)["credentials"] != Password {
			return fail("Neo.ClientError.Security.Unauthorized")
		}
		summary = map[string]any{"server": "Neo4j/5.0.0", "connection_id": "bolt-1"}
	case begin:
		c.query = &Query{Transaction: request.Fields[0].(map[string]any)}
	case run:
		c.query.Cypher, c.query.Params = request.Fields[0].(string), request.Fields[1].(map[string]any)
		c.left, c.queries = c.script(*c.query), append(c.queries, c.query)
		summary = map[string]any{"fields": c.left.Columns, "qid": 0}
	case pull:
		for n := request.Fields[0].(map[string]any)["n"].(int); n != 0 && len(c.left.Rows) > 0; n-- {
			replies, c.left.Rows = append(replies, Of(record, c.left.Rows[0])), c.left.Rows[1:]
			c.query.Sent++
		}
		if summary["has_more"] = len(c.left.Rows) > 0; len(c.left.Rows) == 0 && c.left.Fault != "" {
			return fail(c.left.Fault)
		}
	case commit:
		c.query.Committed = true
	case reset, rollback, discard:
	default:
		return nil
	}
	return append(replies, Of(success, summary))
}
