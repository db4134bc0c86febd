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

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	flow "go.temporal.io/sdk/workflow"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

// A batch's history has about a dozen events for each group, and its payloads hold them all.
const (
	batchGroups = 200
	batchBytes  = maxPayload / 2
)

type remediationParams struct {
	// Approval holds each fix for a decision, for ApprovalMinutes at most.
	Approval        bool `json:"approval"`
	ApprovalMinutes int  `json:"approval_minutes" min:"1" max:"43200"`
	// Parallel is how many repositories are worked on at once.
	Parallel int `json:"parallel" min:"1" max:"100"`
}

func (p *remediationParams) Validate() error {
	if p.ApprovalMinutes != 0 && !p.Approval {
		return errors.New("approval_minutes needs approval: true")
	}
	return nil
}

func remediationWorkflow() Type {
	return Type{
		Spec:      Spec{Name: remediationType, Summary: "Open a pull request for each vulnerable package", Input: RequiredInput},
		newParams: func() any { return new(remediationParams) }, workflow: remediate,
		addActivities: func(e *Engine, w worker.Registry) {
			addActivity(e, w, planActivity, e.planBatches)
			addActivity(e, w, loadActivity, func(ctx context.Context, blob string) ([][]findings.Group, error) {
				return get[[][]findings.Group](ctx, e, blob)
			})
			addActivity(e, w, keepActivity, func(ctx context.Context, results []remediation.Result) (string, error) { return e.put(ctx, results) })
			addActivity(e, w, gatherActivity, e.gather)
			addActivity(e, w, proposeActivity, func(ctx context.Context, f fix) (proposed, error) { return e.propose(ctx, f, false) })
			addActivity(e, w, agentActivity, func(ctx context.Context, f fix) (proposed, error) { return e.propose(ctx, f, true) })
			addActivity(e, w, publishActivity, e.publish)
			addActivity(e, w, settleActivity, e.settle)
			addActivity(e, w, pollActivity, e.poll)
			addActivity(e, w, repairActivity, e.repair)
		},
	}
}

// batches is the work of one cve_dependency_remediation, in blobs.
type batches struct {
	Dispatched dispatched `json:"engine"`
	// Work are each the groups of some repositories, and Results are those of the groups so far.
	Work    []string `json:"work"`
	Results []string `json:"results"`

	Approval time.Duration `json:"approval,omitempty"`
	Parallel int           `json:"parallel"`
}

// batch is the payload of a child that fixes one part of the work.
type batch struct {
	Run      Run           `json:"run"`
	Work     string        `json:"work"`
	Approval time.Duration `json:"approval,omitempty"`
	Parallel int           `json:"parallel"`
}

// remediate is the workflow cve_dependency_remediation.
func remediate(ctx flow.Context, s step) (ActivityResult, error) {
	b, err := do[batches](ctx, s.Run, task{name: planActivity, summary: "Group the findings", timeout: 30 * time.Minute}, s)
	if err != nil {
		return ActivityResult{}, err
	}
	var children []child
	var failure error
	results := make([]string, len(b.Work))
	for i, work := range b.Work {
		children = append(children, child{
			name: batchWorkflow, id: fmt.Sprint(flow.GetInfo(ctx).WorkflowExecution.ID, ":", i+1), summary: fmt.Sprintf("Batch %d of %d", i+1, len(b.Work)),
			input: batch{s.Run, work, b.Approval, b.Parallel}, result: &results[i], failed: func(err error) { failure = cmp.Or(failure, err) },
		})
	}
	if err := cmp.Or(runLanes(ctx, 1, [][]child{children}, func() {}), failure); err != nil {
		return ActivityResult{}, err
	}
	b.Work, b.Results = nil, append(b.Results, results...)
	return endWith(ctx, s.Run, task{name: gatherActivity, summary: "Gather the results"}, b)
}

// fixBatch gives each group a child, and returns the blob of their results.
// The groups of one repository go one at a time, so that its cap on open pull requests holds.
func fixBatch(ctx flow.Context, b batch) (string, error) {
	repos, err := do[[][]findings.Group](ctx, b.Run, task{name: loadActivity, summary: "Load the batch"}, b.Work)
	if err != nil {
		return "", err
	}
	var results []*remediation.Result
	lanes := make([][]child, len(repos))
	for i, groups := range repos {
		for _, group := range groups {
			run, result := b.Run, new(remediation.Result)
			// The plan has checked the grant. The whole list would be repeated in every payload.
			run.Owner.Repos, results = []string{group.Repo}, append(results, result)
			lanes[i] = append(lanes[i], child{
				name: fixWorkflow, id: fixID(group), summary: fmt.Sprintf("Fix %s in %s", group.Package, group.Repo),
				input: fix{Run: run, Group: group, Approval: b.Approval}, result: result,
				failed: func(err error) {
					if *result = failedResult(group, reason(err)); temporal.IsWorkflowExecutionAlreadyStartedError(err) {
						*result = settledResult(group, remediation.Skipped, "another run is at work on this package")
					}
				},
			})
		}
	}
	if err := runLanes(ctx, b.Parallel, lanes, func() { freeLane(ctx) }); err != nil {
		return "", err
	}
	return do[string](ctx, b.Run, task{name: keepActivity, summary: "Keep the results"}, results)
}

// fixID is the same for every run and every definition, which is what keeps two from racing.
func fixID(g findings.Group) string {
	id := fixPrefix + strings.ToLower(g.Repo) + ":" + g.Ecosystem + ":" + g.Package
	if len(id) > 200 {
		id = id[:180] + digestOf([]byte(id))[:20]
	}
	return id
}

// child is a workflow for [runLanes] to start.
type child struct {
	name, id, summary string
	input, result     any
	failed            func(error)
}

// runLanes runs some lanes at a time, and the children of a lane in order. A
// child makes way when it ends, or when it calls [freeLane] because only waiting
// is left. allFree is called if any is still waiting when all have made way.
func runLanes(ctx flow.Context, width int, lanes [][]child, allFree func()) error {
	// Nothing here gives up on a cancel: each child must first have cleaned up.
	steady, _ := flow.NewDisconnectedContext(ctx)
	free, running, working := map[string]bool{}, 0, width
	flow.Go(steady, func(steady flow.Context) {
		for id := ""; flow.GetSignalChannel(steady, freeSignal).Receive(steady, &id); {
			free[id] = true
		}
	})
	for range width {
		flow.Go(ctx, func(ctx flow.Context) {
			for len(lanes) > 0 {
				lane := lanes[0]
				lanes = lanes[1:]
				for _, c := range lane {
					if ctx.Err() != nil {
						break
					}
					future := startChild(ctx, c.name, c.id, c.summary, c.input)
					running++
					flow.Go(ctx, func(ctx flow.Context) {
						if err := future.Get(ctx, c.result); err != nil {
							c.failed(err)
						}
						free[c.id], running = true, running-1
					})
					_ = flow.Await(ctx, func() bool { return free[c.id] })
				}
			}
			working--
		})
	}
	if _ = flow.Await(steady, func() bool { return working == 0 }); running > 0 && ctx.Err() == nil {
		allFree()
	}
	_ = flow.Await(steady, func() bool { return running == 0 })
	return ctx.Err()
}

// freeLane lets the parent start its next child. If that fails, it starts when this one ends.
func freeLane(ctx flow.Context) {
	if info := flow.GetInfo(ctx); info.ParentWorkflowExecution != nil {
		_ = flow.SignalExternalWorkflow(ctx, info.ParentWorkflowExecution.ID, info.ParentWorkflowExecution.RunID, freeSignal, info.WorkflowExecution.ID).Get(ctx, nil)
	}
}

func (e *Engine) planBatches(ctx context.Context, s step) (b batches, err error) {
	s.Type = remediationType
	c, err := dispatch[remediationParams](ctx, e, s, e.opts.MaxBytes)
	if err != nil {
		return b, err
	} else if e.opts.Fixer == nil {
		return b, errNoGitHub
	}
	b = batches{Dispatched: c.Dispatched, Parallel: cmp.Or(c.Call.Params.Parallel, 8)}
	if p := c.Call.Params; p.Approval {
		b.Approval = time.Duration(cmp.Or(p.ApprovalMinutes, 24*60)) * time.Minute
	}
	var refused []remediation.Result
	units := slices.DeleteFunc(unitsOf(c.Call.Rows), func(u *unit) bool {
		if u.fault == nil && u.size > batchBytes {
			u.fault = fmt.Errorf("the package's findings have more than %d bytes", batchBytes)
		} else if u.fault == nil && !c.Call.Run.Owner.HasRepo(u.Repo) {
			u.fault = fmt.Errorf("the owner %q is not granted this repository", c.Call.Run.Owner.Name)
		}
		if u.fault != nil {
			// What is not valid could be anything, a URL with a password in it too.
			shown := findings.Group{Ecosystem: shorten(u.Ecosystem, 40), Package: shorten(u.Package, 300)}
			if names.IsRepo(u.Repo) {
				shown.Repo = u.Repo
			}
			refused = append(refused, failedResult(shown, "input phase: "+u.fault.Error()))
		}
		return u.fault != nil
	})
	blob, err := e.put(ctx, refused)
	b.Results = []string{blob}
	for _, repos := range inBatches(units) {
		if err == nil {
			blob, err = e.put(ctx, repos)
			b.Work = append(b.Work, blob)
		}
	}
	return b, err
}

// inBatches splits groups into batches of repositories, the most severe first.
func inBatches(units []*unit) (batches [][][]findings.Group) {
	slices.SortStableFunc(units, func(a, b *unit) int { return b.Weight() - a.Weight() })
	place := map[string]int{}
	for i, u := range slices.Backward(units) {
		place[strings.ToLower(u.Repo)] = i
	}
	slices.SortStableFunc(units, func(a, b *unit) int { return place[strings.ToLower(a.Repo)] - place[strings.ToLower(b.Repo)] })
	var groups, size int
	for i, u := range units {
		// Each row gains the keys that it lacked.
		cost := u.size + 200*len(u.rows)
		if groups, size = groups+1, size+cost; i == 0 || groups > batchGroups || size > batchBytes {
			batches, groups, size = append(batches, nil), 1, cost
		}
		repos := &batches[len(batches)-1]
		if groups == 1 || !strings.EqualFold(u.Repo, units[i-1].Repo) {
			*repos = append(*repos, nil)
		}
		(*repos)[len(*repos)-1] = append((*repos)[len(*repos)-1], u.Group)
	}
	return batches
}

// perDependency is the output of remediation.
type perDependency struct {
	Results []remediation.Result `json:"per_dependency"`
}

func (e *Engine) gather(ctx context.Context, b batches) (ActivityResult, error) {
	// A run whose owner was archived on the way is no success.
	if _, err := e.resolve(ctx, b.Dispatched.Owner.Name); err != nil {
		return ActivityResult{}, err
	}
	var all []remediation.Result
	for _, blob := range b.Results {
		some, err := get[[]remediation.Result](ctx, e, blob)
		if err != nil {
			return ActivityResult{}, err
		}
		all = append(all, some...)
	}
	data, err := json.Marshal(perDependency{all})
	if err != nil {
		return ActivityResult{}, err
	}
	failures := slices.DeleteFunc(slices.Clone(all), remediation.Result.OK)
	result, err := e.result(ctx, b.Dispatched, Output{Summary: remediation.Tally(all), HasErrors: len(failures) > 0}, data)
	if result.Blob != "" {
		news := slices.Concat(failures, slices.DeleteFunc(all, func(r remediation.Result) bool { return !r.OK() || r.Strategy == "" }))
		for news = first(news, 100); result.Value == nil || len(result.Value) > maxInline; news = news[:len(news)*3/4] {
			result.Value, _ = json.Marshal(perDependency{news})
		}
	}
	return result, err
}
