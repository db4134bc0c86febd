// Package capped bounds how much untrusted data is kept.
package capped

import (
	"fmt"
	"io"
	"slices"
)

// Error says that data went past a limit.
type Error struct{ Limit int64 }

func (e *Error) Error() string { return "larger than the limit of " + Size(e.Limit) }

// Size spells a number of bytes for people.
func Size(n int64) string {
	if n >= 1<<20 && n%(1<<20) == 0 {
		return fmt.Sprintf("%d MiB", n>>20)
	}
	return fmt.Sprintf("%d bytes", n)
}

// ReadAll is [io.ReadAll] that fails with an [*Error] past limit bytes.
func ReadAll(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if int64(len(data)) > limit {
		return nil, &Error{limit}
	}
	return data, err
}

// Writer passes on the first Limit bytes, then fails with an [*Error].
type Writer struct {
	To      io.Writer
	Limit   int64
	written int64
}

func (w *Writer) Write(p []byte) (int, error) {
	n, err := w.To.Write(p[:min(int64(len(p)), w.Limit-w.written)])
	w.written += int64(n)
	if err == nil && n < len(p) {
		err = &Error{w.Limit}
	}
	return n, err
}

// Tail keeps the last Limit bytes written to it.
type Tail struct {
	Limit int
	// Cut is set once earlier bytes have been dropped.
	Cut  bool
	kept []byte
}

func (t *Tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p...)
	if extra := len(t.kept) - t.Limit; extra > 0 {
		t.kept, t.Cut = slices.Delete(t.kept, 0, extra), true
	}
	return len(p), nil
}

func (t *Tail) String() string { return string(t.kept) }
