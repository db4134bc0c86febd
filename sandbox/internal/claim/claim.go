// Package claim tells a sandbox in use from one whose worker was killed. Each
// has a directory on the worker, which stays locked for as long as that lives.
package claim

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Dir is a locked directory.
type Dir struct {
	Path string
	lock *os.File
}

// New makes and locks a directory whose name begins with prefix.
func New(parent, prefix string) (*Dir, error) {
	path, err := os.MkdirTemp(parent, prefix)
	if err != nil {
		return nil, err
	}
	d := &Dir{Path: path}
	if d.lock, err = os.Open(path); err == nil {
		err = syscall.Flock(int(d.lock.Fd()), syscall.LOCK_EX)
	}
	return d, err
}

// Join returns the path of a file in the directory.
func (d *Dir) Join(name string) string { return filepath.Join(d.Path, name) }

// Release gives the directory up, for [Abandoned] to find.
func (d *Dir) Release() { _ = d.lock.Close() }

// Remove deletes the directory and all that it holds.
func (d *Dir) Remove() error {
	defer d.Release()
	if os.RemoveAll(d.Path) == nil {
		return nil
	}
	// Go's module cache, for one, makes its directories read-only.
	root, err := os.OpenRoot(d.Path)
	if err != nil {
		return err
	}
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = root.Chmod(name, 0o700)
		}
		return nil
	})
	return errors.Join(root.Close(), os.RemoveAll(d.Path))
}

// Abandoned yields this user's directories that nobody holds, each locked for
// its turn. An empty one may be just about to be locked, and is left out.
func Abandoned(parent, prefix string) iter.Seq[*Dir] {
	return func(yield func(*Dir) bool) {
		entries, _ := os.ReadDir(parent)
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name(), prefix) || !entry.IsDir() {
				continue
			}
			info, err := entry.Info()
			if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
				continue
			}
			d := &Dir{Path: filepath.Join(parent, entry.Name())}
			if d.lock, err = os.Open(d.Path); err != nil {
				continue
			}
			names, _ := d.lock.Readdirnames(1)
			more := len(names) == 0 || syscall.Flock(int(d.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil || yield(d)
			if d.Release(); !more {
				return
			}
		}
	}
}
