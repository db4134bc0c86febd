package remediation_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/github"
	"github.com/cofferdam/cofferdam/remediation/golang"
	"github.com/cofferdam/cofferdam/remediation/internal/fixtest"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

const (
	token  = githubtest.Token
	branch = "cofferdam/dependency-update/go-example-test-a-1.0.1"
)

type files = testkit.Files

// world is a project that needs the modules a, b and c, and a GitHub that has it as acme/app.
type world struct {
	t       *testing.T
	project *testkit.Repo
	server  *githubtest.Server
	hosted  *testkit.Repo
	spy     *spy
	opts    remediation.Options
}

func newWorld(t *testing.T) *world {
	proxy := testkit.NewGoProxy(t)
	contents := files{"go.mod": "module example.test/app\n\ngo 1.21\n"}
	for _, name := range []string{"a", "b", "c"} {
		proxy.Publish("example.test/"+name, nil, "v1.0.0", "v1.0.1", "v1.0.2")
		contents["go.mod"] += "\nrequire example.test/" + name + " v1.0.0\n"
		contents[name+".go"] = "package app\n\nimport _ \"example.test/" + name + "\"\n"
	}
	w := &world{t: t, project: testkit.NewRepo(t, contents), server: githubtest.New(t)}
	proxy.Go(w.project.Dir, "mod", "tidy")
	w.hosted = testkit.OpenRepo(t, w.server.AddRepo("acme/app", w.project.Commit(nil).Commit(nil).Dir).Dir)
	w.spy = &spy{driver: testkit.Driver(t, &local.Options{CA: w.server.CA}), opened: map[string]int{}}
	w.opts.Ecosystems = []ecosystem.Driver{golang.New(&golang.Options{Proxy: proxy.URL})}
	w.logIn(token)
	return w
}

func (w *world) logIn(token string) {
	var err error
	w.opts.Forge, err = github.New(w.server.Client(githubapi.Token(token)), nil)
	testkit.Must(w.t, err)
}

// gitRequests returns each of git's requests so far as "METHOD URL AUTHORIZATION".
func gitRequests(server *githubtest.Server) (requests []string) {
	for _, call := range server.Calls() {
		if call.Route == "git" {
			requests = append(requests, call.Method+" "+call.URL+" "+call.Authorization)
		}
	}
	return requests
}

func rows(names ...string) (all []findings.Finding) {
	for _, name := range names {
		all = append(all, fixtest.Rows("go", "example.test/"+name, "< 1.0.1")...)
	}
	return all
}

func (w *world) fixer() *remediation.Fixer {
	fixer, err := remediation.New(w.spy, &w.opts)
	testkit.Must(w.t, err)
	return fixer
}

// fix runs a request whose results must have the given statuses, and returns the first.
func (w *world) fix(req remediation.Request, want ...remediation.Status) remediation.Result {
	w.t.Helper()
	results, err := w.fixer().Fix(w.t.Context(), req)
	testkit.Must(w.t, err)
	var got []remediation.Status
	for _, r := range results {
		got = append(got, r.Status)
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.t.Fatalf("got %+v, want %v", results, want)
	}
	return results[0]
}

// onBoth runs a test on a path and on a URL. origin is where the branches go.
func onBoth(t *testing.T, test func(w *world, req remediation.Request, origin *testkit.Repo)) {
	t.Run("path", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t)
		test(w, remediation.Request{Repo: w.project.Dir, Findings: rows("a")}, w.project)
	})
	t.Run("URL", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t)
		test(w, remediation.Request{Repo: w.server.URL + "/acme/app.git", Findings: rows("a")}, w.hosted)
	})
}

// push has a developer run git on a branch of origin, and force the result back.
func push(origin *testkit.Repo, branch string, args ...string) string {
	clone := origin.Clone(branch)
	clone.Git(args...)
	origin.Git("fetch", "-q", "--update-head-ok", clone.Dir, "+HEAD:refs/heads/"+branch)
	return origin.Git("rev-parse", branch)
}

// spy is a sandbox driver that counts, and lets a test watch each process.
type spy struct {
	driver sandbox.Driver
	// before, if set, is called ahead of each process.
	before func(ctx context.Context, name string, m sandbox.Machine, p *sandbox.Process)
	// closing, if set, is called ahead of each teardown.
	closing func(ctx context.Context, name string, m sandbox.Machine)

	mu            sync.Mutex
	opened        map[string]int
	working, most int
}

func (s *spy) Open(ctx context.Context, spec sandbox.Spec) (sandbox.Machine, error) {
	m, err := s.driver.Open(ctx, spec)
	s.count(spec.Name, 1)
	return &spied{m, s, spec.Name}, err
}

func (s *spy) count(name string, change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.opened[name] += max(change, 0); name == "work" {
		s.working += change
		s.most = max(s.most, s.working)
	}
}

type spied struct {
	sandbox.Machine
	spy  *spy
	name string
}

func (m *spied) Exec(ctx context.Context, p sandbox.Process) (sandbox.Exit, error) {
	if m.spy.before != nil {
		m.spy.before(ctx, m.name, m.Machine, &p)
	}
	return m.Machine.Exec(ctx, p)
}

func (m *spied) Close(ctx context.Context) error {
	if m.spy.count(m.name, -1); m.spy.closing != nil {
		m.spy.closing(ctx, m.name, m.Machine)
	}
	return m.Machine.Close(ctx)
}

func TestOneCommitOnThePinnedBase(t *testing.T) {
	onBoth(t, func(w *world, req remediation.Request, origin *testkit.Repo) {
		base := origin.Git("rev-parse", "trunk")
		moveOn := sync.OnceFunc(func() { push(origin, "trunk", "commit", "--allow-empty", "-m", "Meanwhile") })
		w.spy.before = func(_ context.Context, name string, _ sandbox.Machine, _ *sandbox.Process) {
			if name == "work" {
				moveOn()
			}
		}
		result := w.fix(req, remediation.Fixed)
		testkit.Equal(w.t, result, remediation.Result{
			Repo: req.Repo, Ecosystem: "go", Package: "example.test/a", Status: remediation.Fixed,
			Branch: branch, Commit: origin.Git("rev-parse", branch), BaseCommit: base,
			VersionsBefore: []string{"v1.0.0"}, VersionsAfter: []string{"v1.0.1"}, Strategy: ecosystem.Direct, Lockfiles: []string{"go.mod"},
			Changes: []ecosystem.Change{{File: "go.mod", Package: "example.test/a", From: "v1.0.0", To: "v1.0.1", Strategy: ecosystem.Direct}},
		})
		testkit.Equal(w.t, origin.Git("log", "-1", "--format=%P|%an <%ae>|%s", branch),
			base+"|cofferdam-remediation-bot <cofferdam-remediation@localhost>|Bump example.test/a from v1.0.0 to v1.0.1")
		origin.Git("fsck", "--strict")
	})
}

func TestDryRunPushesNothing(t *testing.T) {
	onBoth(t, func(w *world, req remediation.Request, origin *testkit.Repo) {
		objects := origin.Git("count-objects")
		req.DryRun = true
		testkit.Contains(w.t, w.fix(req, remediation.Fixed).Diff, "-require example.test/a v1.0.0\n+require example.test/a v1.0.1\n")
		testkit.Equal(w.t, origin.Branches(), nil)
		testkit.Equal(w.t, origin.Git("count-objects"), objects)
	})
}

func TestRerun(t *testing.T) {
	onBoth(t, func(w *world, req remediation.Request, origin *testkit.Repo) {
		first := w.fix(req, remediation.Fixed)
		testkit.Equal(w.t, w.fix(req, remediation.Skipped).Commit, first.Commit)
		testkit.Equal(w.t, w.spy.opened["work"], 1)

		// A new advisory with no patched version keeps the label, and the branch no longer answers it.
		req.Findings = append(req.Findings, fixtest.Rows("go", "example.test/a", "= 1.0.1")...)
		testkit.Equal(w.t, w.fix(req, remediation.Fixed).VersionsAfter, []string{"v1.0.2"})

		base := push(origin, "trunk", "commit", "--allow-empty", "-m", "Later")
		w.fix(req, remediation.Fixed)
		testkit.Equal(w.t, origin.Git("rev-parse", branch+"^"), base)
		testkit.Equal(w.t, origin.Branches(), []string{branch})
	})
}

func TestNobodyElsesCommitIsOverwritten(t *testing.T) {
	onBoth(t, func(w *world, req remediation.Request, origin *testkit.Repo) {
		// Under the developer's own name, so that only the seal can tell the commits apart.
		w.opts.AuthorName, w.opts.AuthorEmail = "Developer", "developer@example.test"
		ours := w.fix(req, remediation.Fixed).Commit
		push(origin, "trunk", "commit", "--allow-empty", "-m", "Later")
		for _, args := range [][]string{
			{"commit", "--allow-empty", "-C", "HEAD"},
			{"-c", "alias.amend=!git rm -q a.go && git commit --amend --no-edit", "amend"},
			{"-c", "user.email=other@example.test", "commit", "--amend", "--no-edit"},
		} {
			origin.Git("branch", "-f", branch, ours)
			theirs := push(origin, branch, args...)
			testkit.Contains(w.t, w.fix(req, remediation.Skipped).Detail, "someone else")
			testkit.Equal(w.t, origin.Git("rev-parse", branch), theirs)
		}
	})
}

func TestLeaseHoldsAgainstARace(t *testing.T) {
	onBoth(t, func(w *world, req remediation.Request, origin *testkit.Repo) {
		// At the base, so that a plain push would go through as a fast-forward.
		race := sync.OnceFunc(func() { origin.Git("branch", branch, "trunk") })
		w.spy.before = func(_ context.Context, name string, _ sandbox.Machine, _ *sandbox.Process) {
			if name == "work" {
				race()
			}
		}
		testkit.Contains(w.t, w.fix(req, remediation.Failed).Error, "push phase: ")
		testkit.Equal(w.t, origin.Git("rev-parse", branch), origin.Git("rev-parse", "trunk"))
	})
}

func TestBranchNamedLikeThePrefixIsAFailure(t *testing.T) {
	onBoth(t, func(w *world, req remediation.Request, origin *testkit.Repo) {
		origin.Git("branch", "cofferdam")
		testkit.Contains(w.t, w.fix(req, remediation.Failed).Error, "push phase: ", "'refs/heads/cofferdam' exists")
		w.opts.BranchPrefix = "deps/"
		testkit.Equal(w.t, w.fix(req, remediation.Fixed).Branch, "deps/go-example-test-a-1.0.1")
	})
}

func TestDefaultBranchOfTheFindings(t *testing.T) {
	onBoth(t, func(w *world, req remediation.Request, origin *testkit.Repo) {
		req.Findings[0].DefaultBranch = "release/1"
		testkit.Contains(w.t, w.fix(req, remediation.Failed).Error, "fetch phase: ", "refs/heads/release/1")
		origin.Git("branch", "release/1", "trunk^")
		testkit.Equal(w.t, w.fix(req, remediation.Fixed).BaseCommit, origin.Git("rev-parse", "trunk^"))
	})
}

func TestWorkTreeAndCheckedOutBranchAreNeverTouched(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	req := remediation.Request{Repo: w.project.Dir, Findings: rows("a")}
	testkit.Write(t, w.project.Dir, files{"go.mod": "half edited", "notes": "untracked"})
	status := w.project.Git("status", "--porcelain", "--branch")
	ours := w.fix(req, remediation.Fixed).Commit
	testkit.Equal(t, w.project.Git("status", "--porcelain", "--branch"), status)

	review := t.TempDir() + "/review"
	w.project.Git("worktree", "add", "-q", review, branch)
	testkit.Contains(t, w.fix(remediation.Request{Repo: review, Findings: rows("b")}, remediation.Failed).Error, "is itself a fix")
	w.project.Git("commit", "--allow-empty", "-m", "Later")
	testkit.Contains(t, w.fix(req, remediation.Failed).Error, "is checked out")
	testkit.Equal(t, w.project.Git("rev-parse", branch), ours)
}

func TestRootLeavesARepositoryItsOwners(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can write into another user's repository")
	}
	t.Parallel()
	w := newWorld(t)
	testkit.Run(t, w.project.Dir, nil, "sh", "-ec", "chmod 755 .. .; chown -R 4321:4321 .")
	w.fix(remediation.Request{Repo: w.project.Dir, Findings: rows("a")}, remediation.Fixed)
	testkit.Equal(t, testkit.Run(t, w.project.Dir, nil, "find", ".", "-not", "-user", "4321"), "")
}

func TestGroupsShareOneFetchAndFailAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.opts.Parallel = 2
	all := append(rows("c", "a", "b", "a"), fixtest.Rows("pip", "leaf", "< 2")...)
	for i := range all {
		all[i].Repo = "acme/app"
	}
	all = append(all, findings.Finding{Repo: "acme/gone", Ecosystem: "go", Package: "example.test/a", PatchedVersion: "1.0.1"})
	// The first two hold each other up, which shows that they run side by side.
	meeting := make(chan struct{})
	var met sync.Map
	var arrivals atomic.Int32
	w.spy.before = func(ctx context.Context, name string, m sandbox.Machine, p *sandbox.Process) {
		if _, again := met.LoadOrStore(m, true); name == "work" && !again && arrivals.Add(1) <= 2 {
			select {
			case meeting <- struct{}{}:
			case <-meeting:
			case <-ctx.Done():
			}
		}
		if slices.Contains(p.Args, "go") {
			p.Args = append([]string{"sh", "-ec", `"$@"; ! grep -q 'example.test/b v1.0.1' go.mod`, "sh"}, p.Args...)
		}
	}
	w.fix(remediation.Request{Findings: all}, remediation.Fixed, remediation.Failed, remediation.Fixed, remediation.Failed, remediation.Failed)
	testkit.Equal(t, []int{w.spy.opened["trusted"], w.spy.most}, []int{1, 2})
	testkit.Equal(t, strings.Count(strings.Join(gitRequests(w.server), "\n"), "app.git/info/refs?service=git-upload-pack"), 1)
}

func TestOnlyASandboxThatRanNoCodeServesAnotherFix(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*world, *remediation.Request)
		opened  int
	}{
		"one after another": {func(*world, *remediation.Request) {}, 1},
		"bundled":           {func(_ *world, req *remediation.Request) { req.Bundle = true }, 1},
		"with a check":      {func(w *world, _ *remediation.Request) { w.opts.CheckCommand = "true" }, 6},
		"a driver that runs code": {func(w *world, _ *remediation.Request) {
			w.opts.Ecosystems = []ecosystem.Driver{runsCode{w.opts.Ecosystems[0]}}
		}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, req := newWorld(t), remediation.Request{Repo: "acme/app", Findings: rows("a", "b", "c"), DryRun: true}
			w.opts.Parallel = 1
			c.prepare(w, &req)
			fixer, err := remediation.New(w.spy, &w.opts)
			testkit.Must(t, err)
			results, err := fixer.Fix(t.Context(), req)
			testkit.Must(t, err)
			testkit.Equal(t, []any{remediation.Tally(results), w.spy.opened["work"], w.spy.most, w.spy.working}, []any{"3 fixed.", c.opened, 1, 0})
			if !req.Bundle {
				testkit.Equal(t, strings.Count(results[2].Diff, " v1.0.1 h1:"), 1)
			}
		})
	}
}

func TestALargeCheckoutHasOnlyWhatThePlanNeeds(t *testing.T) {
	for name, c := range map[string]struct {
		extra testkit.Files
		seen  int
	}{
		"plain":            {testkit.Files{".gitignore": "out\n"}, 0},
		"linked Go source": {testkit.Files{"linked/link.go": "-> ../source", "source": "package linked\n"}, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := testkit.NewGoProxy(t)
			proxy.Publish("example.test/a", nil, "v1.0.0", "v1.0.1")
			for i := range 1000 {
				c.extra[fmt.Sprintf("assets/%d", i)] = ""
			}
			repo := proxy.App("example.test/a", "v1.0.0").Commit(c.extra)
			driver := &counting{Driver: golang.New(&golang.Options{Proxy: proxy.URL})}
			result := fixtest.Fix(t, driver, repo, fixtest.Rows("go", "example.test/a", "< 1.0.1"), remediation.Fixed)
			testkit.Equal(t, strings.Count(driver.listing.String(), "assets/"), c.seen)
			testkit.Equal(t, strings.Fields(repo.Git("diff", "--name-only", "HEAD", result.Branch)), []string{"go.mod", "go.sum"})
		})
	}
}

func TestABundleStacksOnANarrowCheckout(t *testing.T) {
	t.Parallel()
	w, assets := newWorld(t), testkit.Files{}
	for i := range 1000 {
		assets[fmt.Sprintf("assets/%d", i)] = ""
	}
	w.project.Commit(assets)
	result := w.fix(remediation.Request{Repo: w.project.Dir, Findings: rows("a", "b"), Bundle: true}, remediation.Fixed, remediation.Fixed)
	testkit.Equal(t, w.project.Changed(result.Branch), []string{"go.mod", "go.sum"})
}

// counting lists the files of its workspace.
type counting struct {
	ecosystem.Driver
	listing strings.Builder
}

func (d *counting) Plan(ctx context.Context, files tree.Tree, v ecosystem.Vulnerability) (ecosystem.Plan, error) {
	plan, err := d.Driver.Plan(ctx, files, v)
	apply := plan.Apply
	plan.Apply = func(ctx context.Context, w ecosystem.Workspace) (tree.Patch, error) {
		if err := w.Run(ctx, sandbox.Command{Args: []string{"find", "."}, Data: &d.listing}); err != nil {
			return nil, err
		}
		return apply(ctx, w)
	}
	return plan, err
}

type runsCode struct{ ecosystem.Driver }

func (d runsCode) Plan(ctx context.Context, files tree.Tree, v ecosystem.Vulnerability) (ecosystem.Plan, error) {
	plan, err := d.Driver.Plan(ctx, files, v)
	plan.RunsNoCode = false
	return plan, err
}

func TestTimeoutAndCancelNameTheStep(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	req := remediation.Request{Repo: "acme/app", Findings: rows("a")}
	ctx, cancel := context.WithCancel(t.Context())
	w.spy.before = func(_ context.Context, _ string, _ sandbox.Machine, p *sandbox.Process) {
		if slices.Contains(p.Args, "go") {
			p.Args = []string{"sleep", "600"}
			time.AfterFunc(50*time.Millisecond, cancel)
		}
	}
	results, err := w.fixer().Fix(ctx, req)
	testkit.Must(t, err)
	testkit.Equal(t, results[0].Error, "upgrade phase: context canceled")

	w.opts.Timeout = 3 * time.Second
	testkit.Contains(t, w.fix(req, remediation.Failed).Error, " phase: timed out at the run's limit of 3s")
}

func TestStepsRunApart(t *testing.T) {
	onBoth(t, func(w *world, req remediation.Request, origin *testkit.Repo) {
		t, ctx := w.t, w.t.Context()
		fetch := func(opts *remediation.FetchOptions) *remediation.Source {
			source, err := w.fixer().Fetch(ctx, req.Repo, opts)
			testkit.Must(t, err)
			t.Cleanup(func() { testkit.Must(t, source.Close(ctx)) })
			return source
		}
		groups, _ := findings.Groups(req.Findings)
		made, err := fetch(nil).Propose(ctx, groups[0])
		testkit.Must(t, err)
		stored, err := json.Marshal(made)
		var proposal remediation.Proposal
		testkit.Must(t, err, json.Unmarshal(stored, &proposal))

		push(origin, "trunk", "commit", "--allow-empty", "-m", "Later")
		moved := fetch(nil)
		_, err = moved.Verify(ctx, &proposal)
		testkit.ErrorSays(t, err, "verify phase: the proposal was made on commit")
		_, err = moved.Publish(ctx, &remediation.Proof{})
		testkit.ErrorSays(t, err, "not made by this source")

		pinned := fetch(&remediation.FetchOptions{BaseCommit: proposal.BaseCommit})
		proof, err := pinned.Verify(ctx, &proposal)
		testkit.Must(t, err)
		clear(proposal.Patch["go.mod"].Data)
		result, err := pinned.Publish(ctx, proof)
		testkit.Must(t, err)
		testkit.Contains(t, origin.Show(result.Branch, "go.mod"), "example.test/a v1.0.1")
	})
}

func TestRefusalsOfTheServerAreFailures(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	req := remediation.Request{Repo: w.server.URL + "/acme/app.git", Findings: rows("a")}
	w.server.SetFaults(func(call githubtest.Call) *githubtest.Fault {
		if strings.Contains(call.URL, "receive-pack") {
			return &githubtest.Fault{Status: http.StatusForbidden, Message: "no write access for " + token}
		}
		return nil
	})
	testkit.Contains(t, w.fix(req, remediation.Failed).Error, "push phase: ", "no write access for [redacted]")
	w.logIn("made-up-and-wrong")
	testkit.Contains(t, w.fix(req, remediation.Failed).Error, "fetch phase: ", "refused the token")
}

func TestFindingAboutAFileThatIsNotThere(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	req := remediation.Request{Repo: w.project.Dir, Findings: rows("absent")}
	w.fix(req, remediation.NotAffected)
	req.Findings[0].ManifestPath = "tools/go.mod"
	testkit.Contains(t, w.fix(req, remediation.Failed).Error, "the findings name tools/go.mod")
}
