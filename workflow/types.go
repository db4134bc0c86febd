package workflow

import (
	"context"
	"encoding/json"
	"time"

	"go.temporal.io/sdk/worker"
	flow "go.temporal.io/sdk/workflow"
)

// Input says whether an activity type takes an earlier activity's output.
type Input int

// The kinds of input. An activity whose required input has no rows is skipped.
const (
	NoInput Input = iota
	OptionalInput
	RequiredInput
)

// Spec describes an activity type.
type Spec struct {
	// Name is what definitions call it, in snake case.
	Name string
	// Summary says what it does, in a few words, in Temporal's UI.
	Summary string
	Input   Input
	// Timeout and Attempts are for an [ActivityType]. The defaults are five minutes and one attempt.
	Timeout  time.Duration
	Attempts int
}

// Run is what was pinned when a run began.
type Run struct {
	// Ref names the run's own workflow, at the top.
	Ref
	// Definition is the definition's ID.
	Definition string `json:"definition"`
	// Owner holds all that the run may use.
	Owner Owner `json:"owner"`
	// Retry says not to wait out earlier failures.
	Retry bool `json:"retry,omitempty"`
	// Heartbeat is [Options.Heartbeat].
	Heartbeat time.Duration `json:"heartbeat"`
}

// Call is one use of an activity type.
//
// P is a struct of its parameters, which go by their json tags. The tag
// `required:"true"` wants a value, `min` and `max` bound a whole number, and
// `oneof:"a b"` lists what a string may be. If *P has a method Validate() error,
// that is called too. The parameters max_rows and query_return_attribute are the engine's.
type Call[P any] struct {
	Params P `json:"params"`
	// Rows are the input, within the caps.
	Rows []json.RawMessage `json:"rows"`
	Run  Run               `json:"run"`

	engine dispatched
}

// Output is what an activity gives.
type Output struct {
	// Value is anything that marshals as JSON. Later activities take a list as
	// rows, and so too an object with nothing but one list. Any other value is one row.
	Value any `json:"value"`
	// Summary says in a line what came of it.
	Summary string `json:"summary"`
	// HasErrors says that a part of the work failed, which is not worth failing the run for.
	HasErrors bool `json:"has_errors"`

	// cut is one that the activity made itself.
	cut Cut
}

// Type is something that a definition can run.
type Type struct {
	Spec
	newParams     func() any
	addActivities func(*Engine, worker.Registry)
	// workflow is nil for a type that is a single activity.
	workflow any
	// takesWholeRows says not to unwrap its rows unless asked to.
	takesWholeRows bool
}

// step is the payload that starts an activity of a definition.
type step struct {
	Run    Run             `json:"run"`
	Type   string          `json:"type"`
	Params json.RawMessage `json:"params"`
	Input  value           `json:"input"`
	// InputWasCut says that the activity which gave Input left rows out.
	InputWasCut bool `json:"input_was_cut,omitempty"`
	// FeedsFixes says that its rows end up in remediation.
	FeedsFixes bool `json:"feeds_fixes,omitempty"`
}

// ActivityType makes a type that runs as one Temporal activity, with heartbeats.
func ActivityType[P any](spec Spec, run func(context.Context, Call[P]) (Output, error)) Type {
	return builtIn(spec, func(_ *Engine, ctx context.Context, call Call[P]) (Output, error) { return run(ctx, call) })
}

func builtIn[P any](spec Spec, run func(*Engine, context.Context, Call[P]) (Output, error)) Type {
	return Type{Spec: spec, newParams: func() any { return new(P) }, addActivities: func(e *Engine, w worker.Registry) {
		addActivity(e, w, typeActivity+spec.Name, func(ctx context.Context, s step) (ActivityResult, error) {
			s.Type = spec.Name
			d, err := dispatch[P](ctx, e, s, e.opts.MaxBytes)
			if err != nil {
				return ActivityResult{}, err
			}
			d.Call.engine = d.Dispatched
			out, err := run(e, ctx, d.Call)
			if err != nil {
				return ActivityResult{}, err
			}
			return e.finish(ctx, d.Dispatched, out)
		})
	}}
}

// ChildType makes a type that runs as a child workflow of that name, so run
// must be deterministic. Register its own activities on the worker yourself. Its
// rows and its output travel in payloads, so rows are cut to 1,000,000 bytes at most.
func ChildType[P any](spec Spec, run func(flow.Context, Call[P]) (Output, error)) Type {
	return Type{
		Spec: spec, newParams: func() any { return new(P) }, addActivities: func(*Engine, worker.Registry) {},
		workflow: func(ctx flow.Context, s step) (ActivityResult, error) {
			s.Type = spec.Name
			d, err := do[called[P]](ctx, s.Run, task{name: dispatchActivity, summary: "Check the parameters, and take the rows"}, s)
			if err != nil {
				return ActivityResult{}, err
			}
			out, err := run(ctx, d.Call)
			if err != nil {
				return ActivityResult{}, err
			}
			return endWith(ctx, s.Run, task{name: outputActivity, summary: "Keep the output"}, finished{d.Dispatched, out})
		},
	}
}

// endWith runs the activity that gives a workflow type's result, and lists the workflow under that status.
func endWith(ctx flow.Context, run Run, t task, in any) (ActivityResult, error) {
	result, err := do[ActivityResult](ctx, run, t, in)
	if err != nil {
		return result, err
	}
	return result, flow.UpsertMemo(ctx, map[string]any{statusMemo: result.Status})
}
