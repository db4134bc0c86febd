package workflow

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	enumspb "go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
)

// fixPrefix begins the workflow ID of one package's fix.
const fixPrefix = "cofferdam-fix:"

// idPrefix begins the IDs of a definition's runs, and of their children but for the fixes.
func idPrefix(definition string) string { return "cofferdam:" + definition + ":" }

// ErrNoRun is a run that does not exist, or is not one of ours.
var ErrNoRun = errors.New("there is no such run")

// ErrBadID is text that cannot be the ID of a definition.
var ErrBadID = errors.New("not the ID of a definition")

// Ref names a Temporal workflow. An empty RunID means its latest run.
type Ref struct {
	WorkflowID string `json:"workflow_id"`
	RunID      string `json:"run_id"`
}

// Client starts, shows, approves and cancels runs. It needs no worker of its
// own, and can do whatever its connection to Temporal can.
type Client struct {
	temporal client.Client
	queue    string
}

// NewClient returns a client for the workers of a task queue. Empty means [DefaultTaskQueue].
func NewClient(c client.Client, taskQueue string) *Client {
	return &Client{c, cmp.Or(taskQueue, DefaultTaskQueue)}
}

// StartOptions say how a run is started.
type StartOptions struct {
	// By goes in the audit log.
	By string
	// Retry tries again what is backing off, and pays for agent runs that have failed before.
	Retry bool
}

func checkID(definition string) error {
	if !validID.MatchString(definition) {
		return fmt.Errorf("%.100q is %w", definition, ErrBadID)
	}
	return nil
}

// Start begins a run of the definition with that ID. If the workers have no such definition, the run fails.
func (c *Client) Start(ctx context.Context, definition string, opts StartOptions) (Ref, error) {
	if err := checkID(definition); err != nil {
		return Ref{}, err
	}
	run, err := c.temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: idPrefix(definition) + "run-" + strings.ToLower(rand.Text()[:10]), TaskQueue: c.queue, StaticSummary: definition,
	}, configuredWorkflow, runRequest{Definition: definition, By: opts.By, Retry: opts.Retry})
	if err != nil {
		return Ref{}, err
	}
	return Ref{run.GetID(), run.GetRunID()}, nil
}

// HasWorker reports whether Temporal has seen a worker on the task queue in the last few minutes.
func (c *Client) HasWorker(ctx context.Context) (bool, error) {
	about, err := c.temporal.DescribeTaskQueue(ctx, c.queue, enumspb.TASK_QUEUE_TYPE_WORKFLOW)
	return len(about.GetPollers()) > 0, err
}

// Info is a run in brief.
type Info struct {
	Ref
	// Type is its Temporal workflow type.
	Type    string    `json:"type"`
	Status  Status    `json:"status"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
}

func infoOf(e *workflowpb.WorkflowExecutionInfo) Info {
	info := Info{Ref: Ref{e.GetExecution().GetWorkflowId(), e.GetExecution().GetRunId()}, Type: e.GetType().GetName(), Status: Failed, Started: e.GetStartTime().AsTime()}
	if e.GetCloseTime() != nil {
		info.Ended = e.GetCloseTime().AsTime()
	}
	switch e.GetStatus() {
	case enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING:
		info.Status = Running
	case enumspb.WORKFLOW_EXECUTION_STATUS_CANCELED, enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED:
		info.Status = Canceled
	case enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED, enumspb.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW:
		info.Status = cmp.Or(memo[Status](e, statusMemo), Completed)
	}
	return info
}

func memo[T any](e *workflowpb.WorkflowExecutionInfo, key string) (value T) {
	_ = converter.GetDefaultDataConverter().FromPayload(e.GetMemo().GetFields()[key], &value) // one that is absent stays zero
	return value
}

// list visits what a query finds, the open runs and then the latest first, until visit returns false.
func (c *Client) list(ctx context.Context, query string, visit func(*workflowpb.WorkflowExecutionInfo) bool) error {
	for request := (&workflowservice.ListWorkflowExecutionsRequest{Query: query, PageSize: 200}); ; {
		page, err := c.temporal.ListWorkflow(ctx, request)
		for _, execution := range page.GetExecutions() {
			if !visit(execution) {
				return nil
			}
		}
		if request.NextPageToken = page.GetNextPageToken(); err != nil || len(request.NextPageToken) == 0 {
			return err
		}
	}
}

// Runs returns a definition's latest runs and their child workflows, up to limit. Temporal lists a change a moment after it is made.
func (c *Client) Runs(ctx context.Context, definition string, limit int) ([]Info, error) {
	if err := checkID(definition); err != nil {
		return nil, err
	}
	runs, prefix := []Info{}, idPrefix(definition)
	err := c.list(ctx, fmt.Sprintf("WorkflowId STARTS_WITH '%s' AND WorkflowType != '%s'", prefix, batchWorkflow), func(e *workflowpb.WorkflowExecutionInfo) bool {
		// Some databases match without regard to case, or take an underscore for any letter.
		if info := infoOf(e); strings.HasPrefix(info.WorkflowID, prefix) && len(runs) < limit {
			runs = append(runs, info)
		}
		return len(runs) < limit
	})
	return runs, err
}

func (c *Client) about(ctx context.Context, ref Ref) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	description, err := c.temporal.DescribeWorkflow(ctx, ref.WorkflowID, ref.RunID)
	if err != nil {
		return nil, err
	}
	return description.RawResponse, nil
}

// describe finds one of our workflows, and the definition whose run it is a part of.
func (c *Client) describe(ctx context.Context, ref Ref) (about *workflowservice.DescribeWorkflowExecutionResponse, definition string, err error) {
	if !strings.HasPrefix(ref.WorkflowID, "cofferdam") || ref.RunID != "" && uuid.Validate(ref.RunID) != nil {
		return nil, "", ErrNoRun
	}
	if about, err = c.about(ctx, ref); err != nil && !isNotFound(err) {
		return nil, "", err
	}
	root := strings.Split(cmp.Or(about.GetWorkflowExecutionInfo().GetRootExecution().GetWorkflowId(), ref.WorkflowID), ":")
	if err != nil || len(root) < 3 || root[0] != "cofferdam" {
		return nil, "", ErrNoRun
	}
	return about, root[1], nil
}

// Decide answers a fix that awaits approval. Only the first decision counts, and any other is an error.
func (c *Client) Decide(ctx context.Context, fix Ref, d Decision) error {
	about, _, err := c.describe(ctx, fix)
	if err != nil {
		return err
	}
	notWaiting := errors.New("it is not a fix that awaits approval")
	waiting := memo[Approval](about.GetWorkflowExecutionInfo(), approvalMemo)
	if waiting.RunID == "" {
		return notWaiting
	}
	update, err := c.temporal.UpdateWorkflow(ctx, client.UpdateWorkflowOptions{
		WorkflowID: waiting.WorkflowID, RunID: waiting.RunID, UpdateName: decideUpdate, Args: []any{d}, WaitForStage: client.WorkflowUpdateStageCompleted,
	})
	if err == nil {
		err = update.Get(ctx, nil)
	}
	if isNotFound(err) {
		return notWaiting
	} else if err != nil {
		return errors.New(reason(err))
	}
	return nil
}

// Cancel cancels a run, or one part of it, and waits until that has stopped:
// its sandboxes are gone, and nothing more will be published.
func (c *Client) Cancel(ctx context.Context, ref Ref) error {
	about, _, err := c.describe(ctx, ref)
	if err != nil {
		return err
	}
	info := infoOf(about.GetWorkflowExecutionInfo())
	if info.Status == Running {
		if err := c.temporal.CancelWorkflow(ctx, info.WorkflowID, info.RunID); err != nil && !isNotFound(err) {
			return err
		}
		for event, err := range c.Events(ctx, info.Ref, 0) {
			if info.Status = event.Status; err != nil {
				return err
			}
		}
	}
	if info.Status != Canceled {
		return fmt.Errorf("it had already ended, as %s", info.Status)
	}
	return nil
}
