package testkit

import (
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Repo is a real git repository with a work tree, on the branch "trunk".
type Repo struct {
	Dir string
	t   testing.TB
}

// NewRepo makes a repository in which nothing is committed yet.
func NewRepo(t testing.TB, files Files) *Repo {
	t.Helper()
	r := &Repo{Dir: t.TempDir(), t: t}
	r.Git("init", "-q", "-b", "trunk")
	Write(t, r.Dir, files)
	return r
}

// Git runs git as a developer, and returns its trimmed output.
func (r *Repo) Git(args ...string) string {
	r.t.Helper()
	return strings.TrimSpace(r.git(args...))
}

func (r *Repo) git(args ...string) string {
	r.t.Helper()
	return Run(r.t, r.Dir, nil, append([]string{"git", "-c", "user.name=Developer", "-c", "user.email=developer@example.test"}, args...)...)
}

// Commit writes files and commits everything.
func (r *Repo) Commit(files Files) *Repo {
	r.t.Helper()
	Write(r.t, r.Dir, files)
	r.Git("add", "-A")
	r.Git("commit", "-q", "--allow-empty", "-m", "Work")
	return r
}

// Show returns a file as a revision has it.
func (r *Repo) Show(revision, name string) string {
	r.t.Helper()
	return r.git("cat-file", "blob", revision+":"+name)
}

// Changed lists the files that differ between trunk and a branch.
func (r *Repo) Changed(branch string) []string {
	r.t.Helper()
	return strings.Fields(r.Git("diff", "--name-only", "trunk", branch))
}

// Branches lists the branches besides trunk.
func (r *Repo) Branches() []string {
	r.t.Helper()
	return slices.DeleteFunc(strings.Fields(r.Git("branch", "--format=%(refname:short)")), func(name string) bool { return name == "trunk" })
}

// Clone returns a fresh checkout of a branch.
func (r *Repo) Clone(branch string) *Repo {
	r.t.Helper()
	clone := &Repo{Dir: r.t.TempDir(), t: r.t}
	clone.Git("clone", "-q", "-b", branch, r.Dir, ".")
	return clone
}

// GitServer is git http-backend over TLS. It demands its token of every request.
type GitServer struct {
	*httptest.Server
	// Host is the server's host and port.
	Host string
	// Intercept, if set, sees each request first, and returns true if it has answered.
	Intercept func(http.ResponseWriter, *http.Request) bool

	root     string
	mu       sync.Mutex
	requests []string
}

// NewGitServer starts a server with no repositories.
func NewGitServer(t testing.TB, token string) *GitServer {
	t.Helper()
	git, err := exec.LookPath("git")
	Must(t, err)
	s := &GitServer{root: t.TempDir()}
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + s.root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=bot"}, Stderr: io.Discard}
	s.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requests = append(s.requests, r.Method+" "+r.URL.String()+" "+r.Header.Get("Authorization"))
		s.mu.Unlock()
		if s.Intercept != nil && s.Intercept(w, r) {
			return
		}
		if _, password, _ := r.BasicAuth(); password != token {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	t.Cleanup(s.Close)
	s.Host = s.Listener.Addr().String()
	return s
}

// Serve hosts a bare copy of repo as owner/name, and returns that copy.
func (s *GitServer) Serve(name string, repo *Repo) *Repo {
	repo.t.Helper()
	bare := &Repo{Dir: filepath.Join(s.root, name+".git"), t: repo.t}
	repo.Git("clone", "-q", "--bare", ".", bare.Dir)
	return bare
}

// Requests returns each request so far as "METHOD URL AUTHORIZATION".
func (s *GitServer) Requests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}
