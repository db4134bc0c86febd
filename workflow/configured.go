package workflow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	flow "go.temporal.io/sdk/workflow"

	"github.com/cofferdam/cofferdam/internal/names"
)

// Status is how a run or an activity stands.
type Status string

// The statuses. An activity of a definition ends in any but Running.
const (
	Completed           Status = "completed"
	CompletedWithErrors Status = "completed_with_errors"
	Skipped             Status = "skipped"
	Failed              Status = "failed"
	Running             Status = "running"
	Canceled            Status = "canceled"
)

// Result is what a run of a definition gives.
type Result struct {
	Status Status `json:"status"`
	// LastRunStatus says the same as "success", "success_with_errors", "failure" or "canceled".
	LastRunStatus string           `json:"last_run_status"`
	Activities    []ActivityResult `json:"activity_results"`
	// Triggered are the runs that it started, and NotTriggered says why any were not.
	Triggered    []Ref    `json:"triggered_workflows,omitempty"`
	NotTriggered []string `json:"not_triggered,omitempty"`
}

// ActivityResult is what one activity of a definition gave.
type ActivityResult struct {
	Output string `json:"output"`
	Type   string `json:"type"`
	Status Status `json:"status"`
	// Summary is the type's own, or why it failed or was skipped.
	Summary  string `json:"summary"`
	RowCount int    `json:"row_count"`
	// Cut covers both its input and its output.
	Cut
	// Value is the output if that is small. Otherwise Blob is its digest in
	// [Blobs] and, for remediation, Value has as many of the failures and new pull requests as fit.
	value
}

// runRequest starts a run. It names a definition, and the worker finds what that is and whose.
type runRequest struct {
	Definition string `json:"definition"`
	By         string `json:"by"`
	Retry      bool   `json:"retry,omitempty"`
	// Chain is the definitions that led to this one.
	Chain []string `json:"chain,omitempty"`
	// LastGood is the definition as its schedule last saw it, for while its file is broken.
	LastGood json.RawMessage `json:"last_good,omitempty"`
}

// plan is all that the workflow needs of the worker's configuration, so that a replay needs none.
type plan struct {
	Run      Run         `json:"run"`
	Stages   [][]planned `json:"stages"`
	Triggers []string    `json:"triggers,omitempty"`
}

type planned struct {
	Activity
	Summary    string        `json:"summary"`
	IsWorkflow bool          `json:"is_workflow,omitempty"`
	NeedsRows  bool          `json:"needs_rows,omitempty"`
	Timeout    time.Duration `json:"timeout,omitempty"`
	Attempts   int           `json:"attempts"`
	FeedsFixes bool          `json:"feeds_fixes,omitempty"`
}

const statusMemo = "status"

// configured is the workflow of every definition.
func configured(ctx flow.Context, req runRequest) (result Result, err error) {
	p, err := do[plan](ctx, Run{}, task{name: beginActivity, summary: "Find the definition, and pin its owner's grants"}, req)
	if err != nil {
		return result, cmp.Or(ctx.Err(), final("%s", reason(err)))
	}
	result.Status = Completed
	for _, stage := range p.Stages {
		if err = runStage(ctx, p.Run, stage, &result); err != nil {
			break
		}
	}
	if err == nil && len(p.Triggers) > 0 {
		var started Result
		started, err = do[Result](ctx, p.Run, task{name: triggerActivity, summary: "Start " + strings.Join(p.Triggers, ", ")}, chain{p.Run, req.Chain, p.Triggers})
		if result.Triggered, result.NotTriggered = started.Triggered, started.NotTriggered; len(started.NotTriggered) > 0 {
			result.Status = CompletedWithErrors
		}
	}
	result.conclude(ctx, err)
	detached, _ := flow.NewDisconnectedContext(ctx)
	ended := AuditRecord{Action: "run_ended", Definition: p.Run.Definition, Owner: p.Run.Owner.Name, Ref: p.Run.Ref, Detail: result.LastRunStatus}
	err = cmp.Or(err, audit(detached, p.Run, ended))

	// Again, because a cancel may have come in the meantime.
	switch result.conclude(ctx, err); result.Status {
	case Canceled:
		return result, temporal.NewCanceledError(result)
	case Failed:
		return result, temporal.NewNonRetryableApplicationError(reason(err), "", nil, result)
	}
	return result, flow.UpsertMemo(ctx, map[string]any{statusMemo: result.Status})
}

func (r *Result) conclude(ctx flow.Context, err error) {
	switch {
	case ctx.Err() != nil:
		r.Status, r.LastRunStatus = Canceled, "canceled"
	case err != nil:
		r.Status, r.LastRunStatus = Failed, "failure"
	case r.Status == CompletedWithErrors:
		r.LastRunStatus = "success_with_errors"
	default:
		r.LastRunStatus = "success"
	}
}

func audit(ctx flow.Context, run Run, event AuditRecord) error {
	return start(ctx, run, task{name: auditActivity, summary: "Audit: " + event.Action}, event).Get(ctx, nil)
}

// runStage lets every activity finish, and returns the first failure.
func runStage(ctx flow.Context, run Run, stage []planned, result *Result) (failure error) {
	futures := make([]flow.Future, len(stage))
	for i, a := range stage {
		var input ActivityResult
		if at := slices.IndexFunc(result.Activities, func(r ActivityResult) bool { return r.Output == a.Input }); at >= 0 {
			input = result.Activities[at]
		}
		s, summary := step{run, a.Type, a.Parameters, input.value, input.Truncated, a.FeedsFixes}, a.Output+": "+a.Summary
		switch {
		case a.NeedsRows && input.RowCount == 0:
		case a.IsWorkflow:
			futures[i] = startChild(ctx, a.Type, run.WorkflowID+":"+a.Output, summary, s)
		default:
			futures[i] = start(ctx, run, task{typeActivity + a.Type, summary, a.Attempts, a.Timeout}, s)
		}
	}
	for i, a := range stage {
		done := ActivityResult{Status: Skipped, Summary: "its input has no rows"}
		if futures[i] != nil {
			done = ActivityResult{}
			if err := futures[i].Get(ctx, &done); err != nil {
				if done = (ActivityResult{Status: Failed, Summary: shorten(reason(err), 2000)}); ctx.Err() != nil {
					done.Status = Canceled
				}
				failure = cmp.Or(failure, final("%s (%s): %s", a.Output, a.Type, done.Summary))
			}
		}
		if done.Output, done.Type = a.Output, a.Type; done.Status == CompletedWithErrors {
			result.Status = CompletedWithErrors
		}
		result.Activities = append(result.Activities, done)
	}
	return cmp.Or(ctx.Err(), failure)
}

func (e *Engine) begin(ctx context.Context, req runRequest) (plan, error) {
	self := activity.GetInfo(ctx).WorkflowExecution
	run := Run{Ref: Ref{self.ID, self.RunID}, Definition: req.Definition, Retry: req.Retry, Heartbeat: e.opts.Heartbeat}
	event := AuditRecord{Action: "run_started", Definition: shorten(req.Definition, 200), Owner: shorten(ownerOf(req.Definition), 200), Ref: run.Ref, By: shorten(req.By, 200)}
	p, err := e.plan(ctx, run, req)
	if err != nil {
		event.Action, event.Detail = "run_refused", reason(err)
	}
	return p, cmp.Or(err, e.opts.Audit.Audit(ctx, event))
}

func (e *Engine) plan(ctx context.Context, run Run, req runRequest) (p plan, err error) {
	// A run under another definition's prefix would be shown to that one's readers.
	if !validID.MatchString(req.Definition) || !strings.HasPrefix(run.WorkflowID, idPrefix(req.Definition)) {
		return p, final("%.100q is not the ID of a definition, or not that of this run", req.Definition)
	}
	owner := ownerOf(req.Definition)
	if run.Owner, err = e.resolve(ctx, owner); err != nil {
		return p, err
	}
	owned := e.opts.shelf(owner)
	if owned.find(req.Definition) == nil && owned.fault != nil && req.LastGood != nil {
		r := e.opts.reader(owner, false)
		owned.definitions, _ = r.read("", strings.NewReader(`{"workflows": [`+string(req.LastGood)+`]}`))
	}
	d := owned.find(req.Definition)
	if d == nil {
		return p, final("%v", errors.Join(fmt.Errorf("there is no valid definition with the ID %s", req.Definition), owned.fault))
	}
	p.Run = run
	for _, stage := range d.Stages {
		var activities []planned
		for _, a := range stage.Activities {
			if !names.Matches(run.Owner.Types, a.Type) {
				return p, final("the owner %q is not granted the type %s", owner, a.Type)
			}
			t, _ := e.opts.find(a.Type)
			activities = append(activities, planned{a, cmp.Or(t.Summary, t.Name), t.workflow != nil, t.Input == RequiredInput, t.Timeout, max(t.Attempts, 1), d.feedsFixes(a.Output)})
		}
		p.Stages = append(p.Stages, activities)
	}
	for _, name := range d.TriggerWorkflows {
		if id := ID(owner, name); id != d.ID && !slices.Contains(req.Chain, id) && !slices.Contains(p.Triggers, id) {
			p.Triggers = append(p.Triggers, id)
		}
	}
	return p, nil
}

// chain is the definitions to start after a run, and those that led to it.
type chain struct {
	Run    Run      `json:"run"`
	Before []string `json:"before,omitempty"`
	Next   []string `json:"next"`
}

func (e *Engine) trigger(ctx context.Context, c chain) (result Result, err error) {
	owner := ownerOf(c.Run.Definition)
	owned := e.opts.shelf(owner)
	for _, id := range c.Next {
		if owned.find(id) == nil {
			result.NotTriggered = append(result.NotTriggered, fmt.Sprintf("the owner %q has no valid definition with the ID %.100s", owner, id))
			continue
		} else if err := e.stillWanted(ctx, c.Run); err != nil {
			return result, err
		}
		// The ID is fixed, so that a retry starts nothing twice.
		started, err := e.temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
			ID: idPrefix(id) + "run-after-" + c.Run.RunID, TaskQueue: e.queue, StaticSummary: owned.find(id).Name,
			WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE,
		}, configuredWorkflow, runRequest{Definition: id, By: c.Run.WorkflowID, Chain: append(slices.Clone(c.Before), c.Run.Definition)})
		if err != nil {
			return result, err
		}
		result.Triggered = append(result.Triggered, Ref{started.GetID(), started.GetRunID()})
	}
	return result, nil
}

// canceledError is the type of the error that [Engine.stillWanted] gives.
const canceledError = "Canceled"

// stillWanted asks Temporal itself whether the run has been cancelled. The news takes seconds to reach an activity otherwise.
func (e *Engine) stillWanted(ctx context.Context, run Run) error {
	self := activity.GetInfo(ctx).WorkflowExecution
	for _, ref := range []Ref{run.Ref, {self.ID, self.RunID}} {
		about, err := e.about(ctx, ref)
		if err != nil {
			return err
		} else if about.GetWorkflowExtendedInfo().GetCancelRequested() || about.GetWorkflowExecutionInfo().GetStatus() != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
			return temporal.NewNonRetryableApplicationError("the run was cancelled", canceledError, nil)
		}
	}
	return nil
}
