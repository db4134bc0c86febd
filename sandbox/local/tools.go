package local

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// tool is a program on the host, and the paths that it needs beside it.
type tool struct {
	program string
	needs   []string
}

// find locates a tool once.
func (d *Driver) find(ctx context.Context, name string) (tool, error) {
	if known, ok := d.tools.Load(name); ok {
		return known.(tool), nil
	}
	program, err := d.locate(ctx, name)
	if err != nil {
		return tool{}, err
	}
	found := tool{program, installation(program)}
	d.tools.Store(name, found)
	return found, nil
}

// locate returns the real program behind name. What PATH holds may be a
// version manager's shim, which would need the whole home directory to work.
func (d *Driver) locate(ctx context.Context, name string) (string, error) {
	program, err := exec.LookPath(name)
	if err != nil || strings.ContainsRune(name, '/') {
		return "", missingProgram(name)
	}
	if program, err = filepath.EvalSymlinks(program); err != nil {
		return "", err
	}
	shim := filepath.Base(program) != name || isScript(program)
	switch {
	case name == "go" && shim:
		program, err = ask(ctx, name, "env", "GOROOT")
		program = filepath.Join(program, "bin", "go")
	case name == "node" && shim:
		program, err = ask(ctx, name, "-p", "process.execPath")
	case name == "python3" && shim:
		// The interpreter itself, and not a virtual environment's link to it.
		program, err = ask(ctx, name, "-c", "import sys; print(sys._base_executable)")
	case name == "npm" && filepath.Base(program) != "npm-cli.js":
		var node tool
		node, err = d.find(ctx, "node")
		if bundled := filepath.Join(node.program, "../../lib/node_modules/npm/bin/npm-cli.js"); exists(bundled) {
			program = bundled
		}
	}
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(program)
}

// ask runs a tool on the host, in a directory where no project can configure it.
func ask(ctx context.Context, name string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = "/"
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("asking %s where it is installed: %w", name, err)
	}
	return strings.TrimSpace(string(out)), nil
}

// installation lists what to show of a program's installation: its code, and
// never the etc directory, where package managers keep credentials.
func installation(program string) []string {
	bin := filepath.Dir(program)
	prefix := filepath.Dir(bin)
	home, _ := os.UserHomeDir()
	home, _ = filepath.EvalSymlinks(home)
	switch {
	case filepath.Base(bin) != "bin" || filepath.Base(prefix) == ".local" || within(home, prefix):
		return []string{program}
	case filepath.Base(program) == "go" && exists(filepath.Join(prefix, "pkg", "tool")), filepath.Base(program) == "npm-cli.js":
		return []string{prefix}
	}
	needs := []string{program}
	for _, dir := range []string{"lib", "libexec"} {
		if dir = filepath.Join(prefix, dir); exists(dir) {
			needs = append(needs, dir)
		}
	}
	return needs
}

func isScript(program string) bool {
	f, err := os.Open(program)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	start, _ := io.ReadAll(io.LimitReader(f, 2))
	return string(start) == "#!"
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// within reports whether path is dir or lies below it.
func within(path, dir string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}
