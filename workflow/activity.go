package workflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	flow "go.temporal.io/sdk/workflow"

	"github.com/cofferdam/cofferdam/internal/plaintext"
	"github.com/cofferdam/cofferdam/workflow/internal/beat"
)

// The names that Temporal knows. Histories hold them, so none may change.
const (
	configuredWorkflow = "cofferdam_workflow"
	remediationType    = "cve_dependency_remediation"
	syncType           = "cartography_sync"
	chatType           = "agent_chat"
	reportType         = "cve_repo_report"
	queryName          = "query"
	batchWorkflow      = "cve_dependency_remediation_batch"
	fixWorkflow        = "cve_dependency_remediation_fix"

	// typeActivity begins the name of an activity type's activity.
	typeActivity        = "cofferdam."
	beginActivity       = "cofferdam/begin"
	triggerActivity     = "cofferdam/trigger"
	auditActivity       = "cofferdam/audit"
	dispatchActivity    = "cofferdam/dispatch"
	outputActivity      = "cofferdam/output"
	planActivity        = "cofferdam/plan"
	planSyncActivity    = "cofferdam/plan-sync"
	chatActivity        = "cofferdam/chat"
	planReportsActivity = "cofferdam/plan-reports"
	reportActivity      = "cofferdam/report"
	loadActivity        = "cofferdam/load"
	keepActivity        = "cofferdam/keep"
	gatherActivity      = "cofferdam/gather"
	proposeActivity     = "cofferdam/propose"
	agentActivity       = "cofferdam/agent"
	publishActivity     = "cofferdam/publish"
	settleActivity      = "cofferdam/settle"
	pollActivity        = "cofferdam/poll"
	repairActivity      = "cofferdam/repair"

	freeSignal   = "free"
	decideUpdate = "decide"
)

// addActivity registers an activity that heartbeats, and whose errors are fit for a history.
func addActivity[In, Out any](e *Engine, w worker.Registry, name string, run func(context.Context, In) (Out, error)) {
	w.RegisterActivityWithOptions(func(ctx context.Context, in In) (Out, error) {
		e.busy.RLock()
		defer e.busy.RUnlock()
		defer beat.Start(ctx)()
		out, err := run(ctx, in)
		switch {
		case err == nil:
			return out, nil
		case errors.Is(context.Cause(ctx), worker.ErrWorkerShutdown):
			return out, errors.New("the worker was stopped")
		case ctx.Err() != nil:
			return out, ctx.Err()
		}
		// Made anew, because Temporal would also record each error that this one wraps.
		var options temporal.ApplicationErrorOptions
		kind, text := "", err.Error()
		if known, ok := errors.AsType[*temporal.ApplicationError](err); ok {
			kind, options.NonRetryable, text = known.Type(), known.NonRetryable(), strings.Replace(text, known.Error(), known.Message(), 1)
		}
		return out, temporal.NewApplicationErrorWithOptions(shorten(e.secrets.String(text), 8000), kind, options)
	}, activity.RegisterOptions{Name: name})
}

// final is an error that no retry can mend.
func final(format string, args ...any) error {
	return temporal.NewNonRetryableApplicationError(fmt.Sprintf(format, args...), "", nil)
}

func shorten(text string, most int) string {
	return plaintext.Cut(plaintext.Clean(text), most)
}

// task is how a workflow runs one activity.
type task struct {
	name string
	// summary is what Temporal's UI shows.
	summary string
	// The defaults are three attempts of five minutes.
	attempts int
	timeout  time.Duration
}

// patient bounds an activity that may wait for its turn, and whose own work has a deadline already.
const patient = 24 * time.Hour

func start(ctx flow.Context, run Run, t task, in any) flow.Future {
	return flow.ExecuteActivity(flow.WithActivityOptions(ctx, flow.ActivityOptions{
		Summary: shorten(t.summary, 190), StartToCloseTimeout: cmp.Or(t.timeout, 5*time.Minute), HeartbeatTimeout: cmp.Or(run.Heartbeat, time.Minute),
		// A run is not over until its sandboxes are gone.
		WaitForCancellation: true,
		RetryPolicy:         &temporal.RetryPolicy{MaximumAttempts: int32(cmp.Or(t.attempts, 3)), BackoffCoefficient: 3},
	}), t.name, in)
}

func do[Out any](ctx flow.Context, run Run, t task, in any) (out Out, err error) {
	err = start(ctx, run, t, in).Get(ctx, &out)
	return out, err
}

func startChild(ctx flow.Context, name, id, summary string, in any) flow.ChildWorkflowFuture {
	return flow.ExecuteChildWorkflow(flow.WithChildOptions(ctx, flow.ChildWorkflowOptions{
		WorkflowID: id, StaticSummary: shorten(summary, 190), WaitForCancellation: true,
		ParentClosePolicy: enumspb.PARENT_CLOSE_POLICY_REQUEST_CANCEL, WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE,
	}), name, in)
}

// reason words the failure of an activity or a child for people.
func reason(err error) string {
	var timeout *temporal.TimeoutError
	var failure *temporal.ApplicationError
	switch {
	case errors.As(err, &timeout) && timeout.TimeoutType() == enumspb.TIMEOUT_TYPE_HEARTBEAT:
		return "the worker was lost: its heartbeat stopped"
	case timeout != nil:
		return "timed out at the activity's limit"
	case errors.As(err, &failure):
		return failure.Message()
	case temporal.IsCanceledError(err):
		return "it was cancelled"
	}
	return err.Error()
}
