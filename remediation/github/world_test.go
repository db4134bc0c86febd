package github_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/openapi"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/github"
	"github.com/cofferdam/cofferdam/remediation/internal/fixtest"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

const (
	stem = "cofferdam/dependency-update/npm-leaf-"

	fixed    = remediation.Fixed
	skipped  = remediation.Skipped
	declined = remediation.Declined
	failed   = remediation.Failed
)

type files = testkit.Files

// world is a GitHub with the repository acme/app.
type world struct {
	*githubtest.Server
	t    *testing.T
	repo *githubtest.Repo
	// git is the repository's git directory on the server.
	git *testkit.Repo

	credentials githubapi.Credentials
	forge       github.Options
	opts        remediation.Options
	driver      sandbox.Driver
	sandboxes   atomic.Int32
}

func newWorld(t *testing.T, fork bool) *world {
	t.Parallel()
	return newWorldOf(t, fork, testkit.NewRepo(t, nil).Commit(files{"deps.txt": "leaf 1.0.0\nbark 1.0.0\nroot 1.0.0\n"}))
}

func newWorldOf(t *testing.T, fork bool, project *testkit.Repo) *world {
	w := &world{Server: openapi.NewServer(t), t: t, forge: github.Options{Fork: fork}}
	w.repo, w.ForkDelay = w.AddRepo("acme/app", project.Dir), 12*time.Second
	w.git, w.driver = testkit.OpenRepo(t, w.repo.Dir), testkit.Driver(t, &local.Options{CA: w.CA})
	if w.opts.Ecosystems = []ecosystem.Driver{fixtest.Plain{}}; fork {
		w.repo.SetReadOnly()
	}
	return w
}

func inBothModes(t *testing.T, test func(t *testing.T, w *world)) {
	for name, fork := range map[string]bool{"direct": false, "fork": true} {
		t.Run(name, func(t *testing.T) { test(t, newWorld(t, fork)) })
	}
}

// Open counts the sandboxes.
func (w *world) Open(ctx context.Context, spec sandbox.Spec) (sandbox.Machine, error) {
	w.sandboxes.Add(1)
	return w.driver.Open(ctx, spec)
}

// fixer starts afresh, as a new run of the program does.
func (w *world) fixer() (*remediation.Fixer, *github.Forge) {
	hub, err := github.New(w.Client(w.credentials), &w.forge)
	testkit.Must(w.t, err)
	w.opts.Forge = hub
	fixer, err := remediation.New(w, &w.opts)
	testkit.Must(w.t, err)
	return fixer, hub
}

func (w *world) run(req remediation.Request, want ...remediation.Status) []remediation.Result {
	w.t.Helper()
	fixer, _ := w.fixer()
	results, err := fixer.Fix(w.t.Context(), req)
	testkit.Must(w.t, err)
	var got []remediation.Status
	for _, r := range results {
		got = append(got, r.Status)
	}
	if want != nil && fmt.Sprint(got) != fmt.Sprint(want) {
		w.t.Fatalf("got %+v, want %v", results, want)
	}
	return results
}

func leaf(patched string) []findings.Finding { return fixtest.Rows("npm", "leaf", "< "+patched) }

// fix asks for leaf at a version.
func (w *world) fix(patched string, want remediation.Status) remediation.Result {
	w.t.Helper()
	return w.run(remediation.Request{Repo: "acme/app", Findings: leaf(patched)}, want)[0]
}

// withoutSandboxes is fix, for a run that the guard has to settle.
func (w *world) withoutSandboxes(patched string, want remediation.Status) remediation.Result {
	w.t.Helper()
	before := w.sandboxes.Load()
	result := w.fix(patched, want)
	testkit.Equal(w.t, w.sandboxes.Load(), before)
	return result
}

// pushPlace is the git directory that our branches go to.
func (w *world) pushPlace() *testkit.Repo {
	if w.forge.Fork {
		return testkit.OpenRepo(w.t, w.Repo(githubtest.Login+"/app").Dir)
	}
	return w.git
}

// develop has a person commit to a branch.
func develop(origin *testkit.Repo, branch string, contents files) string {
	origin.Git("fetch", "-q", origin.Clone(branch).Commit(contents).Dir, "+HEAD:refs/heads/"+branch)
	return origin.Git("rev-parse", branch)
}

// states gives each pull request as its branch's label and its state.
func (w *world) states() (states []string) {
	for _, p := range w.repo.Pulls() {
		states = append(states, p.Head[len(stem):]+map[bool]string{false: " open", true: " closed"}[p.Closed || p.Merged])
	}
	return states
}

func (w *world) writes() (n int) {
	for _, call := range w.Calls() {
		if call.Method != http.MethodGet && (call.Route != "git" || strings.HasSuffix(call.URL, "receive-pack")) {
			n++
		}
	}
	return n
}
