package headless

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/sandbox"
)

const maxWorkspace = 128 << 20

// shell gives each command a sandbox of its own, so that a resumed run has lost nothing.
type shell struct {
	workspace
	driver sandbox.Driver
}

type shellArgs struct {
	Command string `json:"command"`
}

type shellResult struct {
	ExitCode int    `json:"exit_code"`
	Output   string `json:"output"`
}

func (s shell) tool() Tool {
	return Func("shell__run", "Run a command of sh in a new sandbox with no network. It has a copy of the workspace's regular files, and its changes to those are kept.", Mutating, s.run)
}

func (s shell) run(ctx context.Context, _ Call, args shellArgs) (result shellResult, err error) {
	var in, out bytes.Buffer
	before, err := s.pack(&capped.Writer{To: &in, Limit: maxWorkspace})
	if err != nil {
		return result, fmt.Errorf("copying the workspace: %w", err)
	}
	err = sandbox.With(ctx, s.driver, sandbox.Spec{Name: "shell"}, &sandbox.Options{MaxOutput: page}, func(box *sandbox.Sandbox) error {
		if _, err := box.Run(ctx, sandbox.Command{Step: "copy_in", Args: []string{"tar", "-xmf", "-"}, Stdin: &in}); err != nil {
			return err
		}
		output, err := box.Run(ctx, sandbox.Command{Step: "shell", Args: []string{"sh", "-c", args.Command}})
		if exit, ok := errors.AsType[*sandbox.ExitError](err); ok {
			result.ExitCode = exit.Code
		} else if err != nil {
			return err
		}
		result.Output = output.Text
		_, err = box.Run(ctx, sandbox.Command{Step: "copy_out", Args: []string{"tar", "--hard-dereference", "-cf", "-", "."}, Data: &out, MaxData: maxWorkspace})
		return err
	})
	if err != nil {
		return result, err
	}
	return result, s.unpack(&out, before)
}

// pack archives the regular files, and returns their hashes. One that holds a secret stays behind, as a command could respell that.
func (s shell) pack(to io.Writer) (map[string][sha256.Size]byte, error) {
	archive, hashes := tar.NewWriter(to), map[string][sha256.Size]byte{}
	err := fs.WalkDir(s.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || isInGit(name) {
			return err
		}
		data, mode, err := s.whole(name)
		if err != nil || s.secrets.In(data) {
			return err
		}
		hashes[name] = sha256.Sum256(data)
		if err = archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(data)), Mode: int64(mode.Perm())}); err == nil {
			_, err = archive.Write(data)
		}
		return err
	})
	return hashes, errors.Join(err, archive.Close())
}

func (s shell) unpack(from io.Reader, before map[string][sha256.Size]byte) error {
	left := int64(maxWorkspace)
	for archive := tar.NewReader(from); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		name := path.Clean(header.Name)
		if header.Typeflag != tar.TypeReg || isInGit(name) {
			continue
		}
		// A sparse file is larger than its archive.
		data, err := capped.ReadAll(archive, left)
		if left -= int64(len(data)); err == nil && sha256.Sum256(data) != before[name] {
			err = s.put(name, bytes.NewReader(data))
		}
		if info, statErr := s.Lstat(name); err == nil && statErr == nil && int64(info.Mode()&0o100) != header.Mode&0o100 {
			err = s.Chmod(name, info.Mode()&^0o111|fs.FileMode(header.Mode)&0o111)
		}
		if delete(before, name); err != nil {
			return err
		}
	}
	for name := range before {
		if err := s.Remove(name); err != nil {
			return err
		}
	}
	return nil
}
