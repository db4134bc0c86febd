package workflow

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	failurepb "go.temporal.io/api/failure/v1"
	historypb "go.temporal.io/api/history/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"

	"github.com/cofferdam/cofferdam/remediation"
)

// Step is an activity, a child workflow or a wait within a run.
type Step struct {
	// Name is the activity's or the workflow's type, or "timer".
	Name    string `json:"name"`
	Summary string `json:"summary,omitempty"`
	Status  Status `json:"status"`
	// Child is set for a child workflow, which has steps of its own.
	Child    Ref       `json:"child,omitzero"`
	Attempts int       `json:"attempts,omitempty"`
	Started  time.Time `json:"started"`
	Ended    time.Time `json:"ended,omitzero"`
	Error    string    `json:"error,omitempty"`
}

// Event is one change in a run.
type Event struct {
	// ID is that of the event in Temporal's history, so IDs rise, with gaps.
	ID   int64     `json:"id"`
	Time time.Time `json:"time"`
	// Kind is "started", "step", "cancel_requested" or, last of all, "ended".
	Kind string `json:"kind"`
	// Status is the run's.
	Status Status `json:"status"`
	Step   *Step  `json:"step,omitempty"`
	// Result and Error come with the end. A definition's result is a [Result].
	Result json.RawMessage `json:"result,omitempty"`
	Error  string          `json:"error,omitempty"`
}

// Detail is a run in full, folded from its history.
type Detail struct {
	Info
	Definition string `json:"definition"`
	Steps      []Step `json:"steps"`
	// Result and Error are as in [Event].
	Result json.RawMessage `json:"result,omitempty"`
	Error  string          `json:"error,omitempty"`
	// Approvals are the fixes, this one or those below it, that await a decision.
	Approvals []Approval `json:"approvals,omitempty"`
	// Proposed is a fix as it was proved. One that needs approval has its diff.
	Proposed *remediation.Result `json:"proposed,omitempty"`
}

// Show returns a run as it stands.
func (c *Client) Show(ctx context.Context, ref Ref) (d Detail, err error) {
	about, definition, err := c.describe(ctx, ref)
	if err != nil {
		return d, err
	}
	self := about.GetWorkflowExecutionInfo()
	d = Detail{Info: infoOf(self), Definition: definition, Steps: []Step{}}
	f := newFolder()
	for event, err := range c.fold(ctx, d.Ref, f, false) {
		if err != nil {
			return d, err
		} else if d.Status, d.Result, d.Error = event.Status, event.Result, event.Error; event.Kind == "ended" {
			d.Ended = event.Time
		}
	}
	for _, pending := range about.GetPendingActivities() {
		if step := f.activities[pending.GetActivityId()]; step != nil && step.Status == Running {
			step.Attempts, step.Error = int(pending.GetAttempt()), pending.GetLastFailure().GetMessage()
		}
	}
	for _, step := range f.order {
		d.Steps = append(d.Steps, *step)
	}
	d.Proposed = f.proposed
	note := func(e *workflowpb.WorkflowExecutionInfo) bool {
		if waiting := memo[Approval](e, approvalMemo); waiting.RunID != "" {
			d.Approvals = append(d.Approvals, waiting)
		}
		return true
	}
	if d.Status != Running {
		return d, nil
	} else if note(self); d.Type == fixWorkflow {
		return d, nil
	}
	root := cmp.Or(self.GetRootExecution().GetRunId(), d.RunID)
	return d, c.list(ctx, fmt.Sprintf("RootRunId = '%s' AND WorkflowType = '%s' AND ExecutionStatus = 'Running'", root, fixWorkflow), note)
}

// Events yields a run's events whose IDs are above after, as they happen, up to its end.
func (c *Client) Events(ctx context.Context, ref Ref, after int64) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for event, err := range c.fold(ctx, ref, newFolder(), true) {
			if (err != nil || event.ID > after) && !yield(event, err) {
				return
			}
		}
	}
}

func (c *Client) fold(ctx context.Context, ref Ref, f *folder, follow bool) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for history := c.temporal.GetWorkflowHistory(ctx, ref.WorkflowID, ref.RunID, follow, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); history.HasNext(); {
			raw, err := history.Next()
			if err != nil {
				yield(Event{}, err)
				return
			}
			if event := f.take(raw); event.Kind != "" && !yield(event, nil) {
				return
			}
		}
	}
}

// folder turns Temporal's events into ours.
type folder struct {
	// steps are by the ID of the event that began each.
	steps      map[int64]*Step
	activities map[string]*Step
	order      []*Step
	proposed   *remediation.Result
}

func newFolder() *folder { return &folder{steps: map[int64]*Step{}, activities: map[string]*Step{}} }

func decode[T any](payloads *commonpb.Payloads) (value T) {
	_ = converter.GetDefaultDataConverter().FromPayloads(payloads, &value) // one that is absent stays zero
	return value
}

var stepEnds = map[enumspb.EventType]Status{
	enumspb.EVENT_TYPE_ACTIVITY_TASK_COMPLETED: Completed, enumspb.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_COMPLETED: Completed, enumspb.EVENT_TYPE_TIMER_FIRED: Completed,
	enumspb.EVENT_TYPE_ACTIVITY_TASK_FAILED: Failed, enumspb.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT: Failed,
	enumspb.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_FAILED: Failed, enumspb.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TIMED_OUT: Failed,
	enumspb.EVENT_TYPE_ACTIVITY_TASK_CANCELED: Canceled, enumspb.EVENT_TYPE_TIMER_CANCELED: Canceled,
	enumspb.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_CANCELED: Canceled, enumspb.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TERMINATED: Canceled,
	enumspb.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_FAILED: Skipped,
}

// take returns an event with no kind for one that is only Temporal's business.
func (f *folder) take(raw *historypb.HistoryEvent) Event {
	event := Event{ID: raw.GetEventId(), Time: raw.GetEventTime().AsTime(), Status: Running}
	// The attributes of each kind of event are a type of their own, with getters of the same names.
	attributes := attributesOf(raw)
	var payloads *commonpb.Payloads
	if a, ok := attributes.(interface{ GetResult() *commonpb.Payloads }); ok {
		payloads = a.GetResult()
	} else if a, ok := attributes.(interface{ GetDetails() *commonpb.Payloads }); ok {
		payloads = a.GetDetails()
	}
	var failure string
	if a, ok := attributes.(interface{ GetFailure() *failurepb.Failure }); ok && a.GetFailure() != nil {
		failure, payloads = reason(temporal.GetDefaultFailureConverter().FailureToError(a.GetFailure())), a.GetFailure().GetApplicationFailureInfo().GetDetails()
	}
	end := func(status Status) {
		event.Kind, event.Status, event.Result, event.Error = "ended", status, decode[json.RawMessage](payloads), failure
	}
	switch raw.GetEventType() {
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
		event.Kind = "started"
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED:
		event.Kind = "cancel_requested"
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW:
		end(completion(payloads))
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT:
		end(Failed)
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED:
		end(Canceled)
	default:
		if step := f.step(raw, attributes, payloads, failure); step != nil {
			event.Kind, event.Step = "step", new(*step)
		}
	}
	return event
}

func attributesOf(raw *historypb.HistoryEvent) any {
	message := raw.ProtoReflect()
	if field := message.WhichOneof(message.Descriptor().Oneofs().ByName("attributes")); field != nil {
		return message.Get(field).Message().Interface()
	}
	return nil
}

func completion(result *commonpb.Payloads) Status {
	if status := decode[struct{ Status Status }](result).Status; status == CompletedWithErrors || status == Failed {
		return CompletedWithErrors
	}
	return Completed
}

// step returns the step that an event begins or changes, if any.
func (f *folder) step(raw *historypb.HistoryEvent, attributes any, result *commonpb.Payloads, failure string) (step *Step) {
	begin := func(name string) {
		step = &Step{Name: name, Status: Running, Started: raw.GetEventTime().AsTime()}
		_ = converter.GetDefaultDataConverter().FromPayload(raw.GetUserMetadata().GetSummary(), &step.Summary)
		f.steps[raw.GetEventId()], f.order = step, append(f.order, step)
	}
	ends := stepEnds[raw.GetEventType()]
	switch a := attributes.(type) {
	case *historypb.ActivityTaskScheduledEventAttributes:
		begin(a.GetActivityType().GetName())
		f.activities[a.GetActivityId()] = step
	case *historypb.StartChildWorkflowExecutionInitiatedEventAttributes:
		begin(a.GetWorkflowType().GetName())
		step.Child.WorkflowID = a.GetWorkflowId()
	case *historypb.TimerStartedEventAttributes:
		begin("timer")
	case *historypb.ActivityTaskStartedEventAttributes:
		f.steps[a.GetScheduledEventId()].Attempts = int(a.GetAttempt())
	case *historypb.ChildWorkflowExecutionStartedEventAttributes:
		f.steps[a.GetInitiatedEventId()].Child.RunID = a.GetWorkflowExecution().GetRunId()
	case interface{ GetScheduledEventId() int64 }:
		step = f.steps[a.GetScheduledEventId()]
	case interface{ GetInitiatedEventId() int64 }:
		step = f.steps[a.GetInitiatedEventId()]
	case interface{ GetStartedEventId() int64 }:
		step = f.steps[a.GetStartedEventId()]
	}
	switch {
	case step == nil || step == f.steps[raw.GetEventId()]:
		return step
	case ends == "":
		return nil
	case ends == Completed:
		ends = completion(result)
	}
	step.Status, step.Ended, step.Error = ends, raw.GetEventTime().AsTime(), failure
	if p := decode[proposed](result); p.Proposal != "" && (step.Name == proposeActivity || step.Name == agentActivity) {
		f.proposed = &p.Result
	}
	return step
}
