package githubchecks

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/go-github/v66/github"
)

// State is the verdict on a pull request, or on one of its checks.
type State string

// The states of a pull request. A check is in one of the first four, or Ignored.
const (
	Pending       State = "pending"
	Success       State = "success"
	Failure       State = "failure"
	NeedsApproval State = "needs_approval"
	// NoChecks means that nothing was tested, though something may have been skipped.
	NoChecks State = "no_checks"
	Merged   State = "merged"
	Closed   State = "closed"
	// Ignored is a check that says nothing of the commit: skipped, neutral,
	// cancelled, stale or stuck in a queue.
	Ignored State = "ignored"
)

// Check is the newest attempt of a check run, commit status or workflow run.
// Its text is untrusted.
type Check struct {
	Name string `json:"name"`
	// App reported it. It is empty for a commit status.
	App      string `json:"app,omitempty"`
	Workflow string `json:"workflow,omitempty"`
	State    State  `json:"state"`
	// Reason is GitHub's own word for the state, or "stuck".
	Reason     string `json:"reason"`
	CheckRunID int64  `json:"check_run_id,omitempty"`
	Summary    string `json:"summary,omitempty"`
	DetailsURL string `json:"details_url,omitempty"`
}

// Verdict is the state of one commit of a pull request, and the checks behind it.
type Verdict struct {
	State  State   `json:"state"`
	Commit string  `json:"head_sha"`
	Checks []Check `json:"checks"`
}

// In returns the checks that are in a state.
func (v Verdict) In(state State) []Check {
	return slices.DeleteFunc(slices.Clone(v.Checks), func(c Check) bool { return c.State != state })
}

// Reports is all that GitHub has on one commit.
type Reports struct {
	CheckRuns    []*github.CheckRun
	Statuses     []*github.RepoStatus
	WorkflowRuns []*github.WorkflowRun
}

// Judge is the verdict on reports, as a pure function. What has been queued
// since before stuckBefore is ignored.
//
// Anything pending makes the whole pending; else any failure makes it a failure;
// else anything that awaits approval does so. Success needs a check that passed.
func Judge(reports Reports, stuckBefore time.Time) Verdict {
	attempts := newest{}
	workflows := map[int64]*github.WorkflowRun{}
	for _, run := range reports.WorkflowRuns {
		workflows[run.GetCheckSuiteID()] = run
	}
	jobs := map[int64][]Check{}
	for _, run := range reports.CheckRuns {
		suite := run.GetCheckSuite().GetID()
		workflow := workflows[suite]
		check := Check{
			Name: run.GetName(), App: run.GetApp().GetSlug(), Workflow: workflow.GetName(), CheckRunID: run.GetID(),
			Summary: run.GetOutput().GetTitle(), DetailsURL: cmp.Or(run.GetHTMLURL(), run.GetDetailsURL()),
		}
		check.State, check.Reason = classify(run.GetStatus(), run.GetConclusion(), run.GetStartedAt().Time, stuckBefore)
		// With no workflow to go by, the suite keeps apart two that share a job's name.
		line := fmt.Sprint("suite ", suite)
		if workflow != nil {
			line = lineOf(workflow)
		}
		attempts.offer(fmt.Sprintf("%d %s %q", run.GetApp().GetID(), line, check.Name), run.GetID(), check)
		jobs[suite] = append(jobs[suite], check)
	}
	for _, status := range reports.Statuses {
		check := Check{Name: status.GetContext(), Summary: status.GetDescription(), DetailsURL: status.GetTargetURL()}
		if check.State, check.Reason = classify("completed", status.GetState(), time.Time{}, stuckBefore); check.Reason == "pending" && isBefore(status.GetUpdatedAt().Time, stuckBefore) {
			check.State, check.Reason = Ignored, "stuck"
		}
		attempts.offer("status "+check.Name, status.GetID(), check)
	}

	verdict := Verdict{State: NoChecks, Checks: attempts.checks()}
	verdict.Checks = append(verdict.Checks, unexplained(reports.WorkflowRuns, jobs, verdict.Checks, stuckBefore)...)
	slices.SortStableFunc(verdict.Checks, func(a, b Check) int { return cmp.Or(cmp.Compare(a.Workflow, b.Workflow), cmp.Compare(a.Name, b.Name)) })
	for _, state := range []State{Success, NeedsApproval, Failure, Pending} {
		if len(verdict.In(state)) > 0 {
			verdict.State = state
		}
	}
	return verdict
}

// unexplained returns the workflow runs whose jobs do not account for their
// state: those that await approval, failed to start, or have jobs still to come.
func unexplained(runs []*github.WorkflowRun, jobs map[int64][]Check, counted []Check, stuckBefore time.Time) []Check {
	attempts := newest{}
	for _, run := range runs {
		check := Check{Name: run.GetName(), App: "github-actions", Workflow: run.GetName(), DetailsURL: run.GetHTMLURL()}
		check.State, check.Reason = classify(run.GetStatus(), run.GetConclusion(), cmp.Or(run.GetRunStartedAt(), run.GetCreatedAt()).Time, stuckBefore)
		explained := slices.ContainsFunc(jobs[run.GetCheckSuiteID()], func(job Check) bool {
			return slices.Contains(counted, job) && (job.State == check.State || check.State == Pending && job.Reason == "stuck")
		})
		// A workflow that passed has tested only what its jobs have.
		if explained || check.State == Success {
			check.Name = ""
		} else {
			check.Name = cmp.Or(check.Name, "workflow")
		}
		attempts.offer(lineOf(run), run.GetID(), check)
	}
	return slices.DeleteFunc(attempts.checks(), func(c Check) bool { return c.Name == "" })
}

// lineOf names a series of attempts. A push and a pull request test different trees.
func lineOf(run *github.WorkflowRun) string {
	return fmt.Sprint("workflow ", run.GetWorkflowID(), " ", run.GetEvent())
}

func classify(status, conclusion string, since, stuckBefore time.Time) (state State, reason string) {
	if status == "queued" && isBefore(since, stuckBefore) {
		return Ignored, "stuck"
	}
	if reason = status; status == "completed" {
		reason = conclusion
	}
	switch reason {
	case "success":
		return Success, reason
	case "failure", "error", "timed_out", "startup_failure":
		return Failure, reason
	case "action_required":
		return NeedsApproval, reason
	case "neutral", "skipped", "cancelled", "stale":
		return Ignored, reason
	}
	// That takes in words that GitHub has yet to invent: unknown is never success.
	return Pending, cmp.Or(reason, "unknown")
}

func isBefore(t, limit time.Time) bool { return !t.IsZero() && t.Before(limit) }

// newest keeps the last attempt of each check. One that did not run does not
// wipe out one that did: a workflow that a new label sets off often skips its jobs.
type newest map[string]attempt

type attempt struct {
	ran   bool
	id    int64
	check Check
}

func (n newest) offer(key string, id int64, check Check) {
	next := attempt{check.State != Ignored || check.Reason == "neutral", id, check}
	if held, ok := n[key]; !ok || next.ran && !held.ran || next.ran == held.ran && id > held.id {
		n[key] = next
	}
}

func (n newest) checks() []Check {
	checks := []Check{}
	for _, key := range slices.Sorted(maps.Keys(n)) {
		checks = append(checks, n[key].check)
	}
	return checks
}
