package workflow

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"go.temporal.io/sdk/worker"
	flow "go.temporal.io/sdk/workflow"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/internal/strict"
	"github.com/cofferdam/cofferdam/workflow/cartsync"
)

type syncParams struct {
	Runs           []cartography.Run `json:"module_runs" required:"true"`
	StopOnFailure  bool              `json:"stop_on_failure"`
	TimeoutMinutes int               `json:"timeout_minutes" min:"1" max:"1440"`
}

func (p *syncParams) check(c Catalog, node strict.Node) {
	runs := node.Get("module_runs")
	if len(p.Runs) > cartsync.MaxRuns {
		runs.Fail("module_runs may have %d items at most", cartsync.MaxRuns)
	}
	for i, item := range runs.Items() {
		if err := c.Cartography.Check(p.Runs[i]); err != nil {
			for fault := range strings.Lines(err.Error()) {
				item.Fail("%s", strings.TrimSpace(fault))
			}
		}
	}
}

// migrateModules turns the old form's list of names, which always began with the indexes and ended with the analysis, into module_runs.
func migrateModules(params strict.Node) strict.Node {
	if !params.Get("modules").IsList() {
		return params
	}
	runs := []cartography.Run{{Module: "create-indexes"}}
	for _, name := range params.Get("modules").Items() {
		if name.Text() != "create-indexes" && name.Text() != "analysis" {
			runs = append(runs, cartography.Run{Module: name.Text()})
		}
	}
	return params.Without("modules").With("module_runs", append(runs, cartography.Run{Module: "analysis"}))
}

// plannedSync is a request, and what the engine needs to finish it.
type plannedSync struct {
	Dispatched dispatched       `json:"engine"`
	Request    cartsync.Request `json:"request"`
}

func syncWorkflow() Type {
	return Type{
		Spec:      Spec{Name: syncType, Summary: "Sync the graph", Input: OptionalInput},
		newParams: func() any { return new(syncParams) }, workflow: syncGraph,
		addActivities: func(e *Engine, w worker.Registry) { addActivity(e, w, planSyncActivity, e.planSync) },
	}
}

func (e *Engine) planSync(ctx context.Context, s step) (plannedSync, error) {
	s.Type, s.Input = syncType, value{}
	d, err := dispatch[syncParams](ctx, e, s, 0)
	if err != nil {
		return plannedSync{}, err
	}
	params, owner := d.Call.Params, d.Call.Run.Owner
	for _, run := range params.Runs {
		if tool := "cartography:" + run.Module; !owner.HasTool(tool) {
			return plannedSync{}, final("the owner %q is not granted the tool %s", owner.Name, tool)
		}
	}
	request := cartsync.Request{Runs: params.Runs, StopOnFailure: params.StopOnFailure, Limits: e.opts.Sync}
	request.Timeout = cmp.Or(time.Duration(params.TimeoutMinutes)*time.Minute, request.Timeout)
	return plannedSync{d.Dispatched, request}, nil
}

// syncGraph is the workflow cartography_sync.
func syncGraph(ctx flow.Context, s step) (ActivityResult, error) {
	p, err := do[plannedSync](ctx, s.Run, task{name: planSyncActivity, summary: "Check the modules"}, s)
	if err != nil {
		return ActivityResult{}, err
	}
	result, err := cartsync.Sync(ctx, p.Request)
	if err != nil {
		return ActivityResult{}, err
	}
	var summary []string
	for _, stage := range result.Stages {
		for _, r := range stage.Results {
			summary = append(summary, strings.TrimSuffix(fmt.Sprintf("%s %s: %s", r.Module, r.Status, r.Error), ": "))
		}
	}
	out := Output{Value: result, Summary: strings.Join(summary, "; "), HasErrors: result.Status != cartsync.Completed}
	return endWith(ctx, s.Run, task{name: outputActivity, summary: "Keep the output"}, finished{p.Dispatched, out})
}
