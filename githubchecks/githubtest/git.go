package githubtest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"strings"
)

var gitEnv = []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=/dev/null"}

func git(dir string, args ...string) (string, error) {
	cmd := exec.CommandContext(context.Background(), "git", args...)
	var complaint strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = dir, gitEnv, &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", args[0], err, &complaint)
	}
	return strings.TrimSpace(string(out)), nil
}

// serveGit is git http-backend. Every repository is private.
func (s *Server) serveGit(w http.ResponseWriter, r *http.Request) {
	// CGI needs the length, and git sends large pushes in chunks.
	body, _ := io.ReadAll(r.Body)
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	name, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), ".git/")
	_, token, _ := r.BasicAuth()

	unlock := s.lock()
	call, fault := s.begin(r, "git", nil)
	who, known := s.identify(token)
	repo := s.repos[strings.ToLower(name)]
	switch {
	case fault.Status != 0:
	case !known:
		fault = &Fault{Status: http.StatusUnauthorized, Header: http.Header{"Www-Authenticate": {`Basic realm="GitHub"`}}}
	case repo == nil || !who.sees(repo) || !repo.isReady():
		fault = &Fault{Status: http.StatusNotFound, Message: "Repository not found."}
	case strings.Contains(r.URL.RequestURI(), "git-receive-pack") && !who.writes(repo):
		fault = &Fault{Status: http.StatusForbidden, Message: "Permission to " + repo.Name + ".git denied to " + who.login + "."}
	}
	call.Status = fault.Status
	s.calls = append(s.calls, call)
	unlock()
	if fault.Status != 0 {
		fault.send(w)
		return
	}

	program, _ := exec.LookPath("git")
	r.URL.Path = "/" + repo.Name + ".git/" + rest
	backend := &cgi.Handler{
		Path: program, Args: []string{"http-backend"}, Stderr: io.Discard,
		Env: append([]string{"GIT_PROJECT_ROOT=" + s.root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=" + who.login}, gitEnv...),
	}
	if fault.Drop {
		backend.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	}
	backend.ServeHTTP(w, r)
}
