package local

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const statePrefix = "cofferdam-sandbox-"

// state is the host directory of one sandbox. It stays locked while its worker
// lives, which is how a later worker tells that it was abandoned.
type state struct {
	dir  string
	lock *os.File
}

func newState(parent string) (*state, error) {
	dir, err := os.MkdirTemp(parent, statePrefix)
	if err != nil {
		return nil, err
	}
	s := &state{dir: dir}
	if s.lock, err = os.Open(dir); err == nil {
		err = syscall.Flock(int(s.lock.Fd()), syscall.LOCK_EX)
	}
	return s, err
}

func (s *state) path(name ...string) string {
	return filepath.Join(append([]string{s.dir}, name...)...)
}

func (s *state) remove() error {
	defer func() { _ = s.lock.Close() }()
	if os.RemoveAll(s.dir) == nil {
		return nil
	}
	// Go's module cache, for one, makes its directories read-only.
	root, err := os.OpenRoot(s.dir)
	if err != nil {
		return err
	}
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = root.Chmod(name, 0o700)
		}
		return nil
	})
	return errors.Join(root.Close(), os.RemoveAll(s.dir))
}

// sweep removes this user's abandoned sandbox directories. An empty one may be
// just about to be locked, and is left.
func sweep(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), statePrefix) || !entry.IsDir() {
			continue
		}
		info, err := entry.Info()
		if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
			continue
		}
		s := &state{dir: filepath.Join(parent, entry.Name())}
		if s.lock, err = os.Open(s.dir); err != nil {
			continue
		}
		if names, _ := s.lock.Readdirnames(1); len(names) > 0 && syscall.Flock(int(s.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			_ = s.remove()
		} else {
			_ = s.lock.Close()
		}
	}
}
