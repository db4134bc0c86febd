package workflow

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/internal/strict"
)

// maxPayload is what may go in a payload, well within Temporal's own limit of 2 MB.
const maxPayload = 1_000_000

// common is the parameters that every type has.
type common struct {
	MaxRows int `json:"max_rows" min:"1"`
	// Attribute names the column that holds each row. Unset, it is "details" for the rows that have that.
	Attribute *string `json:"query_return_attribute"`
}

// dispatched is what the engine must know of a call to finish it.
type dispatched struct {
	Owner   Owner `json:"owner"`
	MaxRows int   `json:"max_rows"`
	Cut     Cut   `json:"cut"`
	InTurn  bool  `json:"in_turn,omitempty"`
	// Dropped counts the rows that lacked the attribute.
	Dropped int `json:"dropped,omitempty"`
}

type called[P any] struct {
	Dispatched dispatched `json:"engine"`
	Call       Call[P]    `json:"call"`
}

type finished struct {
	Dispatched dispatched `json:"engine"`
	Output     Output     `json:"output"`
}

// dispatch checks a step as if nobody had, and takes its rows.
func dispatch[P any](ctx context.Context, e *Engine, s step, maxBytes int) (c called[P], err error) {
	if s.Run.Owner, err = e.permit(ctx, s.Run, s.Type); err != nil {
		return c, err
	}
	t, _ := e.opts.find(s.Type)
	file := strict.Read(s.Type, bytes.NewReader(s.Params))
	var shared common
	for _, params := range file.Documents {
		s.Params, shared = e.opts.readParams(t, params)
	}
	if err := cmp.Or(file.Err(), json.Unmarshal(s.Params, &c.Call.Params)); err != nil {
		return c, final("the parameters are not valid: %v", err)
	}
	d := &c.Dispatched
	c.Call.Run, d.Owner, d.MaxRows = s.Run, s.Run.Owner, cmp.Or(shared.MaxRows, e.opts.maxRows())
	d.InTurn = s.FeedsFixes || s.Type == remediationType
	data, err := e.load(ctx, s.Input)
	if err != nil {
		return c, err
	}
	var rows []json.RawMessage
	for _, row := range rowsOf(data) {
		switch name := shared.Attribute; {
		case name == nil && !t.takesWholeRows:
			rows = append(rows, unwrap(row))
		case name == nil || *name == "":
			rows = append(rows, row)
		case gjson.GetBytes(row, gjson.Escape(*name)).IsObject():
			rows = append(rows, json.RawMessage(gjson.GetBytes(row, gjson.Escape(*name)).Raw))
		default:
			d.Dropped++
		}
	}
	c.Call.Rows, d.Cut, err = e.cut(ctx, rows, limits{d.MaxRows, maxBytes, d.InTurn, d.Owner})
	return c, err
}

// permit checks that a type is enabled and granted. It returns the run's grants, less any that have since been taken away.
func (e *Engine) permit(ctx context.Context, run Run, typeName string) (Owner, error) {
	if _, err := e.opts.find(typeName); err != nil {
		return Owner{}, final("%v", err)
	}
	now, err := e.resolve(ctx, ownerOf(run.Definition))
	if err != nil {
		return Owner{}, err
	} else if now.Name != run.Owner.Name || !names.Matches(run.Owner.Types, typeName) || !names.Matches(now.Types, typeName) {
		return Owner{}, final("the owner %q is not granted the type %s", run.Owner.Name, typeName)
	}
	run.Owner.now = &now
	return run.Owner, nil
}

func (e *Engine) dispatchInline(ctx context.Context, s step) (called[json.RawMessage], error) {
	return dispatch[json.RawMessage](ctx, e, s, min(e.opts.MaxBytes, maxPayload))
}

func (e *Engine) finishInline(ctx context.Context, f finished) (ActivityResult, error) {
	return e.finish(ctx, f.Dispatched, f.Output)
}

// finish cuts an output to the caps, and keeps it.
func (e *Engine) finish(ctx context.Context, d dispatched, out Output) (ActivityResult, error) {
	data, err := json.Marshal(out.Value)
	if err != nil {
		return ActivityResult{}, final("the output is not JSON: %v", err)
	}
	if data[0] == '[' {
		rows, cut, err := e.cut(ctx, rowsOf(data), limits{d.MaxRows, e.opts.MaxBytes, d.InTurn, d.Owner})
		if err != nil {
			return ActivityResult{}, err
		}
		data, _ = json.Marshal(append([]json.RawMessage{}, rows...))
		d.Cut = d.Cut.and(out.cut).and(cut)
	} else if len(data) > e.opts.MaxBytes {
		return ActivityResult{}, final("the output has %d bytes, and is not a list that could be cut to the limit of %d", len(data), e.opts.MaxBytes)
	}
	return e.result(ctx, d, out, data)
}

func (e *Engine) result(ctx context.Context, d dispatched, out Output, data []byte) (r ActivityResult, err error) {
	r = ActivityResult{Status: Completed, Summary: shorten(e.secrets.String(out.Summary), 2000), RowCount: len(rowsOf(data)), Cut: d.Cut}
	if d.Dropped > 0 {
		out.HasErrors, r.Summary = true, fmt.Sprintf("%s; %d rows lack the query_return_attribute", r.Summary, d.Dropped)
	}
	if out.HasErrors {
		r.Status = CompletedWithErrors
	}
	r.value, err = e.keep(ctx, []byte(e.secrets.String(string(data))))
	return r, err
}
