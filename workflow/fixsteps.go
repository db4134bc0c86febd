package workflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.temporal.io/sdk/activity"

	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/sandbox"
)

// maxDiff is how much of a fix an approver is shown.
const maxDiff = 200 << 10

var errNoGitHub = final("this worker has no credentials for GitHub")

// permitFix checks a payload as if nobody had. With findings, they must be valid, and all about the group.
func (e *Engine) permitFix(ctx context.Context, run Run, group findings.Group) error {
	owner, err := e.permit(ctx, run, remediationType)
	switch {
	case err != nil:
		return err
	case !names.IsRepo(group.Repo) || !owner.HasRepo(group.Repo):
		return final("the owner %q is not granted this repository", owner.Name)
	case e.opts.Fixer == nil:
		return errNoGitHub
	}
	groups, err := findings.Groups(group.Findings)
	if err != nil || len(groups) > 1 || len(groups) == 1 && fixID(groups[0]) != fixID(group) {
		return final("the findings are not valid, or are not those of this package")
	}
	return nil
}

// agentsTurn waits for the agent. The activity may be retried up to here, since
// waiting costs nothing, and never after: the agent itself is attempted once.
func (e *Engine) agentsTurn(ctx context.Context) (giveBack func(), err error) {
	info := activity.GetInfo(ctx)
	key := digestOf([]byte(info.WorkflowExecution.RunID + info.ActivityID))[:32]
	if began, err := e.opts.Store.Load(ctx, key); err != nil {
		return nil, err
	} else if began != nil {
		return nil, final("the worker was lost or stopped after the agent had its turn, and a run is never repeated")
	}
	if giveBack, err = e.agentSlots.Take(ctx); err != nil {
		return nil, err
	}
	if err := e.opts.Store.Save(ctx, key, []byte(`{"format":1}`)); err != nil {
		giveBack()
		return nil, err
	}
	return giveBack, nil
}

func (e *Engine) proceed(run Run) func(context.Context) error {
	return func(ctx context.Context) error { return e.stillWanted(ctx, run) }
}

// propose makes and proves a fix, and publishes nothing. Without the agent it is safe to repeat.
func (e *Engine) propose(ctx context.Context, f fix, withAgent bool) (p proposed, err error) {
	if err := e.permitFix(ctx, f.Run, f.Group); err != nil {
		return p, err
	}
	var giveBack func()
	if withAgent {
		giveBack, err = e.agentsTurn(ctx)
	} else if p.Result, err = e.backingOff(ctx, f); err == nil && p.Result.Status == "" {
		giveBack, err = e.slots.Take(ctx)
	}
	if giveBack == nil {
		return p, err
	}
	defer giveBack()
	results, err := e.opts.Fixer.Fix(ctx, remediation.Request{
		Findings: f.Group.Findings, Retry: f.Run.Retry, Hold: true, WithoutAgent: !withAgent, Proceed: e.proceed(f.Run),
	})
	if ctx.Err() != nil {
		return p, ctx.Err()
	} else if err != nil || len(results) != 1 {
		return p, final("%v", cmp.Or(err, errors.New("there are no findings")))
	}
	r := results[0]
	activity.GetMetricsHandler(ctx).Counter("cofferdam_agent_cost_microdollars").Inc(int64(r.CostUSD * 1e6))
	if p.Result, p.Result.Diff = bounded(r, 50, 1000), ""; r.Held != nil {
		if f.Approval > 0 {
			if p.Result.Diff = shorten(r.Diff, maxDiff); len(r.Diff) > maxDiff {
				p.Result.Notes = append(p.Result.Notes, fmt.Sprintf("the diff has %d bytes, and only the first %d are shown", len(r.Diff), maxDiff))
			}
			// The wait is its turn, or the next run would spend its cap on it again.
			err = e.touch(ctx, f.Group)
		}
		if err == nil {
			p.Proposal, err = e.put(ctx, r.Held)
		}
	} else if !r.NeedsAgent {
		err = e.remember(ctx, f.Group, r, r.Status == remediation.Failed || r.Status == remediation.NoFix || r.Status == remediation.NotAffected)
	}
	return p, err
}

func (e *Engine) publish(ctx context.Context, f fix) (p proposed, err error) {
	held, err := get[remediation.Proposal](ctx, e, f.Proposal)
	if err != nil {
		return p, err
	} else if fixID(held.Group) != fixID(f.Group) {
		return p, final("the proposal is for another package")
	} else if err := e.permitFix(ctx, f.Run, held.Group); err != nil {
		return p, err
	}
	giveBack, err := e.slots.Take(ctx)
	if err != nil {
		return p, err
	}
	defer giveBack()
	r, err := e.opts.Fixer.Deliver(ctx, remediation.Delivery{Proposal: &held, Proceed: e.proceed(f.Run)})
	if failed, ok := errors.AsType[*sandbox.PhaseError](err); ok && failed.Step == "gate" {
		return p, final("%v", err)
	} else if err != nil {
		return p, err
	}
	// An earlier attempt got as far as the pull request.
	if open := r; activity.GetInfo(ctx).Attempt > 1 && r.Status == remediation.Skipped && r.PRNumber != 0 && r.Branch == f.Result.Branch {
		r = f.Result
		r.Commit, r.PRURL, r.PRNumber, r.Error = open.Commit, open.PRURL, open.PRNumber, open.Error
	}
	r.Usage = held.Usage
	if p.Result = bounded(r, 50, 1000); e.opts.Checks != nil && r.PRNumber != 0 && r.Status != remediation.Skipped && r.Status != remediation.Declined {
		p.Watch = &githubchecks.Watch{Timing: e.opts.Checks.Timing()}
	}
	if err := e.remember(ctx, f.Group, r, false); err != nil {
		p.Result.Error = cmp.Or(r.Error, "store phase: "+err.Error())
	}
	return p, nil
}

// settle remembers a fix that failed between activities, or was not approved.
func (e *Engine) settle(ctx context.Context, f fix) (struct{}, error) {
	// An owner who lacks the repository must not make it back off for those who have it.
	if err := e.permitFix(ctx, f.Run, f.Group); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, e.remember(ctx, f.Group, f.Result, true)
}

func (e *Engine) poll(ctx context.Context, f fix) (githubchecks.Verdict, error) {
	if err := e.permitFix(ctx, f.Run, f.Group); err != nil {
		return githubchecks.Verdict{}, err
	} else if e.opts.Checks == nil {
		return githubchecks.Verdict{}, final("this worker does not watch CI")
	}
	verdict, err := e.opts.Checks.Poll(ctx, githubchecks.PullRequest{Repo: f.Group.Repo, Number: f.Result.PRNumber, Commit: f.Result.Commit})
	// The watch needs only their states and names. The rest is others' text, of any length.
	for i, check := range verdict.Checks {
		verdict.Checks[i] = githubchecks.Check{Name: shorten(check.Name, 100), State: check.State, CheckRunID: check.CheckRunID}
	}
	return verdict, err
}

func (e *Engine) repair(ctx context.Context, f fix) (remediation.RepairResult, error) {
	if err := e.permitFix(ctx, f.Run, f.Group); err != nil {
		return remediation.RepairResult{}, err
	}
	giveBack, err := e.agentsTurn(ctx)
	if err != nil {
		return remediation.RepairResult{}, err
	}
	defer giveBack()
	done := e.opts.Fixer.Repair(ctx, remediation.RepairRequest{
		Repo: f.Group.Repo, Group: f.Group, Number: f.Result.PRNumber, Commit: f.Result.Commit, Retry: f.Run.Retry,
		Proceed: e.proceed(f.Run),
	})
	activity.GetMetricsHandler(ctx).Counter("cofferdam_agent_cost_microdollars").Inc(int64(done.CostUSD * 1e6))
	done.Notes = first(done.Notes, 50)
	return done, nil
}
