package testkit

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// Postgres starts a real PostgreSQL on a socket of its own, and returns its URL.
func Postgres(t testing.TB) string {
	t.Helper()
	// Debian keeps the server's programs off the PATH.
	bin := ""
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres"); len(found) > 0 {
		bin = filepath.Dir(found[0]) + "/"
	}
	Need(t, bin+"postgres")
	dir, err := os.MkdirTemp("", "postgres") //nolint:usetesting // another user must reach it, and a socket's path is short
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(context.WithoutCancel(t.Context()), bin+program, args...)
		if cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH")}; os.Getuid() == 0 {
			const nobody = 65534 // it refuses to run as root
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
			Must(t, os.Chown(dir, nobody, nobody))
		}
		return cmd
	}
	if out, err := command("initdb", "-D", "data", "-U", "test", "-E", "UTF8", "--auth=trust", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	server := command("postgres", "-D", "data", "-k", dir, "-h", "", "-F")
	Must(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Signal(syscall.SIGINT), server.Wait() })
	Eventually(t, func() bool { return command("pg_isready", "-h", dir, "-U", "test", "-d", "postgres").Run() == nil })
	return "postgres://test@/postgres?host=" + url.QueryEscape(dir)
}
