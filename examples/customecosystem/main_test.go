package main

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/ecosystem/ecosystemtest"
)

// world is a server of tools, over a directory.
type world struct {
	t        *testing.T
	url, dir string
	lists    map[string]string
}

func newWorld(t *testing.T) *world {
	testkit.Need(t, "bwrap", "socat", "git", "curl")
	dir := t.TempDir()
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	t.Cleanup(server.Close)
	return &world{t, server.URL, dir, map[string]string{}}
}

func line(name, version string) string {
	return fmt.Sprintf("%s %s %x\n", name, version, sha256.Sum256([]byte(name+version)))
}

func (w *world) Publish(r ecosystemtest.Release) {
	w.lists[r.Name] += line(r.Name, r.Version)
	testkit.Write(w.t, filepath.Join(w.dir, r.Name), testkit.Files{r.Version: r.Name + r.Version, "list": w.lists[r.Name]})
}

func (w *world) Lock(dir string, needs []ecosystemtest.Need) {
	var lock strings.Builder
	for _, need := range needs {
		lock.WriteString(line(need.Name, need.Version))
	}
	testkit.Write(w.t, dir, testkit.Files{lockfile: lock.String()})
}

func (w *world) Check(dir string) {
	lock, err := os.ReadFile(filepath.Join(dir, lockfile))
	testkit.Must(w.t, err)
	for pinned := range strings.Lines(string(lock)) {
		testkit.Contains(w.t, w.lists[strings.Fields(pinned)[0]], pinned)
	}
}

func (w *world) Driver() ecosystem.Driver { return tools{w.url} }

func TestConformance(t *testing.T) {
	ecosystemtest.Run(t, ecosystemtest.Suite{New: func(t *testing.T) ecosystemtest.World { return newWorld(t) }, NoNeeds: true})
}

func TestADownloadThatIsNotTheListedOneIsRefused(t *testing.T) {
	w, repo := newWorld(t), testkit.NewRepo(t, testkit.Files{lockfile: line("linter", "1.0.0")}).Commit(nil)
	w.Publish(ecosystemtest.Release{Name: "linter", Version: "1.0.1"})
	for content, want := range map[string]string{"linter1.0.1": "1 fixed.", "tampered": "1 failed."} {
		testkit.Write(t, w.dir, testkit.Files{"linter/1.0.1": content})
		results, err := fix(t.Context(), w.url, repo.Clone("trunk").Dir, strings.NewReader(`{"ecosystem": "tools", "package": "linter", "patched_version": "1.0.1"}`))
		testkit.Must(t, err)
		testkit.Equal(t, remediation.Tally(results), want)
	}
}
