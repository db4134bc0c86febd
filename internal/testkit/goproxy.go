package testkit

import (
	"archive/zip"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// GoProxy is a module proxy. Like the public one, it redirects archives to a storage host.
type GoProxy struct {
	URL, StorageURL string

	dir string
	t   testing.TB
}

// NewGoProxy starts a proxy with no modules.
func NewGoProxy(t testing.TB) *GoProxy {
	t.Helper()
	return ServeModules(t, t.TempDir())
}

// ServeModules starts a proxy over a directory in the proxy protocol's layout,
// such as the cache/download directory of a module cache.
func ServeModules(t testing.TB, dir string) *GoProxy {
	t.Helper()
	files := http.FileServer(http.Dir(dir))
	storage := httptest.NewServer(files)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".zip") {
			http.Redirect(w, r, storage.URL+r.URL.Path, http.StatusFound)
			return
		}
		files.ServeHTTP(w, r)
	}))
	t.Cleanup(func() { front.Close(); storage.Close() })
	return &GoProxy{URL: front.URL, StorageURL: storage.URL, dir: dir, t: t}
}

// Publish adds and lists versions of a module. Each gets the given files and,
// unless those say otherwise, a go.mod and a package with a constant Version.
func (p *GoProxy) Publish(path string, files Files, versions ...string) {
	p.t.Helper()
	name := filepath.Join(p.dir, path, "@v", "list")
	list, _ := os.ReadFile(name)
	for _, version := range versions {
		p.Hide(path, files, version)
		list = append(list, version+"\n"...)
	}
	Write(p.t, p.dir, Files{path + "/@v/list": string(list)})
}

// Hide adds a version that resolves, but is not listed.
func (p *GoProxy) Hide(path string, files Files, version string) {
	p.t.Helper()
	all := Files{"version.go": fmt.Sprintf("package lib\n\nconst Version = %q\n", version)}
	if !strings.HasSuffix(version, "+incompatible") {
		all["go.mod"] = "module " + path + "\n\ngo 1.21\n"
	}
	maps.Copy(all, files)
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for name, content := range all {
		f, err := w.Create(path + "@" + version + "/" + name)
		Must(p.t, err)
		_, _ = io.WriteString(f, content)
	}
	Must(p.t, w.Close())
	Write(p.t, filepath.Join(p.dir, path, "@v"), Files{
		version + ".info": fmt.Sprintf(`{"Version":%q,"Time":"2024-03-01T00:00:00Z"}`, version),
		version + ".mod":  cmp.Or(all["go.mod"], "module "+path+"\n"),
		version + ".zip":  archive.String(),
	})
}

// Go runs the go command against the proxy, with an empty module cache.
func (p *GoProxy) Go(dir string, args ...string) string {
	p.t.Helper()
	env := []string{"GOPROXY=" + p.URL, "GOSUMDB=off", "GOTOOLCHAIN=local", "GOFLAGS=-modcacherw -buildvcs=false", "TEST_TELEMETRY_DIR=/dev/null"}
	return Run(p.t, dir, env, append([]string{"go"}, args...)...)
}

// Setenv sets the operator's own go command to the proxy, under an empty home.
func (p *GoProxy) Setenv() {
	for name, value := range map[string]string{"HOME": p.t.TempDir(), "GOENV": "off", "GOPROXY": p.URL, "GOSUMDB": "off", "TEST_TELEMETRY_DIR": os.DevNull} {
		p.t.Setenv(name, value)
	}
}

// App returns a repository with one tidy module, which imports a published one.
func (p *GoProxy) App(path, version string) *Repo {
	p.t.Helper()
	repo := NewRepo(p.t, Files{
		"go.mod": fmt.Sprintf("module example.test/app\n\ngo 1.21\n\nrequire %s %s\n", path, version),
		"app.go": fmt.Sprintf("package app\n\nimport _ %q\n", path),
	})
	p.Go(repo.Dir, "mod", "tidy")
	return repo.Commit(nil)
}
