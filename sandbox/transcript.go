package sandbox

import (
	"cmp"
	"io"
	"sync"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/redact"
)

// transcript merges a command's two streams. Each is masked alone, so that the
// other cannot hide a secret by cutting in, and then the merge is, so that the
// two cannot spell one together.
type transcript struct {
	stdout, stderr io.WriteCloser

	mu     sync.Mutex
	merged io.WriteCloser
	tail   capped.Tail
	stream io.Writer
}

func newTranscript(secrets redact.Set, limit int, stream io.Writer) *transcript {
	t := &transcript{tail: capped.Tail{Limit: limit}, stream: &capped.Writer{To: cmp.Or(stream, io.Discard), Limit: int64(limit)}}
	t.merged = secrets.Writer(writerFunc(func(p []byte) (int, error) {
		_, _ = t.stream.Write(p)
		return t.tail.Write(p)
	}))
	merge := writerFunc(func(p []byte) (int, error) {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.merged.Write(p)
	})
	t.stdout, t.stderr = secrets.Writer(merge), secrets.Writer(merge)
	return t
}

func (t *transcript) finish() Output {
	for _, w := range []io.Closer{t.stdout, t.stderr, t.merged} {
		_ = w.Close() // they end in memory, and cannot fail
	}
	return Output{Text: t.tail.String(), Truncated: t.tail.Cut}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
