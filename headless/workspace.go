package headless

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/redact"
)

// Workspace is a directory that a run can see, through the tools files__list and files__read. No path or link leads out of it.
type Workspace struct {
	// Dir is empty for none.
	Dir string
	// Writable adds files__write and, given [Options.Sandbox], shell__run. Both are mutating, and neither changes a .git.
	Writable bool
}

const (
	readTool = "files__read"
	maxFile  = 64 << 20
	page     = 32 << 10
)

type workspace struct {
	*os.Root
	secrets redact.Set
}

// openWorkspace returns the tools for the workspace and the artifacts.
func (r *run) openWorkspace() (tools []Tool, err error) {
	w := workspace{secrets: r.secrets}
	if dir := r.req.Workspace.Dir; dir != "" {
		if w.Root, err = os.OpenRoot(dir); err != nil {
			return nil, fmt.Errorf("the workspace: %w", err)
		}
		r.closers = append(r.closers, func() { _ = w.Close() })
		tools = []Tool{
			Func("files__list", "List a directory of the workspace. The name of a directory ends in a slash.", ReadOnly, w.list),
			Func(readTool, "Read a file of the workspace, 32 KiB at a time.", ReadOnly, w.read),
		}
		if r.req.Workspace.Writable {
			tools = append(tools, Func("files__write", "Create or replace a file of the workspace.", Mutating, w.write))
		}
		if r.req.Workspace.Writable && r.opts.Sandbox != nil {
			tools = append(tools, shell{w, r.opts.Sandbox}.tool())
		}
	}
	if len(r.req.Artifacts) == 0 {
		return tools, nil
	} else if r.artifacts, err = stage(r.opts.ArtifactDir, r.req.ThreadID, r.req.Artifacts); err != nil {
		return nil, fmt.Errorf("the artifacts: %w", err)
	}
	r.closers = append(r.closers, r.artifacts.close)
	return append(tools, r.artifacts.tool(w)), nil
}

// open opens a regular file. It does not block, as it would on a pipe.
func (w workspace) open(name string, flags int, mode fs.FileMode) (*os.File, error) {
	if w.Root == nil {
		return nil, errors.New("this run has no workspace")
	}
	file, err := w.OpenFile(name, flags|syscall.O_NONBLOCK, mode)
	if err != nil {
		return nil, err
	} else if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, cmp.Or(file.Close(), fmt.Errorf("%s is not a regular file", name))
	}
	return file, nil
}

type pathArgs struct {
	Path   string `json:"path" jsonschema:"relative to the workspace, whose top is ."`
	Offset uint32 `json:"offset,omitempty" jsonschema:"the next_offset of the last call"`
}

type excerpt struct {
	Text       string `json:"text"`
	NextOffset int    `json:"next_offset,omitempty"`
}

func excerptOf(text string, offset uint32) (e excerpt) {
	if e.Text = text[min(int(offset), len(text)):]; len(e.Text) > page {
		end := page
		for end > page-utf8.UTFMax && !utf8.RuneStart(e.Text[end]) {
			end--
		}
		e.Text, e.NextOffset = e.Text[:end], int(offset)+end
	}
	return e
}

func (w workspace) list(_ context.Context, _ Call, args pathArgs) (excerpt, error) {
	dir, err := w.OpenFile(cmp.Or(args.Path, "."), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return excerpt{}, err
	}
	defer func() { _ = dir.Close() }()
	entries, err := dir.ReadDir(0)
	var lines []string
	for _, entry := range entries {
		lines = append(lines, entry.Name()+map[bool]string{true: "/"}[entry.IsDir()])
	}
	slices.Sort(lines)
	return excerptOf(strings.Join(lines, "\n"), args.Offset), err
}

// read masks a file whole, since an offset could otherwise fetch a secret in halves.
func (w workspace) read(_ context.Context, _ Call, args pathArgs) (excerpt, error) {
	data, _, err := w.whole(args.Path)
	return excerptOf(w.secrets.String(string(data)), args.Offset), err
}

func (w workspace) whole(name string) ([]byte, fs.FileMode, error) {
	file, err := w.open(name, os.O_RDONLY, 0)
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = file.Close() }()
	info, statErr := file.Stat()
	data, err := capped.ReadAll(file, maxFile)
	if err = cmp.Or(statErr, err); err != nil {
		return nil, 0, fmt.Errorf("%s: %w", name, err)
	}
	return data, info.Mode(), nil
}

type writeArgs struct {
	Path    string `json:"path" jsonschema:"relative to the workspace"`
	Content string `json:"content"`
}

func (w workspace) write(_ context.Context, _ Call, args writeArgs) (string, error) {
	return "written", w.put(args.Path, strings.NewReader(args.Content))
}

// isInGit is true of what git would run or obey, on the host.
func isInGit(name string) bool {
	return slices.Contains(strings.Split(strings.ToLower(name), "/"), ".git")
}

// put writes through no link at all, since one could lead into a .git.
func (w workspace) put(name string, content io.Reader) error {
	if name = path.Clean(name); !fs.ValidPath(name) || isInGit(name) {
		return fmt.Errorf("%s is outside the workspace, or inside a .git", name)
	}
	for part := name; part != "."; part = path.Dir(part) {
		if info, err := w.Lstat(part); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			return fmt.Errorf("%s is a link", part)
		}
	}
	if old, _, _ := w.whole(name); w.secrets.In(old) {
		return fmt.Errorf("%s holds a secret, which would be lost", name)
	} else if err := w.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	file, err := w.open(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
