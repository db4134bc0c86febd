package github_test

import (
	"cmp"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/golang"
	"github.com/cofferdam/cofferdam/remediation/internal/fixtest"
	"github.com/cofferdam/cofferdam/sandbox"
)

func TestAlertsToAnOpenPullRequestAndAGreenWatch(t *testing.T) {
	for _, mode := range []string{"direct", "fork", "app", "app and fork"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			const lib = "example.test/lib"
			proxy := testkit.NewGoProxy(t)
			proxy.Publish(lib, nil, "v1.0.0", "v1.0.1", "v1.0.2", "v1.1.0")
			w := newWorldOf(t, strings.HasSuffix(mode, "fork"), proxy.App(lib, "v1.0.0"))
			w.opts.Ecosystems = []ecosystem.Driver{golang.New(&golang.Options{Proxy: proxy.URL})}
			want := githubtest.Pull{
				Number: 1, Author: githubtest.Login, Title: "Bump example.test/lib from v1.0.0 to v1.0.2", Base: "trunk",
				HeadRepo: "acme/app", Head: "cofferdam/dependency-update/go-example-test-lib-1.0.1",
			}
			if strings.HasPrefix(mode, "app") {
				w.credentials, _ = githubapi.App(w.AddApp("fixer", "acme", "forks"))
				w.forge.ForkOrg, want.Author = "forks", "fixer[bot]"
			}
			if w.forge.Fork {
				want.HeadRepo = cmp.Or(w.forge.ForkOrg, githubtest.Login) + "/app"
			}
			w.PageSize = 1
			w.repo.SetAlerts(
				githubtest.Alert{Ecosystem: "go", Package: lib, Range: "< 3.0.0", Patched: "3.0.0", Withdrawn: true},
				githubtest.Alert{Ecosystem: "go", Package: lib, Range: "< 2.0.0", Patched: "2.0.0", State: "dismissed"},
				githubtest.Alert{Ecosystem: "go", Package: lib, Manifest: "go.mod", Range: "< 1.0.1", Patched: "1.0.1", OtherRanges: map[string]string{"= 1.0.1": "1.0.2"}, CVEID: "CVE-2024-0001"},
			)
			green := w.Clock.Now().Add(5 * time.Minute)
			w.repo.SetChecks(func(string) githubtest.Checks {
				return githubtest.Checks{Runs: []githubtest.CheckRun{{Name: "test", State: map[bool]string{false: "in_progress", true: "success"}[w.Clock.Now().After(green)]}}}
			})

			fixer, _ := w.fixer()
			alerts, err := fixer.Alerts(t.Context(), "acme/app")
			testkit.Must(t, err)
			result := w.run(remediation.Request{Repo: "acme/app", Findings: alerts, Watch: true}, fixed)[0]
			testkit.Equal(t, []string{result.PRURL, result.CIStatus, result.Error}, []string{w.URL + "/acme/app/pull/1", "passed", ""})
			got := w.repo.Pulls()[0]
			testkit.Equal(t, got.Body, `**Bumps**

- example.test/lib from v1.0.0 to v1.0.2, in go.mod

**Checked after the change**

- go.mod

Close this pull request to decline this version. If you push to its branch, the branch is yours and will be left alone.

<!-- cofferdam {"format":1,"key":"f5495786e2","version":"1.0.1","holds":["v1.0.2"],"moved":["v1.0.0"]} -->
`)
			want.Body = got.Body
			want.Commit = result.Commit
			testkit.Equal(t, got, want)
			testkit.Contains(t, w.git.Show("refs/pull/1/head", "go.mod"), "v1.0.2")
		})
	}
}

func TestOpenPullRequestIsSkippedWithoutASandbox(t *testing.T) {
	inBothModes(t, func(t *testing.T, w *world) {
		first := w.fix("1.0.2", fixed)
		writes := w.writes()
		testkit.Equal(t, w.withoutSandboxes("1.0.2", skipped).PRURL, first.PRURL)
		w.withoutSandboxes("1.0.1", skipped)
		w.repo.EditPull(1, func(p *githubtest.Pull) { p.Body = "Edited by a person." })
		w.withoutSandboxes("1.0.2", skipped)
		testkit.Equal(t, w.writes(), writes)
	})
}

func TestSlowClosedPullRequestStaysDeclinedUntilAHigherVersion(t *testing.T) {
	inBothModes(t, func(t *testing.T, w *world) {
		w.fix("1.0.2", fixed)
		w.repo.EditPull(1, func(p *githubtest.Pull) { p.Closed = true })
		w.pushPlace().Git("branch", "-D", stem+"1.0.2")
		w.withoutSandboxes("1.0.2", declined)
		w.withoutSandboxes("1.0.1", declined)

		// Also when it is far down the list of closed ones.
		w.PageSize = 2
		for range 3 {
			w.repo.AddPull(githubtest.Pull{Author: "someone", Head: stem + "other", Closed: true})
		}
		w.withoutSandboxes("1.0.2", declined)
		testkit.Equal(t, w.fix("1.0.3", fixed).PRNumber, 5)
	})
}

func TestGuardGoesByVersionsAndNotByLabels(t *testing.T) {
	t.Parallel()
	const lib = "example.test/lib"
	proxy := testkit.NewGoProxy(t)
	proxy.Publish(lib, nil, "v1.0.0", "v1.0.1", "v1.0.2", "v1.0.3", "v1.0.4")
	w := newWorldOf(t, false, proxy.App(lib, "v1.0.0"))
	w.opts.Ecosystems = []ecosystem.Driver{golang.New(&golang.Options{Proxy: proxy.URL})}
	ask := func(want remediation.Status, ranges ...string) int {
		t.Helper()
		return w.run(remediation.Request{Repo: "acme/app", Findings: fixtest.Rows("go", lib, ranges...)}, want)[0].PRNumber
	}
	ask(fixed, "< 1.0.1")
	// The label stays, and the pull request no longer goes far enough.
	testkit.Equal(t, ask(fixed, "< 1.0.1", "<= 1.0.2"), 1)
	testkit.Contains(t, w.repo.Pulls()[0].Title, "to v1.0.3")
	// No label, and then a higher one, ask for nothing more.
	ask(skipped, "<= 1.0.0")
	ask(skipped, "< 1.0.3")
	w.repo.EditPull(1, func(p *githubtest.Pull) { p.Closed = true })
	ask(declined, "< 1.0.3")
	testkit.Equal(t, ask(fixed, "< 1.0.1", "<= 1.0.3"), 2)
}

func TestPullRequestForAnotherCopyIsNotSuperseded(t *testing.T) {
	t.Parallel()
	w := newWorldOf(t, false, testkit.NewRepo(t, nil).Commit(files{"deps.txt": "leaf 1.0.0\n", "b/deps.txt": "leaf 2.0.0\n"}))
	w.fix("1.0.1", fixed)
	w.run(remediation.Request{Repo: "acme/app", Findings: fixtest.Rows("npm", "leaf", ">= 2.0.0, < 2.0.1")}, fixed)
	testkit.Equal(t, w.states(), []string{"1.0.1 open", "2.0.1 open"})
}

func TestChangeOfAccountMakesNoSecondPullRequest(t *testing.T) {
	w := newWorld(t, false)
	w.fix("1.0.1", fixed)
	w.credentials, _ = githubapi.App(w.AddApp("fixer", "acme"))
	testkit.Equal(t, w.withoutSandboxes("1.0.1", skipped).PRNumber, 1)
}

func TestMergedPullRequestIsNoRefusal(t *testing.T) {
	w := newWorld(t, false)
	w.fix("1.0.1", fixed)
	w.repo.EditPull(1, func(p *githubtest.Pull) { p.Merged = true })
	develop(w.git, "trunk", files{"deps.txt": "leaf 1.0.1\n"})
	w.fix("1.0.1", remediation.NotAffected)
	develop(w.git, "trunk", files{"deps.txt": "leaf 1.0.0\n"})
	testkit.Equal(t, w.fix("1.0.1", fixed).PRNumber, 2)
}

func TestSlowOlderPullRequestIsSuperseded(t *testing.T) {
	inBothModes(t, func(t *testing.T, w *world) {
		w.opts.MaxOpen = 1
		w.fix("1.0.1", fixed)
		w.fix("1.0.2", fixed)
		testkit.Equal(t, w.states(), []string{"1.0.1 closed", "1.0.2 open"})
		testkit.Equal(t, w.repo.Pulls()[0].Comments, []string{"Superseded by #2."})

		w.repo.EditPull(1, func(p *githubtest.Pull) { p.Closed = false })
		w.withoutSandboxes("1.0.2", skipped)
		testkit.Equal(t, w.states(), []string{"1.0.1 open", "1.0.2 open"})
		w.repo.EditPull(1, func(p *githubtest.Pull) { p.Closed = true })

		// One that a person has pushed to stays open.
		w.opts.MaxOpen = 2
		develop(w.pushPlace(), stem+"1.0.2", files{"mine": "work"})
		w.fix("1.0.3", fixed)
		testkit.Equal(t, w.states(), []string{"1.0.1 closed", "1.0.2 open", "1.0.3 open"})

		// Our own closing was no refusal.
		for _, number := range []int{2, 3} {
			w.repo.EditPull(number, func(p *githubtest.Pull) { p.Merged = true })
		}
		w.fix("1.0.1", fixed)
	})
}

func TestSlowConflictingPullRequestIsMadeAgain(t *testing.T) {
	inBothModes(t, func(t *testing.T, w *world) {
		w.SlowMerges = true
		w.fix("1.0.2", fixed)
		develop(w.git, "trunk", files{"unrelated": "work"})
		w.withoutSandboxes("1.0.2", skipped)

		base := develop(w.git, "trunk", files{"deps.txt": "leaf 1.0.1\n"})
		testkit.Equal(t, w.fix("1.0.2", fixed).PRNumber, 1)
		testkit.Equal(t, w.pushPlace().Git("rev-parse", stem+"1.0.2^", "trunk"), base+"\n"+base)
		testkit.Equal(t, w.repo.Pulls()[0].Title, "Bump leaf from 1.0.1 to 1.0.2")

		theirs := develop(w.pushPlace(), stem+"1.0.2", files{"mine": "work"})
		develop(w.git, "trunk", files{"deps.txt": "leaf 1.0.0\n"})
		testkit.Contains(t, w.withoutSandboxes("1.0.2", skipped).Detail, "has conflicts")
		testkit.Equal(t, w.pushPlace().Git("rev-parse", stem+"1.0.2"), theirs)
	})
}

func TestSomeoneElsesPullRequestIsNotOurs(t *testing.T) {
	w := newWorld(t, false)
	w.fix("1.0.1", fixed)
	marker := w.repo.Pulls()[0].Body
	w.repo.EditPull(1, func(p *githubtest.Pull) { p.Merged = true })
	w.git.Git("branch", stem+"1.0.2", "trunk")
	w.AddRepo("someone/app", w.repo.Dir)
	// A copy of our marker and our branch's name, open and closed, from a fork and from the repository.
	for _, p := range []githubtest.Pull{{HeadRepo: "someone/app"}, {HeadRepo: "someone/app", Closed: true}, {}} {
		p.Author, p.Head, p.Body = "someone", stem+"1.0.2", strings.ReplaceAll(marker, "1.0.1", "9.0.0")
		w.repo.AddPull(p)
	}
	result := w.fix("1.0.2", fixed)
	testkit.Equal(t, result.PRNumber, 5)
	testkit.Contains(t, result.Branch, stem+"1.0.2-")
	testkit.Equal(t, w.git.Git("rev-parse", stem+"1.0.2"), w.git.Git("rev-parse", "trunk"))
	testkit.Equal(t, w.withoutSandboxes("1.0.2", skipped).PRNumber, 5)
}

func TestCapTakesTheMostSevereFirst(t *testing.T) {
	w := newWorld(t, false)
	w.opts.MaxOpen = 2
	var rows []findings.Finding
	for pkg, severity := range map[string]string{"absent": "critical", "bark": "low", "leaf": "medium", "root": "high"} {
		rows = append(rows, findings.Finding{Ecosystem: "npm", Package: pkg, PatchedVersion: "1.0.1", Severity: severity})
	}
	req := remediation.Request{Repo: "acme/app", Findings: rows}
	testkit.Contains(t, w.run(req, remediation.NotAffected, skipped, fixed, fixed)[1].Detail, "cap of 2")
	before := w.sandboxes.Load()
	w.run(req, skipped, skipped, skipped, skipped)
	testkit.Equal(t, w.sandboxes.Load(), before)
	w.repo.EditPull(1, func(p *githubtest.Pull) { p.Closed = true })
	testkit.Equal(t, w.run(req)[1].Status, fixed)
}

func TestSlowLabelsDraftAdvisoriesAndAnotherBase(t *testing.T) {
	inBothModes(t, func(t *testing.T, w *world) {
		w.fix("1.0.1", fixed)
		w.git.Git("branch", "release/1", "trunk")
		base := develop(w.git, "release/1", files{"only": "here"})
		w.forge.Labels, w.forge.Draft, w.opts.NameAdvisories = []string{"deps"}, true, true
		req := remediation.Request{Repo: "acme/app", Findings: leaf("1.0.1"), Base: "release/1"}
		req.Findings[0].CVEID = "CVE-2024-0001"

		result := w.run(req, fixed)[0]
		p := w.repo.Pulls()[1]
		testkit.Equal(t, []any{p.Base, p.Draft, result.BaseCommit}, []any{"release/1", true, base})
		testkit.Contains(t, p.Body, "- CVE-2024-0001")
		if w.forge.Fork {
			testkit.Contains(t, result.Error, "pull_request phase: adding the labels")
		} else {
			testkit.Equal(t, p.Labels, []string{"deps"})
		}
		testkit.Equal(t, w.run(req, skipped)[0].PRNumber, 2)
		testkit.Equal(t, w.withoutSandboxes("1.0.1", skipped).PRNumber, 1)
	})
}

func TestSignedCommits(t *testing.T) {
	testkit.Need(t, "ssh-keygen")
	w, dir := newWorld(t, false), t.TempDir()
	testkit.Run(t, dir, nil, "sh", "-ec", `ssh-keygen -q -t ed25519 -N '' -f key; echo "cofferdam-remediation@localhost $(cat key.pub)" >signers`)
	key, err := os.ReadFile(dir + "/key")
	testkit.Must(t, err)
	w.opts.SigningKey = sandbox.NewSecret(strings.ReplaceAll(string(key), "\n", "\r\n"))
	w.git.Git("-c", "gpg.ssh.allowedSignersFile="+dir+"/signers", "verify-commit", w.fix("1.0.1", fixed).Commit)
	w.fix("1.0.2", fixed)
	testkit.Equal(t, w.states(), []string{"1.0.1 closed", "1.0.2 open"})
}

func TestNothingThatWePostIsLive(t *testing.T) {
	t.Parallel()
	const hostile = "thanks @alice, &#64;bob. does not fix #12. Closed: acme/app#7. [skip ci] <!-- x --> `id`"
	w := newWorldOf(t, false, testkit.NewRepo(t, nil).Commit(files{hostile + "/deps.txt": "@acme/ui 1.0.0\n"}))
	w.opts.NameAdvisories = true
	rows := fixtest.Rows("npm", "@acme/ui", "< 1.0.1")
	rows[0].CVEID, rows[0].ManifestPath = hostile, hostile
	result := w.run(remediation.Request{Repo: "acme/app", Findings: rows}, fixed)[0]

	p := w.repo.Pulls()[0]
	body, _, _ := strings.Cut(p.Body, "<!-- cofferdam ")
	posted := p.Title + "\n" + body + w.git.Git("log", "-1", "--format=%B", result.Commit)
	if live := regexp.MustCompile(`@\w|#\d|&#|\[skip ci]|<!--|`+"`").FindAllString(posted, -1); live != nil {
		t.Errorf("%q are live in\n%s", live, posted)
	}
	testkit.Equal(t, strings.ReplaceAll(p.Title, "\u200b", ""), "Bump @acme/ui from 1.0.0 to 1.0.1")
}

func TestDryRunChangesNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, w *world) {
		testkit.Contains(t, w.run(remediation.Request{Repo: "acme/app", Findings: leaf("1.0.1"), DryRun: true, Watch: true}, fixed)[0].Diff, "+leaf 1.0.1")
		testkit.Equal(t, w.writes(), 0)
	})
}

func TestForks(t *testing.T) {
	w := newWorld(t, true)
	w.ForkDelay = time.Hour
	w.AddRepo(githubtest.Login+"/app", w.repo.Dir)
	testkit.Contains(t, w.fix("1.0.1", failed).Error, "fork phase: fixer-bot/app-1 was not ready within the limit of 5m0s")
	testkit.Must(t, w.Clock.Sleep(t.Context(), time.Hour))
	w.fix("1.0.1", fixed)
	testkit.Equal(t, w.repo.Pulls()[0].HeadRepo, "fixer-bot/app-1")

	w.forge.ForkOrg = "acme"
	testkit.Contains(t, w.withoutSandboxes("1.0.2", failed).Error, "guard phase: acme/app cannot be forked by its own owner")
	w.forge.Fork = false
	w.withoutSandboxes("1.0.1", skipped)
	testkit.Contains(t, w.fix("1.0.2", failed).Error, "push phase: ", "denied")
}

func TestOrganisation(t *testing.T) {
	w := newWorld(t, false)
	w.PageSize, w.opts.AllowRepos = 1, []string{"ACME/a*", "acme/old"}
	alert := githubtest.Alert{Ecosystem: "npm", Package: "leaf", Manifest: "deps.txt", Range: "< 1.0.1", Patched: "1.0.1"}
	for _, name := range []string{"acme/old", "acme/web", "other/app"} {
		w.AddRepo(name, w.repo.Dir).SetAlerts(alert)
	}
	w.Repo("acme/old").Archive()
	w.repo.SetAlerts(alert, githubtest.Alert{Ecosystem: "npm", Package: "bark", Range: "< 1.0.1"}, githubtest.Alert{Ecosystem: "npm", Package: "bark", Range: "soon"})

	fixer, hub := w.fixer()
	alerts, err := hub.Alerts(t.Context(), "acme")
	testkit.ErrorSays(t, err, `alert 3 of acme/app: vulnerable_version_range "soon"`)
	results := w.run(remediation.Request{Findings: alerts}, fixed, failed, skipped)
	testkit.Contains(t, results[1].Error+results[2].Detail, "acme/old is archived", "not on the allow-list")
	_, err = fixer.Fix(t.Context(), remediation.Request{Repo: w.URL + "/acme/a/../web.git", Findings: leaf("1.0.1")})
	testkit.ErrorSays(t, err, "acme/web is not on the allow-list")
}

func TestSlowSmoke(t *testing.T) {
	inBothModes(t, func(t *testing.T, w *world) {
		fixer, _ := w.fixer()
		testkit.Must(t, fixer.Smoke(t.Context(), "acme/app"))
		pushes := slices.DeleteFunc(w.Calls(), func(call githubtest.Call) bool {
			return call.Method != http.MethodPost || !strings.HasSuffix(call.URL, "receive-pack")
		})
		testkit.Equal(t, []int{len(pushes), len(w.pushPlace().Branches()), len(w.repo.Pulls()), int(w.sandboxes.Load())}, []int{2, 0, 0, 2})

		lost := false
		w.SetFaults(func(call githubtest.Call) *githubtest.Fault {
			first := !lost && call.Method == http.MethodPost && strings.HasSuffix(call.URL, "receive-pack")
			lost = lost || first
			return &githubtest.Fault{Drop: first}
		})
		testkit.ErrorSays(t, fixer.Smoke(t.Context(), "acme/app"), "push phase: ")
		testkit.Equal(t, w.pushPlace().Branches(), nil)

		w.forge.Fork = false
		w.repo.SetReadOnly()
		fixer, _ = w.fixer()
		testkit.ErrorSays(t, fixer.Smoke(t.Context(), "acme/app"), "push phase: ", "denied")
	})
}
