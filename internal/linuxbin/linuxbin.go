// Package linuxbin supplies the project's own programs to sandboxes that lack them.
package linuxbin

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/hostenv"
)

const module = "github.com/cofferdam/cofferdam"

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// Arch returns Go's name for what uname -m prints.
func Arch(machine string) string {
	return strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(strings.TrimSpace(machine))
}

// Program is one of the programs under cmd, as a static executable for Linux.
type Program struct {
	Name string
	// File, if set, is the operator's own build of it.
	File string
	Log  *slog.Logger

	mu    sync.Mutex
	known map[string][]byte
}

// For returns the program for an architecture: File, or one that fits beside
// the running program, or else a new build of this very version.
func (p *Program) For(ctx context.Context, arch string) (program []byte, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if program = p.known[arch]; program != nil {
		return program, nil
	} else if machines[arch] == 0 {
		return nil, fmt.Errorf("the sandbox's processor is %.40q, and only amd64 and arm64 will do", arch)
	}
	if p.File != "" {
		return read(p.File, arch)
	}
	self, _ := os.Executable()
	if program, err = read(filepath.Join(filepath.Dir(self), p.Name), arch); err != nil {
		p.Log.InfoContext(ctx, "building for the sandbox", "program", p.Name)
		if program, err = build(ctx, p.Name, arch); err != nil {
			return nil, fmt.Errorf("building %s for linux/%s, which needs Go unless you name a build of your own: %w", p.Name, arch, err)
		}
	}
	if p.known == nil {
		p.known = map[string][]byte{}
	}
	p.known[arch] = program
	return program, nil
}

func read(name, arch string) ([]byte, error) {
	program, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	f, err := elf.NewFile(bytes.NewReader(program))
	if err != nil || f.Machine != machines[arch] || slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return nil, fmt.Errorf("%s was not built with CGO_ENABLED=0 GOOS=linux GOARCH=%s", name, arch)
	}
	return program, nil
}

func build(ctx context.Context, name, arch string) ([]byte, error) {
	scratch, err := os.MkdirTemp("", "cofferdam-build-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	goCommand := func(dir string, args ...string) (string, error) {
		cmd, complaint := exec.CommandContext(ctx, "go", args...), &capped.Tail{Limit: 1000}
		cmd.Dir, cmd.Stderr = dir, complaint
		cmd.Env = append(hostenv.Only(`GO[A-Z]+`), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch, "GOWORK=off", "GOFLAGS=-buildvcs=false")
		out, err := cmd.Output()
		if err != nil {
			return "", fmt.Errorf("go %s: %w %s", args[0], err, strings.TrimSpace(complaint.String()))
		}
		return strings.TrimSpace(string(out)), nil
	}
	dir, err := source(func(args ...string) (string, error) { return goCommand(scratch, args...) })
	if err == nil {
		_, err = goCommand(dir, "build", "-ldflags=-s", "-o", scratch, "./cmd/"+name)
	}
	if err != nil {
		return nil, err
	}
	return read(filepath.Join(scratch, name), arch)
}

// source finds this module: where it was compiled from or, failing that, its release.
func source(goCommand func(args ...string) (string, error)) (string, error) {
	_, file, _, _ := runtime.Caller(0)
	dir := filepath.Join(file, "../../..")
	// On another machine, anyone may have made a directory of that name.
	if info, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil && filepath.IsAbs(dir) {
		if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner == 0 || owner == os.Geteuid() {
			return dir, nil
		}
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Replace == nil && strings.HasPrefix(m.Version, "v") {
				if _, err := goCommand("mod", "download", module+"@"+m.Version); err != nil {
					return "", err
				}
				return goCommand("list", "-m", "-f", "{{.Dir}}", module+"@"+m.Version)
			}
		}
	}
	return "", errors.New("its source is not on this machine, and this build is of no released version")
}
