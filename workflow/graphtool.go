package workflow

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/headless"
)

const (
	graphToolName = "graph__query"
	maxToolRows   = 200
	maxToolBytes  = 60_000
)

// reachesOut finds all by which Cypher in a read transaction could call another host, and all that could disguise that:
// files, procedures, plug-ins' functions, administration, comments and escapes. It does not parse, so it errs on the side of refusing.
var reachesOut = regexp.MustCompile(`(?i)load\W*csv|(^|[^a-z_.])(call|use|show|terminate)\b|\.[^!-~]*\w+[^!-~]*\(|/[/*]|[\\\x60]`)

type graphArgs struct {
	Cypher string         `json:"cypher"`
	Params map[string]any `json:"parameters,omitempty"`
}

type graphRows struct {
	Rows      []json.RawMessage `json:"rows"`
	Truncated bool              `json:"truncated,omitempty"`
}

func graphTool(graph cartography.Graph) headless.Tool {
	const description = "Read Cartography's Neo4j graph with Cypher. Pass text as parameters. CALL, LOAD CSV, functions with a dot in their name, comments, backticks and backslashes are refused."
	return headless.Func(graphToolName, description, headless.ReadOnly, func(ctx context.Context, _ headless.Call, args graphArgs) (found graphRows, _ error) {
		if part := reachesOut.FindString(args.Cypher); part != "" {
			return found, fmt.Errorf("the query may not hold %q; if that is text, pass it as a parameter", part)
		}
		q, size := cartography.Query{Cypher: args.Cypher, Params: map[string]json.RawMessage{}, Expect: maxToolRows + 1}, 0
		for name, value := range args.Params {
			q.Params[name], _ = json.Marshal(value)
		}
		found.Rows = []json.RawMessage{}
		for row, err := range graph.Query(ctx, q) {
			if size += len(row); err != nil {
				return found, err
			} else if found.Truncated = len(found.Rows) == maxToolRows || size > maxToolBytes; found.Truncated {
				break
			}
			found.Rows = append(found.Rows, row)
		}
		return found, nil
	})
}
