package e2b

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/linuxbin"
	"github.com/cofferdam/cofferdam/internal/plaintext"
	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/sandbox"
)

// layout is where things are in a VM.
type layout struct {
	// root holds the workspace, the home and the commands' files. secrets is in memory.
	root, secrets string
	path          string
}

// survey makes the directories, and prints the layout, the processor and the tools
// that are missing. Its arguments are more of PATH, and the tools.
const survey = `root=$(mktemp -d "$HOME/cofferdam.XXXXXX"); mkdir "$root/work" "$root/home" "$root/run"
secrets=$(mktemp -d /dev/shm/cofferdam.XXXXXX 2>/dev/null) || secrets=$root/run
PATH=$PATH$1:$HOME/.local/bin:$root/go/bin; shift
printf '%s\n' "$root" "$secrets" "$PATH" "$(uname -m)"
for tool; do command -v "$tool" >/dev/null || printf '%s ' "$tool"; done`

// furnish lays the VM out and installs Go if it must, before there is any secret or source.
func (m *machine) furnish(ctx context.Context, tools []string) error {
	out, complaint := &capped.Tail{Limit: 16 << 10}, &capped.Tail{Limit: 1000}
	args := append([]string{"-ec", survey, "sh", m.driver.usualPlaces, "setsid", "grep", "tar"}, slices.Compact(slices.Sorted(slices.Values(tools)))...)
	code, err := m.start(ctx, process{Cmd: "/bin/sh", Args: args}, out, complaint)
	lines := strings.Split(out.String(), "\n")
	if err != nil {
		return err
	} else if code != 0 || len(lines) != 5 {
		return fmt.Errorf("the template %s cannot be used: %s", m.template, plaintext.Clean(complaint.String()))
	}
	m.layout = layout{root: lines[0], secrets: lines[1], path: lines[2]}
	switch missing := strings.TrimSpace(lines[4]); missing {
	case "":
		return nil
	case "go":
		if err := m.installGo(ctx, linuxbin.Arch(lines[3])); err != nil {
			return fmt.Errorf("the template %s has no Go, and it could not be installed: %w", m.template, err)
		}
		return nil
	default:
		return fmt.Errorf("the template %s lacks %s; name one of your own that has it", m.template, strings.TrimSpace(strings.Replace(" "+missing+" ", " go ", " ", 1)))
	}
}

// installGo has the VM download the toolchain, as the go command would for a newer version.
func (m *machine) installGo(ctx context.Context, arch string) error {
	address, err := m.driver.goURL(ctx, arch)
	if err != nil {
		return err
	}
	m.driver.log.InfoContext(ctx, "installing Go in the sandbox; a template that has it would be quicker")
	// A module's zip keeps no modes, and cannot hold another module's go.mod.
	const script = `cd "$2/run"; curl -fsSL --retry 2 -o go.zip "$1"
if command -v unzip >/dev/null; then unzip -q go.zip; elif command -v busybox >/dev/null; then busybox unzip -q go.zip; else python3 -m zipfile -e go.zip .; fi
mv golang.org/toolchain@* ../go; rm -r go.zip golang.org; cd ../go
chmod -R +x bin pkg/tool
find . -name _go.mod -exec sh -c 'for f; do cp "$f" "${f%_go.mod}go.mod"; done' sh {} +
go version`
	complaint := &capped.Tail{Limit: 1000}
	exit, err := m.Exec(ctx, sandbox.Process{
		Args: []string{"sh", "-ec", script, "sh", address, m.root}, Stdout: io.Discard, Stderr: complaint,
		Network: sandbox.Network{Registries: []string{address}, Samples: []string{address}},
	})
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("%s: %s", address, strings.TrimSpace(plaintext.Clean(complaint.String())))
	}
	return err
}

func (d *Driver) goURL(ctx context.Context, arch string) (string, error) {
	if d.opts.GoURL != "" {
		return d.opts.GoURL, nil
	}
	out, err := registry.Ask(ctx, "go", "env", "-json", "GOPROXY", "GOVERSION")
	if err != nil {
		return "", err
	}
	var env struct{ GOPROXY, GOVERSION string }
	if err := json.Unmarshal(out, &env); err != nil {
		return "", err
	}
	return toolchainURL(env.GOPROXY, env.GOVERSION, arch)
}

func toolchainURL(proxies, version, arch string) (string, error) {
	before := func(text, separators string) string { return text[:strings.IndexAny(text+separators, separators)] }
	first := strings.TrimSpace(before(proxies, ",|"))
	if !strings.Contains(first, "://") && strings.Contains(first, ".") {
		first = "https://" + first
	}
	proxy, err := registry.CleanURL(first)
	if err != nil {
		return "", errors.New("GOPROXY does not begin with an http or https proxy")
	}
	// A distribution or an experiment may add to the version.
	return fmt.Sprintf("%s/golang.org/toolchain/@v/v0.0.1-%s.linux-%s.zip", proxy, before(version, " -"), arch), nil
}
