package githubchecks_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/openapi"
)

type (
	checks    = githubtest.Checks
	runs      = []githubtest.CheckRun
	statuses  = []githubtest.Status
	workflows = []githubtest.WorkflowRun
)

// world is a GitHub with one pull request.
type world struct {
	*githubtest.Server
	repo    *githubtest.Repo
	pr      githubchecks.PullRequest
	checker *githubchecks.Checker
	start   time.Time
}

func newWorld(t testing.TB, server *githubtest.Server) *world {
	project := testkit.NewRepo(t, nil).Commit(nil)
	project.Git("branch", "fix", project.Git("commit-tree", "-p", "HEAD", "-m", "Fix", "HEAD^{tree}"))
	w := &world{Server: server, repo: server.AddRepo("acme/app", project.Dir), checker: githubchecks.New(server.Client(nil), nil), start: server.Clock.Now()}
	w.pr = githubchecks.PullRequest{Repo: "acme/app", Number: w.repo.AddPull(githubtest.Pull{Author: githubtest.Login, Head: "fix"}), Commit: project.Git("rev-parse", "fix")}
	return w
}

func (w *world) report(c checks) { w.repo.SetChecks(func(string) checks { return c }) }

func (w *world) elapsed() time.Duration { return w.Clock.Now().Sub(w.start) }

func inStates(states ...string) (all runs) {
	for i, state := range states {
		all = append(all, githubtest.CheckRun{Name: fmt.Sprint("check ", i), State: state})
	}
	return all
}

func TestVerdict(t *testing.T) {
	w := newWorld(t, openapi.NewServer(t))
	w.PageSize = 2
	longAgo := w.start.Add(-time.Hour)
	rerun := runs{{ID: 20, Name: "test", Suite: 1, State: "success"}, {ID: 10, Name: "test", Suite: 1, State: "failure"}}
	a, b := githubtest.WorkflowRun{ID: 1, Name: "A", State: "success"}, githubtest.WorkflowRun{ID: 2, Name: "B", State: "failure"}
	for name, c := range map[string]struct {
		checks
		want githubchecks.State
	}{
		"an old failure does not outlive its re-run": {checks{Runs: rerun, Workflows: workflows{a}}, "success"},
		"nor does a whole run's": {checks{
			Runs:      runs{{Name: "test", Suite: 2, State: "failure"}, {Name: "test", Suite: 3, State: "success"}},
			Workflows: workflows{b, {ID: 3, Name: "B", State: "success"}},
		}, "success"},
		"a pass does not hide another workflow's failure": {checks{Runs: append(runs{{ID: 15, Name: "test", Suite: 2, State: "failure"}}, rerun...), Workflows: workflows{a, b}}, "failure"},
		"nor another suite's":                             {checks{Runs: append(runs{{ID: 15, Name: "test", Suite: 2, State: "failure"}}, rerun...)}, "failure"},
		"nor another app's":                               {checks{Runs: append(runs{{ID: 15, Name: "test", App: "other", Suite: 1, State: "failure"}}, rerun...)}, "failure"},
		"nor that of a job of the same name":              {checks{Runs: rerun, Workflows: workflows{{ID: 1, Name: "A", State: "failure"}}}, "failure"},
		"a cancelled re-run does not undo a failure":      {checks{Runs: runs{{Name: "a", State: "failure"}, {Name: "a", State: "cancelled"}, {Name: "b", State: "success"}}}, "failure"},

		"nor does a skipped one":               {checks{Runs: runs{{Name: "a", State: "failure"}, {Name: "a", State: "skipped"}, {Name: "b", State: "success"}}}, "failure"},
		"nor does it hide one that is running": {checks{Runs: runs{{Name: "a", State: "in_progress"}, {Name: "a", State: "skipped"}, {Name: "b", State: "success"}}}, "pending"},

		"neutral and skipped do not fail":   {checks{Runs: inStates("success", "neutral", "skipped")}, "success"},
		"all skipped tests nothing":         {checks{Runs: inStates("skipped", "skipped"), Workflows: workflows{a}}, "no_checks"},
		"all ignored tests nothing":         {checks{Runs: inStates("cancelled", "neutral")}, "no_checks"},
		"waiting is pending":                {checks{Runs: inStates("success", "waiting")}, "pending"},
		"pending comes before failure":      {checks{Runs: inStates("failure", "in_progress")}, "pending"},
		"no conclusion is not success":      {checks{Runs: inStates("success", "")}, "pending"},
		"a failure on the last page":        {checks{Runs: inStates("success", "success", "success", "success", "timed_out")}, "failure"},
		"queued since a recent commit":      {checks{Runs: inStates("success", "queued")}, "pending"},
		"stuck in the queue":                {checks{Runs: runs{{Name: "a", State: "success"}, {Name: "b", Suite: 1, State: "queued", Started: longAgo}}, Workflows: workflows{{ID: 1, Name: "A", State: "in_progress"}}}, "success"},
		"running for long is not stuck":     {checks{Runs: runs{{Name: "a", State: "in_progress", Started: longAgo}}}, "pending"},
		"a workflow with jobs to come":      {checks{Runs: rerun, Workflows: workflows{{ID: 1, Name: "A", State: "in_progress"}}}, "pending"},
		"a workflow that failed to start":   {checks{Runs: inStates("success"), Workflows: workflows{{ID: 1, Name: "A", State: "startup_failure"}}}, "failure"},
		"a fork's workflows await approval": {checks{Runs: inStates("success"), Workflows: workflows{{ID: 1, Name: "A", State: "action_required"}}}, "needs_approval"},

		"an empty combined status is not pending": {checks{Runs: inStates("success", "success")}, "success"},
		"nothing at all":    {checks{}, "no_checks"},
		"a status in error": {checks{Statuses: statuses{{Context: "a", State: "success"}, {Context: "b", State: "success"}, {Context: "c", State: "error"}}}, "failure"},
		"a pending status":  {checks{Statuses: statuses{{Context: "a", State: "success"}, {Context: "b", State: "pending"}}}, "pending"},
		"a stuck status":    {checks{Statuses: statuses{{Context: "a", State: "success"}, {Context: "b", State: "pending", Updated: longAgo}}}, "success"},
	} {
		w.report(c.checks)
		if verdict, err := w.checker.Poll(t.Context(), w.pr); err != nil || verdict.State != c.want {
			t.Errorf("%s: got %+v, %v; want %s", name, verdict, err, c.want)
		}
	}
}

// GitHub sends these conclusions, though its description does not list them for check runs.
func TestUndescribedConclusions(t *testing.T) {
	w := newWorld(t, githubtest.New(t))
	for conclusion, want := range map[string]githubchecks.State{"stale": "success", "startup_failure": "failure", "invented": "pending"} {
		w.report(checks{Runs: inStates("success", conclusion)})
		verdict, err := w.checker.Poll(t.Context(), w.pr)
		testkit.Must(t, err)
		testkit.Equal(t, verdict.State, want)
	}
}

func TestVerdictIsOnTheCommitThatWasPushed(t *testing.T) {
	w := newWorld(t, openapi.NewServer(t))
	w.repo.SetChecks(func(commit string) checks {
		return checks{Runs: inStates(map[bool]string{true: "failure", false: "success"}[commit == w.pr.Commit])}
	})
	testkit.Run(t, w.repo.Dir, nil, "git", "branch", "-f", "fix", "trunk")
	testkit.Equal(t, w.checker.Watch(t.Context(), w.pr).Status, githubchecks.StatusCIFailed)
}

func TestWatch(t *testing.T) {
	const minute = time.Minute
	for name, c := range map[string]struct {
		// timeline gives the checks' states from each minute on.
		timeline map[int][]string
		want     githubchecks.Status
		after    time.Duration
	}{
		"green settles":                   {map[int][]string{0: {"queued"}, 3: {"success"}}, "passed", 5 * minute},
		"a late check is not missed":      {map[int][]string{0: {"success"}, 1: {"success", "in_progress"}, 2: {"success", "failure"}}, "ci_failed", 3 * minute},
		"a late pass settles again":       {map[int][]string{0: {"success"}, 1: {"success", "success"}}, "passed", 2 * minute},
		"no checks, after a grace period": {nil, "no_checks", 6 * minute},
		"checks that start late":          {map[int][]string{5: {"success"}}, "passed", 7 * minute},
		"never approved":                  {map[int][]string{0: {"action_required"}}, "needs_approval", 6 * minute},
		"never finishes":                  {map[int][]string{0: {"in_progress"}}, "timed_out", time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, openapi.NewServer(t))
			w.repo.SetChecks(func(string) checks {
				at := int(w.elapsed() / minute)
				for at > 0 && c.timeline[at] == nil {
					at--
				}
				return checks{Runs: inStates(c.timeline[at]...)}
			})
			testkit.Equal(t, w.checker.Watch(t.Context(), w.pr).Status, c.want)
			testkit.Equal(t, w.elapsed(), c.after)
		})
	}
}

func TestWatchEndsWithThePullRequest(t *testing.T) {
	w := newWorld(t, openapi.NewServer(t))
	w.repo.EditPull(1, func(p *githubtest.Pull) { p.Closed = true })
	testkit.Equal(t, w.checker.Watch(t.Context(), w.pr).Status, githubchecks.StatusPRClosed)
	w.repo.EditPull(1, func(p *githubtest.Pull) { p.Merged = true })
	testkit.Equal(t, w.checker.Watch(t.Context(), w.pr).Status, githubchecks.StatusMerged)
}

func TestWatchCanBeStoredBetweenPolls(t *testing.T) {
	green, now := githubchecks.Verdict{State: githubchecks.Success}, time.Now()
	var first, second githubchecks.Watch
	outcome, wait := first.Observe(now, green, nil)
	stored, err := json.Marshal(first)
	testkit.Must(t, err, json.Unmarshal(stored, &second))
	testkit.Equal(t, outcome, nil)
	outcome, _ = second.Observe(now.Add(wait), green, nil)
	testkit.Equal(t, outcome.Status, githubchecks.StatusPassed)
}

// Whichever listing holds the one bad report, losing any page of any listing must not hide it.
func TestNoFaultGivesAFalsePass(t *testing.T) {
	w := newWorld(t, githubtest.New(t))
	w.PageSize = 1
	for _, bad := range []checks{
		{Runs: inStates("success", "failure")},
		{Runs: inStates("success"), Statuses: statuses{{Context: "a", State: "success"}, {Context: "b", State: "failure"}}},
		{Runs: inStates("success"), Workflows: workflows{{ID: 1, Name: "A", State: "success"}, {ID: 2, Name: "B", State: "action_required"}}},
	} {
		w.report(bad)
		w.SetFaults(nil)
		before := len(w.Calls())
		_, err := w.checker.Poll(t.Context(), w.pr)
		testkit.Must(t, err)
		for _, target := range w.Calls()[before:] {
			for _, fault := range []*githubtest.Fault{{Status: 500}, {Status: 403}, {Status: 404}, {Status: 200}, {Drop: true}} {
				w.SetFaults(func(call githubtest.Call) *githubtest.Fault {
					return map[bool]*githubtest.Fault{true: fault}[call.URL == target.URL]
				})
				if outcome := w.checker.Watch(t.Context(), w.pr); outcome.Status == githubchecks.StatusPassed || fault.Status != 200 && outcome.Status != githubchecks.StatusError {
					t.Errorf("%+v at %s gave %s", fault, target.URL, outcome.Status)
				}
			}
		}
	}
}

func TestFailures(t *testing.T) {
	w := newWorld(t, openapi.NewServer(t))
	failing := inStates(slices.Repeat([]string{"failure"}, 6)...)
	for i := range failing {
		failing[i].Summary, failing[i].Log = strings.Repeat("s", 5000)+"why", strings.Repeat("noise\n", 100_000)+"\x1b[0mFAIL"
		failing[i].Annotations = slices.Repeat([]string{strings.Repeat("a", 900)}, 50)
	}
	w.repo.SetChecks(func(commit string) checks {
		if commit == w.pr.Commit {
			return checks{Runs: failing}
		}
		return checks{Runs: runs{{ID: 100, Name: "check 0", State: "failure"}, {ID: 101, Name: "check 1", State: "success"}}}
	})
	w.SetFaults(func(call githubtest.Call) *githubtest.Fault {
		if call.Route == "storage" && call.Authorization != "" {
			t.Error("the token went to the storage host")
		}
		return map[bool]*githubtest.Fault{true: {Status: http.StatusForbidden}}[strings.HasSuffix(call.URL, "/jobs/2/logs")]
	})
	verdict, err := w.checker.Poll(t.Context(), w.pr)
	testkit.Must(t, err)
	failures, err := w.checker.Failures(t.Context(), w.pr, verdict)
	testkit.Must(t, err)

	var got []string
	for _, f := range failures {
		got = append(got, fmt.Sprintf("%s: base %q, report %d, notes %d, log %d, unread %d", f.Name, f.OnBase, len(f.Report), len(strings.Join(f.Annotations, "")), len(f.LogTail), len(f.Unread)))
	}
	testkit.Equal(t, got, []string{
		`check 0: base "failure", report 2000, notes 10000, log 7999, unread 0`,
		`check 1: base "success", report 2000, notes 10000, log 0, unread 1`,
		`check 2: base "", report 2000, notes 10000, log 7999, unread 0`,
		`check 3: base "", report 2000, notes 10000, log 7999, unread 0`,
		`check 4: base "", report 2000, notes 10000, log 7999, unread 0`,
		`check 5: base "", report 0, notes 0, log 0, unread 0`,
	})
	testkit.Contains(t, failures[0].Report+failures[0].LogTail, "why", "noise\n[0mFAIL")
}

// pollAll polls the pull requests once each, and returns how much rate limit that spent.
func (w *world) pollAll(t testing.TB, pulls []githubchecks.PullRequest) (charged int) {
	before := len(w.Calls())
	for _, pr := range pulls {
		_, err := w.checker.Poll(t.Context(), pr)
		testkit.Must(t, err)
	}
	for _, call := range w.Calls()[before:] {
		if call.Charged {
			charged++
		}
	}
	return charged
}

func TestUnchangedPollCostsNothing(t *testing.T) {
	w := newWorld(t, openapi.NewServer(t))
	w.PageSize = 2
	pulls := []githubchecks.PullRequest{w.pr}
	w.report(checks{Runs: inStates("success", "success", "in_progress")})
	testkit.Equal(t, []int{w.pollAll(t, pulls), w.pollAll(t, pulls)}, []int{5, 0})
	w.report(checks{Runs: inStates("success", "success", "failure")})
	testkit.Equal(t, w.pollAll(t, pulls), 1)
	testkit.Equal(t, w.checker.Watch(t.Context(), w.pr).Status, githubchecks.StatusCIFailed)
}

// BenchmarkWatch500 polls 500 pull requests, each with a commit of its own, and
// reports the rate limit spent on the first round and on each unchanged one.
func BenchmarkWatch500(b *testing.B) {
	w := newWorld(b, githubtest.New(b))
	w.report(checks{Runs: inStates("success", "in_progress"), Workflows: workflows{{ID: 1, Name: "CI", State: "in_progress", Started: w.start}}})
	var pulls []githubchecks.PullRequest
	for i := range 500 {
		number := w.repo.AddPull(githubtest.Pull{Author: githubtest.Login, Head: "fix"})
		pulls = append(pulls, githubchecks.PullRequest{Repo: w.pr.Repo, Number: number, Commit: fmt.Sprintf("%040x", i)})
	}
	first, unchanged := w.pollAll(b, pulls), 0
	for b.Loop() {
		unchanged += w.pollAll(b, pulls)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(first), "charged/first-round")
	b.ReportMetric(float64(unchanged)/float64(b.N), "charged/unchanged-round")
}

func ExampleRenderComment() {
	comment := githubchecks.RenderComment("Flaky, ask @alice.\n/retest")
	fmt.Println(strings.Contains(comment, "@alice"), strings.Contains(comment, "/retest"), strings.Contains(comment, "> Flaky"))
	// Output: false false true
}
