package workflow

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/internal/strict"
)

// A query on its way to remediation is read this far. Were it to stop at the
// cap, findings that have their pull requests would hide the rest for ever.
const (
	maxCandidates     = 100_000
	maxCandidateBytes = 128 << 20
)

var errNoGraph = final("this worker has no graph; set NEO4J_URI")

type queryParams struct {
	Cypher     string `json:"cypher" required:"true"`
	Parameters []struct {
		Name  string          `json:"name" required:"true"`
		Value json.RawMessage `json:"value"`
	} `json:"parameters"`
}

var oneWord = regexp.MustCompile(`^\s*[\w.-]+\s*$`)

func (p *queryParams) check(_ Catalog, node strict.Node) {
	if oneWord.MatchString(p.Cypher) {
		node.Get("cypher").Fail("%.60q is neither Cypher nor a key of this file's queries", p.Cypher)
	}
	taken := map[string]bool{"input": true}
	for i, item := range node.Get("parameters").Items() {
		name := p.Parameters[i].Name
		if taken[name] {
			item.Fail("the name %.60q is taken; $input is the activity's input", name)
		}
		taken[name] = true
	}
}

func queryType() Type {
	t := builtIn(Spec{Name: queryName, Summary: "Query the graph", Input: OptionalInput, Attempts: 3}, (*Engine).query)
	t.takesWholeRows = true
	return t
}

func (e *Engine) query(ctx context.Context, call Call[queryParams]) (out Output, err error) {
	if e.opts.Graph == nil {
		return out, errNoGraph
	}
	most := limits{rows: call.engine.MaxRows, bytes: e.opts.MaxBytes}
	if call.engine.InTurn {
		most = limits{rows: max(most.rows, maxCandidates), bytes: max(most.bytes, maxCandidateBytes)}
	}
	// One row more shows whether there is a cut.
	q := cartography.Query{Cypher: call.Params.Cypher, Params: map[string]json.RawMessage{}, Expect: most.rows + 1}
	q.Params["input"], _ = json.Marshal(append([]json.RawMessage{}, call.Rows...))
	for _, p := range call.Params.Parameters {
		q.Params[p.Name], _ = json.Marshal(p.Value)
	}
	rows, size := []json.RawMessage{}, 1
	for row, err := range e.opts.Graph.Query(ctx, q) {
		if errors.Is(err, cartography.ErrRefused) {
			return out, final("%v", err)
		} else if err != nil {
			return out, err
		}
		size += len(row) + 1
		if out.cut.Reasons = most.passedBy(len(rows)+1, size); len(out.cut.Reasons) > 0 {
			break
		}
		rows = append(rows, row)
	}
	if out.Value, out.Summary = rows, fmt.Sprintf("%d rows", len(rows)); len(out.cut.Reasons) > 0 {
		out.cut.Truncated, out.Summary = true, out.Summary+", and more that were not read"
	}
	return out, nil
}
