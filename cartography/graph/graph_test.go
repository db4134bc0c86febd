package graph_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/cartography/graph"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/bolttest"
	"github.com/cofferdam/cofferdam/sandbox"
)

type object = map[string]any

func connect(t *testing.T, uri string, opts graph.Options) *graph.Client {
	client, err := graph.New(uri, &opts)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, client.Close(context.WithoutCancel(t.Context()))) })
	return client
}

func scripted(t *testing.T, answer bolttest.Answer) (*bolttest.Server, *graph.Client) {
	server := bolttest.New(t, func(bolttest.Query) bolttest.Answer { return answer })
	return server, connect(t, server.URI, graph.Options{Password: sandbox.NewSecret(bolttest.Password), Database: "assets"})
}

func all(ctx context.Context, client *graph.Client, q cartography.Query) (rows []string, _ error) {
	for row, err := range client.Query(ctx, q) {
		if err != nil {
			return rows, err
		}
		rows = append(rows, string(row))
	}
	return rows, nil
}

// values are as a server packs them, as Cypher spells them, and as they must come out.
var values = []struct {
	packed       any
	cypher, want string
}{
	{math.MaxInt64, "9223372036854775807", "9223372036854775807"},
	{[]any{nil, true, 1.5, object{"a": "é"}}, "[null, true, 1.5, {a: 'é'}]", `[null,true,1.5,{"a":"é"}]`},
	{math.Inf(1), "1.0/0.0", `"+Inf"`},
	{[]byte("hi"), "", `"aGk="`},
	{bolttest.Of('D', 20454), "date('2026-01-01')", `"2026-01-01"`},
	{bolttest.Of('t', 3_723_500_000_000), "localtime('01:02:03.5')", `"01:02:03.5"`},
	{bolttest.Of('T', 3_723_000_000_000, 7200), "time('01:02:03+02:00')", `"01:02:03+02:00"`},
	{bolttest.Of('d', 1767225600, 5), "localdatetime('2026-01-01T00:00:00.000000005')", `"2026-01-01T00:00:00.000000005"`},
	{bolttest.Of('I', 1767225600, 0, 3600), "datetime('2026-01-01T01:00:00+01:00')", `"2026-01-01T01:00:00+01:00"`},
	{bolttest.Of('E', 1, 2, 3, 0), "duration('P1M2DT3S')", `"P1M2DT3S"`},
	{bolttest.Of('X', 7203, 1.0, 2.0), "point({x: 1, y: 2})", `{"srid":7203,"x":1,"y":2}`},
	{node(1, object{"seen": []any{bolttest.Of('D', 0)}}), "", `{"seen":["1970-01-01"]}`},
	{bolttest.Of('R', 9, 1, 2, "OWNS", object{"since": 3}, "9", "1", "2"), "", `{"since":3}`},
	// From a to b, and back against the arrow.
	{bolttest.Of('P', []any{node(1, object{"n": "a"}), node(2, object{"n": "b"})}, []any{bolttest.Of('r', 9, "OWNS", object{"r": 9}, "9")}, []any{1, 1, -1, 0}), "", `[{"n":"a"},{"r":9},{"n":"b"},{"r":9},{"n":"a"}]`},
}

func node(id int, properties object) bolttest.Struct {
	return bolttest.Of('N', id, []any{"Thing"}, properties, fmt.Sprint(id))
}

func TestValuesBecomePlainJSON(t *testing.T) {
	answer, want := bolttest.Answer{Columns: []any{"v"}}, []string{}
	for _, v := range values {
		answer.Rows, want = append(answer.Rows, []any{v.packed}), append(want, `{"v":`+v.want+`}`)
	}
	_, client := scripted(t, answer)
	got, err := all(t.Context(), client, cartography.Query{Cypher: "RETURN v"})
	testkit.Must(t, err)
	testkit.Equal(t, got, want)
}

func TestParametersAreBoundInAReadTransaction(t *testing.T) {
	server, client := scripted(t, bolttest.Answer{})
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	_, err := all(ctx, client, cartography.Query{Cypher: "RETURN $text", Params: map[string]json.RawMessage{
		"text": []byte(`"' DETACH DELETE n //"`), "input": []byte(`[{"id": 9007199254740993, "score": -0.5, "low": -300, "none": null}]`),
	}})
	testkit.Must(t, err)
	q := server.Queries()[0]
	testkit.Equal(t, []any{q.Cypher, q.Transaction["mode"], q.Transaction["db"], q.Transaction["tx_timeout"] != nil, q.Committed}, []any{"RETURN $text", "r", "assets", true, false})
	testkit.Equal(t, q.Params, object{"text": "' DETACH DELETE n //", "input": []any{object{"id": 9007199254740993, "score": -0.5, "low": -300, "none": nil}}})
}

func TestRowsThatAreNotTakenAreNotFetched(t *testing.T) {
	answer := bolttest.Answer{Columns: []any{"n"}}
	for n := range 5000 {
		answer.Rows = append(answer.Rows, []any{n})
	}
	server, client := scripted(t, answer)
	for row, err := range client.Query(t.Context(), cartography.Query{Expect: 3}) {
		if testkit.Must(t, err); string(row) == `{"n":2}` {
			break
		}
	}
	rows, err := all(t.Context(), client, cartography.Query{})
	testkit.Must(t, err)
	testkit.Equal(t, []int{server.Queries()[0].Sent, len(rows)}, []int{3, 5000})
}

func TestAFaultIsNeverAShortResult(t *testing.T) {
	for code, isFinal := range map[string]bool{"Neo.ClientError.Statement.AccessMode": true, "Neo.TransientError.General.OutOfMemoryError": false} {
		_, client := scripted(t, bolttest.Answer{Columns: []any{"n"}, Rows: [][]any{{1}}, Fault: code})
		_, err := all(t.Context(), client, cartography.Query{})
		testkit.ErrorSays(t, err, code)
		testkit.Equal(t, errors.Is(err, cartography.ErrRefused), isFinal)
	}
	server, _ := scripted(t, bolttest.Answer{})
	_, err := all(t.Context(), connect(t, server.URI, graph.Options{}), cartography.Query{})
	testkit.ErrorSays(t, err, "Unauthorized")
	for _, uri := range []string{"bolt://neo4j:hunter2@host", "host:7687", "https://host"} {
		if _, err := graph.New(uri, nil); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", uri, err)
		}
	}
}

func TestLive(t *testing.T) {
	if os.Getenv("NEO4J_URI") == "" {
		t.Skip("set NEO4J_URI, NEO4J_USER and NEO4J_PASSWORD to try a real server; nothing is written to it")
	}
	client := connect(t, os.Getenv("NEO4J_URI"), graph.Options{User: os.Getenv("NEO4J_USER"), Password: sandbox.NewSecret(os.Getenv("NEO4J_PASSWORD"))})
	for _, v := range values {
		if v.cypher != "" {
			got, err := all(t.Context(), client, cartography.Query{Cypher: "RETURN " + v.cypher + " AS v"})
			testkit.Must(t, err)
			testkit.Equal(t, got, []string{`{"v":` + v.want + `}`})
		}
	}
	_, err := all(t.Context(), client, cartography.Query{Cypher: "CREATE (:CofferdamTest)"})
	testkit.ErrorSays(t, err, "AccessMode")
	_, err = cartography.Scans(t.Context(), client, cartography.ScanFilter{})
	testkit.Must(t, err)
}
