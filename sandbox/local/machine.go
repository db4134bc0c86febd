package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/internal/claim"
	"github.com/cofferdam/cofferdam/sandbox/internal/egress"
)

// Paths and identity inside the sandbox.
const (
	workspace  = "/sandbox/work"
	homeDir    = "/sandbox/home"
	toolsDir   = "/run/cofferdam/bin"
	socketsDir = "/run/cofferdam/sockets"
	trustDir   = "/run/cofferdam/trust"
	exposedDir = "/run/cofferdam/exposed"
	insideID   = 1000
)

// nobody is who the sandbox's user is on the host, when the worker is root.
const nobody = 65534

var (
	// systemDirs hold the host's programs and libraries.
	systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"}
	// privateDirs lie within systemDirs, but hold configuration and people's own code.
	privateDirs = []string{"/usr/etc", "/usr/src", "/usr/local/etc", "/usr/local/src"}
	// systemFiles is what programs need of /etc.
	systemFiles = []string{
		"/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf",
		"/etc/ca-certificates", "/etc/crypto-policies", "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/openssl.cnf",
	}
)

// machine is one sandbox: a directory, and the bubblewrap arguments that show it.
type machine struct {
	driver    *Driver
	state     *claim.Dir
	bwrap     string
	args      []string
	authority *egress.Authority
	// asRoot says that the worker is root, and that commands step down to nobody.
	asRoot bool
}

func (m *machine) create(ctx context.Context, spec sandbox.Spec) (err error) {
	if m.bwrap, err = exec.LookPath("bwrap"); err != nil {
		return missingProgram("bwrap")
	}
	if m.authority, err = egress.NewAuthority(); err != nil {
		return err
	}
	if m.state, err = claim.New(m.driver.opts.Dir, statePrefix); err != nil {
		return err
	}
	if err := m.populate(); err != nil {
		return err
	}

	m.args = []string{
		"--die-with-parent", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try",
		"--hostname", "sandbox", "--cap-drop", "ALL",
		"--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/tmp", "--perms", "1777", "--tmpfs", "/dev/shm",
	}
	names := append([]string{"socat"}, spec.Tools...)
	for _, name := range spec.OptionalTools {
		if _, err := m.driver.find(ctx, name); err == nil {
			names = append(names, name)
		}
	}
	if m.asRoot {
		m.args = append(m.args, "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID")
		names = append(names, "setpriv")
	} else {
		m.args = append(m.args, "--unshare-user", "--uid", strconv.Itoa(insideID), "--gid", strconv.Itoa(insideID))
	}
	hidden := m.showSystem()
	if err := m.showTools(ctx, names, hidden); err != nil {
		return err
	}
	for _, name := range []string{"passwd", "group", "hosts"} {
		m.mount("--ro-bind", m.state.Join(name), "/etc/"+name)
	}
	m.mount("--bind", m.state.Join("work"), workspace)
	m.mount("--bind", m.state.Join("home"), homeDir)
	for _, dir := range hidden {
		m.args = append(m.args, "--remount-ro", dir)
	}
	return nil
}

func (m *machine) populate() error {
	err := errors.Join(
		os.Mkdir(m.state.Join("work"), 0o700),
		os.Mkdir(m.state.Join("home"), 0o700),
		writeForAll(m.state.Join("passwd"), fmt.Appendf(nil, "sandbox:x:%d:%[1]d::%s:/bin/sh\n", insideID, homeDir)),
		writeForAll(m.state.Join("group"), fmt.Appendf(nil, "sandbox:x:%d:\n", insideID)),
		writeForAll(m.state.Join("hosts"), []byte("127.0.0.1 localhost sandbox\n")),
	)
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	// Mapping the sandbox's user to the real root would leave it the owner of
	// /dev/null and of every root-only file that it sees.
	m.asRoot = true
	if err := errors.Join(os.Chown(m.state.Join("work"), nobody, nobody), os.Chown(m.state.Join("home"), nobody, nobody)); err != nil {
		return fmt.Errorf("root cannot hand the sandbox to user %d here; run as an ordinary user: %w", nobody, err)
	}
	return nil
}

// showSystem mounts the system, and returns the directories within it that it hid.
func (m *machine) showSystem() (hidden []string) {
	for _, dir := range systemDirs {
		if target, err := os.Readlink(dir); err == nil {
			m.mount("--symlink", target, dir)
		} else if exists(dir) {
			m.mount("--ro-bind", dir, dir)
		}
	}
	for _, file := range systemFiles {
		if exists(file) {
			m.mount("--ro-bind", file, file)
		}
	}
	home, _ := os.UserHomeDir()
	for _, dir := range append([]string{home, m.driver.opts.Dir}, privateDirs...) {
		dir, err := filepath.EvalSymlinks(dir)
		if err == nil && withinAny(dir, systemDirs) && !withinAny("/usr/bin", []string{dir}) && !withinAny(dir, hidden) {
			m.args = append(m.args, "--tmpfs", dir)
			hidden = append(hidden, dir)
		}
	}
	return hidden
}

func (m *machine) showTools(ctx context.Context, names, hidden []string) error {
	paths := slices.Clone(m.driver.opts.ReadOnly)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		found, err := m.driver.find(ctx, name)
		if err != nil {
			return err
		}
		m.mount("--symlink", found.program, toolsDir+"/"+name)
		paths = append(paths, found.needs...)
	}
	var shown []string
	for _, path := range slices.Sorted(slices.Values(paths)) {
		if (!withinAny(path, systemDirs) || withinAny(path, hidden)) && !withinAny(path, shown) {
			m.mount("--ro-bind", path, path)
			shown = append(shown, path)
		}
	}
	return nil
}

func (m *machine) mount(how, from, to string) { m.args = append(m.args, mount(how, from, to)...) }

// mount makes the parent directory itself: bubblewrap would make it for its
// own user alone, who is not the command's when the worker is root.
func mount(how, from, to string) []string {
	return []string{"--dir", filepath.Dir(to), how, from, to}
}

func withinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return within(path, dir) })
}

// writeForAll writes a file that the sandbox's user can read, whatever the umask.
func writeForAll(name string, data []byte) error {
	return errors.Join(os.WriteFile(name, data, 0o600), os.Chmod(name, 0o644))
}

// Close implements [sandbox.Machine].
func (m *machine) Close(context.Context) error {
	if m.state == nil {
		return nil
	}
	return m.state.Remove()
}
