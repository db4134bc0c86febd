package sandbox

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"
)

// WriteFiles creates or replaces files in the workspace, by relative path, and
// the directories above them. For large or streamed input, use [Command.Stdin].
func (s *Sandbox) WriteFiles(ctx context.Context, step string, files map[string][]byte) error {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		err := checkPath(name)
		if err == nil {
			err = w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(files[name])), ModTime: time.Now()})
		}
		if err != nil {
			return s.fail(ctx, step, err)
		}
		_, _ = w.Write(files[name]) // to memory, and of the size just declared
	}
	_ = w.Close()
	_, err := s.Run(ctx, Command{Step: step, Args: []string{"tar", "-xmf", "-"}, Stdin: &archive})
	return err
}

// ReadFile returns a regular file of the workspace. One that is missing, of
// another kind or over 64 MiB is an error. For more, use [Command.Data].
func (s *Sandbox) ReadFile(ctx context.Context, step, name string) ([]byte, error) {
	if err := checkPath(name); err != nil {
		return nil, s.fail(ctx, step, err)
	}
	const script = `test -f "$1" && exec cat "$1"; printf '%s is not a regular file\n' "$1" >&2; exit 1`
	var data bytes.Buffer
	if _, err := s.Run(ctx, Command{Step: step, Args: []string{"sh", "-c", script, "sh", "./" + name}, Data: &data}); err != nil {
		return nil, err
	}
	return data.Bytes(), nil
}

func checkPath(name string) error {
	if !fs.ValidPath(name) || name == "." {
		return fmt.Errorf("%q is not a path inside the workspace", name)
	}
	return nil
}
