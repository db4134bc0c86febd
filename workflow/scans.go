package workflow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/cofferdam/cofferdam/cartography"
)

const (
	marksFormat = 1
	// marksMemo is the digest of the marks that a run was started for.
	marksMemo   = "scans"
	pollTimeout = time.Minute
)

// marks is the sync of each scan that a definition has last been run for. Times
// are only ever compared with the same scan's, so no clock and no run's length matters.
type marks struct {
	Format int              `json:"format"`
	Scans  map[string]int64 `json:"scans"`
}

// watchScans polls once for each definition that watches. A poll is no workflow, and leaves nothing in Temporal.
func (e *Engine) watchScans(ctx context.Context) error {
	// A file's faults are told with the schedules'.
	shelves, _ := e.opts.shelves()
	var faults []error
	for _, owner := range slices.Sorted(maps.Keys(shelves)) {
		for _, d := range shelves[owner].definitions {
			if len(d.WatchScans) == 0 || d.isDisabled() {
				continue
			} else if err := e.watch(ctx, d); err != nil {
				faults = append(faults, fmt.Errorf("%s: %s", d.ID, reason(err)))
			}
		}
	}
	return errors.Join(faults...)
}

func (e *Engine) watch(ctx context.Context, d Definition) error {
	if e.opts.Graph == nil {
		return errNoGraph
	}
	ctx, cancel := context.WithTimeoutCause(ctx, pollTimeout, fmt.Errorf("timed out at the poll's limit of %s", pollTimeout))
	defer cancel()
	key, seen := digestOf([]byte("scans\x00"+e.queue+"\x00"+d.ID)), marks{Format: marksFormat, Scans: map[string]int64{}}
	record, err := e.opts.Store.Load(ctx, key)
	if err != nil {
		return err
	} else if record != nil && (json.Unmarshal(record, &seen) != nil || seen.Format != marksFormat || seen.Scans == nil) {
		return fmt.Errorf("the record %s is damaged, or of a later release", key)
	}
	isNews := false
	for _, filter := range d.WatchScans {
		scans, err := cartography.Scans(ctx, e.opts.Graph, filter)
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		for name, began := range scans {
			if began > seen.Scans[name] {
				seen.Scans[name], isNews = began, true
			}
		}
	}
	if !isNews {
		return nil
	}
	record, _ = json.Marshal(seen)
	if started, err := e.startFor(ctx, d, digestOf(record)); err != nil || !started {
		return err
	}
	return e.opts.Store.Save(ctx, key, record)
}

// startFor reports whether a run has been started for these marks: now, by another
// worker, or before a crash. While one for earlier marks is under way, the news keeps.
func (e *Engine) startFor(ctx context.Context, d Definition, marksDigest string) (bool, error) {
	id := idPrefix(d.ID) + "run-on-scan"
	last, err := e.about(ctx, Ref{WorkflowID: id})
	switch info := last.GetWorkflowExecutionInfo(); {
	case err != nil && !isNotFound(err):
		return false, err
	case memo[string](info, marksMemo) == marksDigest:
		return true, nil
	case info.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING:
		return false, nil
	}
	_, err = e.temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: id, TaskQueue: e.queue, StaticSummary: d.Name, Memo: map[string]any{marksMemo: marksDigest}, WorkflowExecutionErrorWhenAlreadyStarted: true,
	}, configuredWorkflow, runRequest{Definition: d.ID, By: "a scan"})
	if temporal.IsWorkflowExecutionAlreadyStartedError(err) {
		return false, nil
	}
	return err == nil, err
}
