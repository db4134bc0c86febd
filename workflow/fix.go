package workflow

import (
	"cmp"
	"errors"
	"time"

	"go.temporal.io/sdk/temporal"
	flow "go.temporal.io/sdk/workflow"

	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

// maxWatchEvents is when a watch moves on to a new history.
const maxWatchEvents = 4000

// fix is one group, and how far it has got. It is the payload of its workflow and of that one's activities.
type fix struct {
	Run   Run            `json:"run"`
	Group findings.Group `json:"group"`
	// Approval is how long to wait for a decision. Zero means that none is needed.
	Approval time.Duration `json:"approval,omitempty"`

	Result remediation.Result `json:"result,omitzero"`
	// Proposal is the blob of a fix that is proved, and not yet published.
	Proposal string `json:"proposal,omitempty"`
	// Watch is set once there is a pull request to watch.
	Watch *githubchecks.Watch `json:"watch,omitempty"`
}

// proposed is what proposing or publishing has come to.
type proposed struct {
	Result   remediation.Result  `json:"result"`
	Proposal string              `json:"proposal,omitempty"`
	Watch    *githubchecks.Watch `json:"watch,omitempty"`
}

// fixGroup is the workflow for one repository, ecosystem and package.
func fixGroup(ctx flow.Context, f fix) (remediation.Result, error) {
	if f.Watch == nil {
		if err := f.offer(ctx); err != nil {
			return f.Result, err
		}
		if f.Watch != nil {
			freeLane(ctx)
		}
	}
	if f.Watch != nil {
		if err := f.watch(ctx); err != nil {
			return f.Result, err
		}
	}
	return brief(f.Result), ctx.Err()
}

// offer takes the group as far as its pull request. Only a cancel is an error.
func (f *fix) offer(ctx flow.Context) error {
	phase, err := "propose", f.advance(ctx, task{proposeActivity, "Make the fix, and prove it", 3, patient})
	if err == nil && f.Result.NeedsAgent {
		phase, err = "agent", f.advance(ctx, task{agentActivity, "Have the agent make the fix, and prove it", 5, patient})
	}
	if err == nil && f.Proposal != "" && f.Approval > 0 {
		phase, err = "approval", f.awaitDecision(ctx)
	}
	if err == nil && f.Proposal != "" {
		phase, err = "publish", f.advance(ctx, task{publishActivity, "Push, and open the pull request", 5, patient})
	}
	var failure *temporal.ApplicationError
	if ctx.Err() != nil || errors.As(err, &failure) && failure.Type() == canceledError {
		return temporal.NewCanceledError()
	} else if err != nil {
		f.conclude(ctx, failedResult(f.Group, phase+" phase: "+reason(err)))
	}
	return nil
}

func (f *fix) advance(ctx flow.Context, t task) error {
	p, err := do[proposed](ctx, f.Run, t, f)
	if err == nil {
		f.Result, f.Proposal, f.Watch = p.Result, p.Proposal, p.Watch
		// An approver reads it in the activity's result. No later payload needs it.
		f.Result.Diff = ""
	}
	return err
}

// conclude ends a fix that no activity has ended.
func (f *fix) conclude(ctx flow.Context, result remediation.Result) {
	result.Usage = f.Result.Usage
	f.Result, f.Proposal = result, ""
	if err := start(ctx, f.Run, task{name: settleActivity, summary: "Remember the outcome"}, f).Get(ctx, nil); err != nil {
		f.Result.Error = cmp.Or(f.Result.Error, "store phase: "+reason(err))
	}
}

// watch drives the rules of package githubchecks with durable timers.
func (f *fix) watch(ctx flow.Context) error {
	for info := flow.GetInfo(ctx); info.GetCurrentHistoryLength() < maxWatchEvents && !info.GetContinueAsNewSuggested(); {
		verdict, err := do[githubchecks.Verdict](ctx, f.Run, task{name: pollActivity, summary: "Read the checks", attempts: 1}, f.lean())
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			err = errors.New(reason(err))
		}
		outcome, wait := f.Watch.Observe(flow.Now(ctx), verdict, err)
		if outcome != nil && outcome.Status == githubchecks.StatusCIFailed {
			outcome = f.Watch.Repaired(*outcome, f.repair(ctx))
		}
		if outcome != nil {
			f.Result.CIStatus, f.Result.CIDetail = string(outcome.Status), outcome.Detail
			return nil
		}
		if err := flow.NewTimerWithOptions(ctx, wait, flow.TimerOptions{Summary: "Wait for CI"}).Get(ctx, nil); err != nil {
			return err
		}
	}
	return flow.NewContinueAsNewError(ctx, fixWorkflow, f)
}

// lean is what a poll needs, since there may be hundreds.
func (f *fix) lean() fix {
	return fix{Run: f.Run, Group: findings.Group{Repo: f.Group.Repo}, Result: remediation.Result{PRNumber: f.Result.PRNumber, Commit: f.Result.Commit}}
}

func (f *fix) repair(ctx flow.Context) githubchecks.Repair {
	if f.Approval > 0 {
		return githubchecks.Repair{Declined: "a repair would be published without approval, so none is tried"}
	}
	done, err := do[remediation.RepairResult](ctx, f.Run, task{repairActivity, "Repair CI", 5, patient}, f)
	if err != nil {
		done.Error = "repair phase: " + reason(err)
	}
	f.Result.AddRepair(done)
	f.Run.Retry = false
	return githubchecks.Repair(done.Repair)
}

func settledResult(g findings.Group, status remediation.Status, detail string) remediation.Result {
	return remediation.Result{Repo: g.Repo, Ecosystem: g.Ecosystem, Package: g.Package, Status: status, Detail: detail}
}

func failedResult(g findings.Group, why string) remediation.Result {
	result := settledResult(g, remediation.Failed, "")
	result.Error = shorten(why, 1000)
	return result
}

// brief cuts a result down, so that a batch of them fits a payload. The fix's own history has the rest.
func brief(r remediation.Result) remediation.Result {
	r = bounded(r, 5, 200)
	r.Changes, r.Lockfiles, r.AgentReport, r.Diff = nil, nil, "", ""
	r.Error, r.Detail, r.CIDetail = shorten(r.Error, 1000), shorten(r.Detail, 500), shorten(r.CIDetail, 500)
	return r
}

// bounded keeps the first few of each list, and the beginning of each note.
func bounded(r remediation.Result, items, length int) remediation.Result {
	r.Changes, r.Lockfiles, r.Notes = first(r.Changes, items), first(r.Lockfiles, items), first(r.Notes, items)
	r.VersionsBefore, r.VersionsAfter = first(r.VersionsBefore, 20), first(r.VersionsAfter, 20)
	for i, note := range r.Notes {
		r.Notes[i] = shorten(note, length)
	}
	return r
}

func first[T any](list []T, n int) []T { return append([]T{}, list[:min(len(list), n)]...) }
