package workflow

import (
	"errors"
	"fmt"
	"time"

	flow "go.temporal.io/sdk/workflow"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/remediation"
)

// Decision is a person's answer to a fix that awaits approval.
type Decision struct {
	Approve bool `json:"approve"`
	// By must be among the owner's approvers. Whoever sends a decision vouches for the name.
	By string `json:"by"`
}

// Approval is a fix that awaits a [Decision].
type Approval struct {
	Ref
	Repo    string    `json:"repo"`
	Package string    `json:"package"`
	Expires time.Time `json:"expires"`
}

const approvalMemo = "awaiting_approval"

// awaitDecision returns with the proposal still set only if that was approved.
func (f *fix) awaitDecision(ctx flow.Context) error {
	info := flow.GetInfo(ctx).WorkflowExecution
	event := func(action, by string) AuditRecord {
		return AuditRecord{action, f.Run.Definition, f.Run.Owner.Name, Ref{info.ID, info.RunID}, shorten(by, 200), f.Group.Package + " in " + f.Group.Repo}
	}
	// closed is how the wait ended. Handlers run one at a time up to their first wait, so only one can set it.
	var closed string
	var decision Decision
	var unrecorded error
	err := flow.SetUpdateHandler(ctx, decideUpdate, func(ctx flow.Context, d Decision) error {
		refusal := closed
		if d.By == "" || !names.Matches(f.Run.Owner.Approvers, d.By) {
			refusal = fmt.Sprintf("%.100q is not among the approvers of the owner %q", d.By, f.Run.Owner.Name)
		}
		if refusal != "" {
			return errors.Join(errors.New(refusal), audit(ctx, f.Run, event("decision_refused", d.By)))
		}
		action := "rejected"
		if d.Approve {
			action = "approved"
		}
		decision, closed = d, fmt.Sprintf("%.100s has already %s it", d.By, action)
		unrecorded = audit(ctx, f.Run, event(action, d.By))
		return unrecorded
	})
	if err == nil {
		err = flow.UpsertMemo(ctx, map[string]any{approvalMemo: Approval{Ref{info.ID, info.RunID}, f.Group.Repo, f.Group.Package, flow.Now(ctx).Add(f.Approval)}})
	}
	if err != nil {
		return err
	}
	freeLane(ctx)
	_, err = flow.AwaitWithOptions(ctx, flow.AwaitOptions{Timeout: f.Approval, TimerOptions: flow.TimerOptions{Summary: "Wait for approval"}}, func() bool { return closed != "" })
	expired := closed == ""
	if expired {
		closed = "it is no longer waiting"
	}
	err = errors.Join(err, flow.UpsertMemo(ctx, map[string]any{approvalMemo: nil}), flow.Await(ctx, func() bool { return flow.AllHandlersFinished(ctx) }), unrecorded)
	switch {
	case err != nil:
	case expired:
		err = audit(ctx, f.Run, event("approval_expired", ""))
		f.conclude(ctx, settledResult(f.Group, remediation.Skipped, fmt.Sprintf("nobody approved it within %s", f.Approval)))
	case !decision.Approve:
		f.conclude(ctx, settledResult(f.Group, remediation.Declined, fmt.Sprintf("%.100s rejected it", decision.By)))
	}
	return err
}
