package cartography

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"regexp/syntax"
	"slices"
)

// Graph reads what the modules wrote. Package graph has the one for Neo4j.
type Graph interface {
	// Query yields each row as a JSON object of its columns, in a read transaction
	// that ends when the caller stops. An error is the last thing that it yields.
	Query(ctx context.Context, q Query) iter.Seq2[json.RawMessage, error]
}

// Query is Cypher, and the values that are bound to its parameters.
type Query struct {
	Cypher string
	Params map[string]json.RawMessage
	// Expect is how many rows the caller may want, so that no more are fetched. Zero means many.
	Expect int
}

// ScanFilter picks scans. Each field is a regular expression for a whole value, and an empty one matches any.
type ScanFilter struct {
	GroupType  string `json:"grouptype,omitempty"`
	SyncedType string `json:"syncedtype,omitempty"`
	GroupID    string `json:"groupid,omitempty"`
}

// Validate reports an expression that is malformed. They are Java's, so what only Go lacks is left to the server.
func (f ScanFilter) Validate() error {
	for _, pattern := range []string{f.GroupType, f.SyncedType, f.GroupID} {
		_, err := syntax.Parse(pattern, syntax.Perl)
		if bad, ok := errors.AsType[*syntax.Error](err); ok && slices.Contains([]syntax.ErrorCode{syntax.ErrMissingBracket, syntax.ErrMissingParen, syntax.ErrMissingRepeatArgument, syntax.ErrUnexpectedParen}, bad.Code) {
			return fmt.Errorf("%.80q is not a regular expression, such as GitHub.*: %s", pattern, bad.Code)
		}
	}
	return nil
}

const maxScans = 100_000

// Scans returns when the latest sync of each matching scan began, in Unix seconds, by a name for the scan.
func Scans(ctx context.Context, graph Graph, f ScanFilter) (map[string]int64, error) {
	q := Query{Params: map[string]json.RawMessage{}, Cypher: `MATCH (s:SyncMetadata)
WHERE s.grouptype =~ $grouptype AND s.syncedtype =~ $syncedtype AND toString(s.groupid) =~ $groupid
RETURN s.grouptype AS grouptype, s.syncedtype AS syncedtype, toString(s.groupid) AS groupid, toInteger(s.lastupdated) AS lastupdated`}
	for name, pattern := range map[string]string{"grouptype": f.GroupType, "syncedtype": f.SyncedType, "groupid": f.GroupID} {
		q.Params[name], _ = json.Marshal(cmp.Or(pattern, ".*"))
	}
	scans := map[string]int64{}
	for row, err := range graph.Query(ctx, q) {
		var scan struct {
			ScanFilter
			LastUpdated int64
		}
		if err = cmp.Or(err, json.Unmarshal(row, &scan)); err != nil {
			return nil, err
		} else if len(scans) == maxScans {
			return nil, fmt.Errorf("more than %d scans match", maxScans)
		}
		name := scan.GroupType + " " + scan.SyncedType + " " + scan.GroupID
		scans[name] = max(scans[name], scan.LastUpdated)
	}
	return scans, nil
}
