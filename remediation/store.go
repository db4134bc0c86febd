package remediation

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/cofferdam/cofferdam/internal/atomicfile"
)

// Store keeps small records from one run to the next. They hold patches, and no
// secret. Keys are lower-case hex. Its methods are called concurrently.
type Store interface {
	// Load returns nil, and no error, for a key that has no record.
	Load(ctx context.Context, key string) ([]byte, error)
	// Save replaces a record, all or nothing.
	Save(ctx context.Context, key string, record []byte) error
}

// DirStore is a [Store] in a directory, which is made on first use. A record is
// dropped when it has not been written for 90 days.
type DirStore string

// path spreads records over many directories, so that tidying one is quick.
func (d DirStore) path(key string) string {
	return filepath.Join(string(d), key[:min(len(key), 2)], key+".json")
}

// Load implements [Store].
func (d DirStore) Load(_ context.Context, key string) ([]byte, error) {
	record, err := os.ReadFile(d.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return record, err
}

// Save implements [Store].
func (d DirStore) Save(_ context.Context, key string, record []byte) error {
	const lifetime = 90 * 24 * time.Hour
	dir := filepath.Dir(d.path(key))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	names, _ := fs.Glob(os.DirFS(dir), filepath.Base(dir)+"*.json")
	for _, name := range names {
		name = filepath.Join(dir, name)
		if info, err := os.Stat(name); err == nil && time.Since(info.ModTime()) > lifetime {
			_ = os.Remove(name)
		}
	}
	return atomicfile.Write(d.path(key), record, 0o600)
}
