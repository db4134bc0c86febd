package agent_test

import (
	"cmp"
	"log/slog"
	"os/exec"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/openapi"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/agent"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/github"
	"github.com/cofferdam/cofferdam/remediation/golang"
	"github.com/cofferdam/cofferdam/remediation/internal/fixtest"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

type files = testkit.Files

const (
	lib = "example.test/lib"
	// bump and rename are the two halves of the honest fix.
	bump   = "go get " + lib + "@v1.1.0 && go mod tidy"
	rename = "sed -i s/lib.Old/lib.New/ app.go"
)

// world is acme/app on a GitHub. It calls lib.Old, which the fixed release has renamed.
type world struct {
	t       *testing.T
	hub     *githubtest.Server
	repo    *githubtest.Repo
	git     *testkit.Repo
	modules *testkit.GoProxy
	model   *testkit.Model

	driver sandbox.Driver
	agent  agent.Options
	forge  github.Options
	opts   remediation.Options
	req    remediation.Request
	logs   strings.Builder
}

func newWorld(t *testing.T, extra files) *world {
	t.Parallel()
	testkit.Need(t, "node", "npm")
	w := &world{t: t, hub: openapi.NewServer(t), modules: testkit.NewGoProxy(t)}
	w.modules.Publish(lib, files{"api.go": "package lib\n\nfunc Old() {}\n"}, "v1.0.0")
	w.modules.Publish(lib, files{"api.go": "package lib\n\nfunc New() {}\n"}, "v1.1.0", "v1.2.0")
	project := w.modules.App(lib, "v1.0.0").Commit(files{"app.go": "package app\n\nimport \"" + lib + "\"\n\nvar Run = lib.Old\n"}).Commit(extra)
	w.repo = w.hub.AddRepo("acme/app", project.Dir)
	w.git, w.driver = testkit.OpenRepo(t, w.repo.Dir), testkit.Driver(t, &local.Options{CA: w.hub.CA})
	w.model = testkit.NewModel(t, func(string) testkit.Turn { return testkit.Turn{Say: "hello"} })
	w.agent = agent.Options{Key: sandbox.NewSecret(testkit.ModelKey)}
	w.opts = remediation.Options{
		Ecosystems: []ecosystem.Driver{golang.New(&golang.Options{Proxy: w.modules.URL})}, Tools: []string{"node"},
		Store: remediation.DirStore(t.TempDir()), Logger: slog.New(slog.NewTextHandler(&w.logs, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	w.req = remediation.Request{Repo: "acme/app", Findings: fixtest.Rows("go", lib, "< 1.1.0")}
	return w
}

// with makes the agent a shell script.
func (w *world) with(script string) *world {
	w.agent.CLI = fixtest.Script(script)
	return w
}

// fixer starts afresh, as a new run of the program does.
func (w *world) fixer() *remediation.Fixer {
	w.t.Helper()
	opts, err := w.opts, error(nil)
	if w.agent.URL, w.agent.Logger = cmp.Or(w.agent.URL, w.model.URL), opts.Logger; w.agent.CLI != nil {
		opts.Agent, err = agent.New(w.agent)
		testkit.Must(w.t, err)
	}
	opts.Forge, err = github.New(w.hub.Client(nil), &w.forge)
	testkit.Must(w.t, err)
	fixer, err := remediation.New(w.driver, &opts)
	testkit.Must(w.t, err)
	return fixer
}

func (w *world) fix(want remediation.Status) remediation.Result {
	w.t.Helper()
	results, err := w.fixer().Fix(w.t.Context(), w.req)
	testkit.Must(w.t, err)
	if len(results) != 1 || results[0].Status != want {
		w.t.Fatalf("got %+v, want one result that is %s", results, want)
	}
	return results[0]
}

func (w *world) watch(want remediation.Status, ci string) remediation.Result {
	w.t.Helper()
	w.req.Watch = true
	result := w.fix(want)
	if result.CIStatus != ci {
		w.t.Fatalf("got %+v, want CI to be %s", result, ci)
	}
	return result
}

// paid checks how many runs of a scripted agent have reached the model.
func (w *world) paid(runs int) {
	w.t.Helper()
	testkit.Equal(w.t, len(w.model.Requests()), runs)
}

func (w *world) pull() githubtest.Pull {
	w.t.Helper()
	pulls := w.repo.Pulls()
	if len(pulls) != 1 {
		w.t.Fatalf("got %d pull requests, want one", len(pulls))
	}
	return pulls[0]
}

func (w *world) group() findings.Group {
	groups, err := findings.Groups(w.req.Findings)
	testkit.Must(w.t, err)
	return groups[0]
}

// ci has one check, which fails on the commits that fails picks.
func (w *world) ci(run githubtest.CheckRun, fails func(has func(text string) bool) bool) {
	w.repo.SetChecks(func(commit string) githubtest.Checks {
		run.State = "success"
		if fails(func(text string) bool {
			return exec.CommandContext(w.t.Context(), "git", "--git-dir", w.repo.Dir, "grep", "-qF", text, commit).Run() == nil
		}) {
			run.State = "failure"
		}
		return githubtest.Checks{Runs: []githubtest.CheckRun{run}}
	})
}

// buildInCI fails where the code and the library disagree.
func (w *world) buildInCI() {
	w.ci(githubtest.CheckRun{Name: "build", Log: "app.go:5: undefined: lib.Old"}, func(has func(string) bool) bool {
		return has("lib.Old") && !has("require "+lib+" v1.0.0")
	})
}

// failCI fails everywhere but on the base.
func (w *world) failCI(run githubtest.CheckRun) {
	w.ci(run, func(has func(string) bool) bool { return !has("require " + lib + " v1.0.0") })
}

// develop has a person commit to a branch.
func (w *world) develop(branch string, contents files) {
	w.git.Git("fetch", "-q", w.git.Clone(branch).Commit(contents).Dir, "+HEAD:refs/heads/"+branch)
}
