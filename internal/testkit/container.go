package testkit

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Image is a container image for tests, and how podman runs it.
type Image struct {
	Name    string
	RunArgs []string
}

// NewImage imports an image that is little but mount points, so that nothing is pulled:
// its programs are this machine's, read-only. The test fails if a container outlives it.
func NewImage(t testing.TB) Image {
	t.Helper()
	Need(t, "podman", "runc", "git", "node")
	// Where a machine's own limits are low, podman's defaults are above them.
	image := Image{"localhost/cofferdam-test:" + strings.ToLower(rand.Text()[:10]), strings.Fields("--runtime=runc --ulimit=nofile=1024:1024 --ulimit=nproc=1024:1024")}
	ask := func(args ...string) string {
		out, err := exec.CommandContext(t.Context(), args[0], args[1:]...).Output()
		Must(t, err)
		return strings.TrimSpace(string(out))
	}
	toolchains := []string{ask("go", "env", "GOROOT"), filepath.Join(ask("node", "-p", "process.execPath"), "../..")}

	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, dir := range []string{"tmp", "var/tmp"} {
		Must(t, w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o1777}))
	}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(append(toolchains, "/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ssl/certs")))) {
		if target, err := os.Readlink(dir); err == nil {
			Must(t, w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: dir[1:], Linkname: target}))
		} else if _, err := os.Stat(dir); err == nil {
			Must(t, w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir[1:], Mode: 0o755}))
			image.RunArgs = append(image.RunArgs, "--volume="+dir+":"+dir+":ro")
		}
	}
	Must(t, w.Close())
	file := filepath.Join(t.TempDir(), "image.tar")
	Must(t, os.WriteFile(file, archive.Bytes(), 0o600))
	Podman(t, "import", "--quiet", "--change=ENV PATH="+strings.Join(toolchains, "/bin:")+"/bin:/usr/bin:/bin", "--message="+image.Name, file, image.Name)
	t.Cleanup(func() {
		if left := Podman(t, "ps", "--all", "--quiet", "--filter=ancestor="+image.Name); left != "" {
			t.Errorf("containers were left behind: %s", left)
		}
		Podman(t, "rmi", "--force", image.Name)
	})
	return image
}

// Podman runs podman, which has to succeed, with this user's own storage. It can be called while a test cleans up.
func Podman(t testing.TB, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), "podman", args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("podman %s: %v\n%s", args[0], err, &stderr)
	}
	return strings.TrimSpace(string(out))
}
