package cartsync

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	flow "go.temporal.io/sdk/workflow"

	"github.com/cofferdam/cofferdam/cartography"
)

const (
	// MaxRuns is the most modules that one request may have.
	MaxRuns    = 100
	maxTimeout = 24 * time.Hour
	// maxTails is how much output a whole result holds, so that it fits a payload.
	maxTails = 128 << 10
)

// Limits say where modules run, and for how long.
type Limits struct {
	// TaskQueue is that of the sync workers. Empty means [DefaultTaskQueue].
	TaskQueue string `json:"activity_task_queue,omitempty"`
	// Timeout bounds one attempt at a module, and is a day at most. Wait bounds the
	// wait for its lock, and then that for a sync worker. Zero means an hour.
	Timeout time.Duration `json:"module_timeout,omitempty"`
	Wait    time.Duration `json:"module_wait,omitempty"`
	// Heartbeat is how long a silent worker is waited for. Zero means two minutes.
	Heartbeat time.Duration `json:"heartbeat_timeout,omitempty"`
	// Attempts is the tries of a module that fails. Zero means 2.
	Attempts int `json:"retry_attempts,omitempty"`
}

func (l Limits) timeout() time.Duration { return cmp.Or(l.Timeout, time.Hour) }

func (l Limits) wait() time.Duration { return cmp.Or(l.Wait, time.Hour) }

// Validate reports a limit that is out of range.
func (l Limits) Validate() error {
	if min(l.Timeout, l.Wait, l.Heartbeat) < 0 || max(l.Timeout, l.Wait) > maxTimeout || l.Attempts < 0 || l.Attempts > 100 {
		return errors.New("a sync's limits cannot be negative, longer than a day, or more than 100 attempts")
	}
	return nil
}

// Request is modules to run, one after another. Nothing is added to them: name create-indexes and analysis if you want those.
type Request struct {
	Runs []cartography.Run `json:"module_runs"`
	// StopOnFailure skips the modules after one that failed.
	StopOnFailure bool `json:"stop_on_failure,omitempty"`
	Limits
}

// Status is how a request or a module ended.
type Status string

// A request ends in one of the first three, and a module in the first or one of the last two.
const (
	Completed           Status = "completed"
	CompletedWithErrors Status = "completed_with_errors"
	StoppedOnFailure    Status = "stopped_on_failure"
	Failed              Status = "failed"
	Skipped             Status = "skipped"
)

// Result is what came of a [Request].
type Result struct {
	Status Status `json:"status"`
	// Stages has one for each module, in order.
	Stages []Stage `json:"stages"`
}

// Stage is the modules that ran together, which is always one.
type Stage struct {
	Results []ModuleResult `json:"results"`
}

// ModuleResult is what came of one module.
type ModuleResult struct {
	Module string `json:"module"`
	Status Status `json:"status"`
	// Error says why it failed. ErrorType is CartographyConfigError, CartographyModuleBusy or CartographyModuleFailed.
	Error     string `json:"error,omitempty"`
	ErrorType string `json:"error_type,omitempty"`
	// ExitCode, Seconds and Tail are those of its last process, if one is known to have ended.
	ExitCode int     `json:"exit_code"`
	Seconds  float64 `json:"duration_seconds"`
	Tail     string  `json:"output_tail"`
}

// Sync is workflow code that runs a request. A module that fails is a result; only a cancel or a malformed request is an error.
func Sync(ctx flow.Context, req Request) (Result, error) {
	if err := req.Validate(); err != nil {
		return Result{}, temporal.NewNonRetryableApplicationError(err.Error(), configError, nil)
	} else if len(req.Runs) == 0 || len(req.Runs) > MaxRuns {
		return Result{}, temporal.NewNonRetryableApplicationError(fmt.Sprintf("a sync has from 1 to %d modules", MaxRuns), configError, nil)
	}
	result := Result{Status: Completed}
	for _, run := range req.Runs {
		done := ModuleResult{Status: Skipped}
		if result.Status != StoppedOnFailure {
			done = takeTurn(ctx, module{run, req.Limits})
		}
		switch {
		case ctx.Err() != nil:
			return result, ctx.Err()
		case done.Status == Failed && req.StopOnFailure:
			result.Status = StoppedOnFailure
		case done.Status == Failed:
			result.Status = CompletedWithErrors
		}
		done.Module, done.Tail = run.Module, strings.ToValidUTF8(done.Tail[max(0, len(done.Tail)-maxTails/len(req.Runs)):], "")
		result.Stages = append(result.Stages, Stage{[]ModuleResult{done}})
	}
	return result, nil
}

// module is the payload of a module's workflow, and of its activity.
type module struct {
	Run cartography.Run `json:"run"`
	Limits
}

// takeTurn starts a module's workflow as soon as no other has its ID.
func takeTurn(ctx flow.Context, m module) (result ModuleResult) {
	name := fmt.Sprintf("%.60s", m.Run.Module)
	ctx = flow.WithChildOptions(ctx, flow.ChildWorkflowOptions{
		WorkflowID: lockPrefix + name, StaticSummary: "Sync " + name, WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE,
		// The lock is held until the process is gone.
		WaitForCancellation: true, ParentClosePolicy: enumspb.PARENT_CLOSE_POLICY_REQUEST_CANCEL,
	})
	for began := flow.Now(ctx); ; {
		err := flow.ExecuteChildWorkflow(ctx, moduleWorkflow, m).Get(ctx, &result)
		if err == nil {
			return result
		} else if _, held := errors.AsType[*temporal.ChildWorkflowExecutionAlreadyStartedError](err); !held {
			return failure(err, m.Limits)
		}
		waited := flow.Now(ctx).Sub(began)
		if waited >= m.wait() || flow.Sleep(ctx, min(time.Second+waited/10, 30*time.Second, m.wait()-waited)) != nil {
			return ModuleResult{Status: Failed, ErrorType: "CartographyModuleBusy", Error: fmt.Sprintf("another run held the module for all of the wait of %s", m.wait())}
		}
	}
}

// holdLock is a module's workflow.
func holdLock(ctx flow.Context, m module) (result ModuleResult, err error) {
	err = flow.ExecuteActivity(flow.WithActivityOptions(ctx, flow.ActivityOptions{
		TaskQueue: cmp.Or(m.TaskQueue, DefaultTaskQueue), Summary: fmt.Sprintf("cartography --selected-modules=%.60s", m.Run.Module), WaitForCancellation: true,
		// The activity's own limit comes first, and ends the process before another attempt can begin.
		ScheduleToStartTimeout: m.wait(), StartToCloseTimeout: m.timeout() + 5*time.Minute, HeartbeatTimeout: cmp.Or(m.Heartbeat, 2*time.Minute),
		RetryPolicy: &temporal.RetryPolicy{MaximumAttempts: int32(cmp.Or(m.Attempts, 2))},
	}), runActivity, m).Get(ctx, &result)
	return result, err
}

func failure(err error, limits Limits) (result ModuleResult) {
	kind, text := moduleError, err.Error()
	if timeout, ok := errors.AsType[*temporal.TimeoutError](err); ok {
		switch timeout.TimeoutType() {
		case enumspb.TIMEOUT_TYPE_SCHEDULE_TO_START:
			text = fmt.Sprintf("no sync worker took it from the task queue %s within the wait of %s", cmp.Or(limits.TaskQueue, DefaultTaskQueue), limits.wait())
		case enumspb.TIMEOUT_TYPE_HEARTBEAT:
			text = "the sync worker was lost: its heartbeat stopped"
		default:
			text = timeout.Message()
		}
	} else if known, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		kind, text = known.Type(), known.Message()
		_ = known.Details(&result) // a refusal has none
	}
	result.Status, result.ErrorType, result.Error = Failed, kind, text
	return result
}
