// Package testkit holds what the project's tests share: real git repositories,
// registries on loopback, and a few assertions.
package testkit

import (
	"cmp"
	"encoding/pem"
	"errors"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/cofferdam/cofferdam/sandbox/local"
)

// Need skips the test if a program is missing. In CI it fails it instead.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") != "" {
			t.Fatal(err)
		} else if err != nil {
			t.Skipf("%v; make test installs it", err)
		}
	}
}

// Must ends the test on any error.
func Must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test if the values differ. Nil and empty count as equal.
func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := gocmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

// Contains fails the test unless text holds every part.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

// ErrorSays fails the test unless err is an error whose text holds every part.
func ErrorSays(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Errorf("no error, want one with %q", parts)
		return
	}
	Contains(t, err.Error(), parts...)
}

// Eventually waits for something that another process brings about. The limit only keeps a failure from hanging.
func Eventually(t testing.TB, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never came about")
		}
	}
}

// Files maps paths to contents. A content that begins with "#!" is executable,
// and "-> target" is a symbolic link.
type Files map[string]string

// Write writes files below dir.
func Write(t testing.TB, dir string, files Files) {
	t.Helper()
	for name, content := range files {
		name = filepath.Join(dir, name)
		Must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			Must(t, os.Symlink(target, name))
		} else if strings.HasPrefix(content, "#!") {
			Must(t, os.WriteFile(name, []byte(content), 0o755))
		} else {
			Must(t, os.WriteFile(name, []byte(content), 0o644))
		}
	}
}

// Run runs a program that has to succeed, with an empty home and only PATH
// inherited, and returns its standard output.
func Run(t testing.TB, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Env = dir, append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}, env...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(args, " "), err, out, &stderr)
	}
	return string(out)
}

// Build builds a package's program so that it runs in any sandbox, and returns its path.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), filepath.Base(pkg))
	// Unlike go build, go run keeps what it has linked in its cache.
	cmd := exec.CommandContext(t.Context(), "go", "run", "-buildvcs=false", "-ldflags=-s", "-exec", `sh -c 'cp "$1" "$0"' '`+program+"'", "github.com/cofferdam/cofferdam/"+pkg)
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

// Driver returns a local sandbox driver. The test fails if a sandbox outlives it.
func Driver(t testing.TB, opts *local.Options) *local.Driver {
	t.Helper()
	Need(t, "bwrap", "socat", "git")
	opts = cmp.Or(opts, &local.Options{})
	opts.Dir = cmp.Or(opts.Dir, t.TempDir())
	driver, err := local.New(opts)
	Must(t, err)
	t.Cleanup(func() {
		if left, _ := os.ReadDir(opts.Dir); len(left) > 0 {
			t.Errorf("%d sandboxes were left behind", len(left))
		}
	})
	return driver
}

// CA returns the certificate of a TLS test server, as PEM.
func CA(server *httptest.Server) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
}
