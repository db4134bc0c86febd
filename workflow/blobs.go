package workflow

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"

	"github.com/cofferdam/cofferdam/remediation"
)

// Blobs keeps data by its SHA-256, in lower-case hex, for at least as long as a
// run lasts. The engine checks what it gets back. The methods are called concurrently.
type Blobs interface {
	Put(ctx context.Context, digest string, data []byte) error
	// Get returns nil, and no error, for a blob that is not there.
	Get(ctx context.Context, digest string) ([]byte, error)
}

// DirBlobs is [Blobs] in a directory. A blob is dropped 90 days after it was last put.
type DirBlobs string

// Put implements [Blobs].
func (d DirBlobs) Put(ctx context.Context, digest string, data []byte) error {
	return remediation.DirStore(d).Save(ctx, digest, data)
}

// Get implements [Blobs].
func (d DirBlobs) Get(ctx context.Context, digest string) ([]byte, error) {
	return remediation.DirStore(d).Load(ctx, digest)
}

// value is JSON in a payload: itself if it is small, and otherwise the digest of its blob.
type value struct {
	Value json.RawMessage `json:"value,omitempty"`
	Blob  string          `json:"blob,omitempty"`
}

const maxInline = 32 << 10

var digest = regexp.MustCompile(`^[0-9a-f]{64}$`)

func digestOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func (e *Engine) keep(ctx context.Context, data []byte) (v value, err error) {
	if len(data) <= maxInline {
		return value{Value: data}, nil
	}
	v.Blob = digestOf(data)
	return v, e.opts.Blobs.Put(ctx, v.Blob, data)
}

func (e *Engine) load(ctx context.Context, v value) ([]byte, error) {
	if v.Blob == "" {
		return v.Value, nil
	} else if !digest.MatchString(v.Blob) {
		return nil, final("%.80q is not the digest of a blob", v.Blob)
	}
	data, err := e.opts.Blobs.Get(ctx, v.Blob)
	switch {
	case err == nil && data == nil:
		err = fmt.Errorf("the blob %.12s is not there; the workers of a task queue must share their state directory", v.Blob)
	case err == nil && digestOf(data) != v.Blob:
		err = final("the blob %.12s has been altered", v.Blob)
	}
	return data, err
}

// put keeps a thing out of the history, whatever its size, and returns its digest.
func (e *Engine) put(ctx context.Context, thing any) (string, error) {
	data, err := json.Marshal(thing)
	if err != nil {
		return "", err
	}
	blob := digestOf(data)
	return blob, e.opts.Blobs.Put(ctx, blob, data)
}

func get[T any](ctx context.Context, e *Engine, blob string) (thing T, err error) {
	data, err := e.load(ctx, value{Blob: blob})
	if err == nil {
		err = json.Unmarshal(data, &thing)
	}
	return thing, err
}
