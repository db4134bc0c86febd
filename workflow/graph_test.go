package workflow_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.temporal.io/sdk/worker"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/cartography/graph"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/bolttest"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/workflow"
	"github.com/cofferdam/cofferdam/workflow/cartsync"
)

func (r *rig) graph(script func(bolttest.Query) bolttest.Answer) *bolttest.Server {
	server := bolttest.New(r.t, script)
	client, err := graph.New(server.URI, &graph.Options{Password: sandbox.NewSecret(bolttest.Password)})
	testkit.Must(r.t, err)
	r.t.Cleanup(func() { _ = client.Close(context.WithoutCancel(r.t.Context())) })
	r.opts.Graph = client
	return server
}

func TestQueries(t *testing.T) {
	r := newRig(t, files{"all.yaml": `queries: {many: MATCH many}
workflows:
  - name: Chain
    stages:
      - activities: [{type: query, output: first, parameters: {cypher: many, max_rows: 2}}]
      - activities: [{type: query, input: first, output: second, parameters: {cypher: MATCH none, parameters: [{name: cutoff, value: "2026-01-01"}, {name: most, value: [5]}]}}]
  - {name: Writes, stages: [{activities: [{type: query, output: rows, parameters: {cypher: CREATE (n)}}]}]}
  - name: Fixes
    stages:
      - activities: [{type: query, output: alerts, parameters: {cypher: many, max_rows: 2}}]
      - activities: [{type: cve_dependency_remediation, input: alerts, output: fixes}]`})
	server := r.graph(func(q bolttest.Query) bolttest.Answer {
		answer := bolttest.Answer{Columns: []any{"details"}, Fault: map[string]string{"CREATE (n)": "Neo.ClientError.Statement.AccessMode"}[q.Cypher]}
		for n := range map[string]int{"MATCH many": 9}[q.Cypher] {
			answer.Rows = append(answer.Rows, []any{map[string]any{"repo": "acme/a", "ecosystem": "npm", "package": fmt.Sprint("open-", n), "patched_version": "1.0.1", "severity": map[int]string{8: "critical"}[n]}})
		}
		return answer
	})
	r.work()

	testkit.Equal(t, r.run("chain", workflow.Completed).get("activity_results.#.[row_count,truncated_reasons]"), `[[2,["row_limit"]],[0]]`)
	testkit.Contains(t, r.run("writes", workflow.Failed).Error, "AccessMode")
	asked := server.Queries()
	testkit.Equal(t, []int{len(asked), asked[0].Sent, len(asked[1].Params["input"].([]any))}, []int{3, 3, 2})
	testkit.Contains(t, fmt.Sprint(asked[1].Params), "cutoff:2026-01-01", "input:[map[details:map[", "most:[5]")

	// The rows that have their pull requests do not hide the others.
	testkit.Equal(t, r.run("fixes", workflow.Completed).fixes(), []string{"open-8 skipped", "open-0 skipped"})
	testkit.Equal(t, r.run("fixes", workflow.Completed).fixes(), []string{"open-1 skipped", "open-2 skipped"})
}

func TestAWatchMissesNoSyncAndQueuesNoCopy(t *testing.T) {
	r := newRig(t, one(`
  - {name: Watch, watch_scans: [{grouptype: Git.*}], stages: [{activities: [{type: hold, output: held}]}]}
  - {name: Off, enabled: false, watch_scans: [{grouptype: never}], stages: [{activities: [{type: hold, output: held}]}]}`))
	var ours, theirs atomic.Int64
	var isDown atomic.Bool
	server := r.graph(func(q bolttest.Query) bolttest.Answer {
		testkit.Equal(t, q.Params, map[string]any{"grouptype": "Git.*", "syncedtype": ".*", "groupid": ".*"})
		answer := bolttest.Answer{Columns: []any{"grouptype", "syncedtype", "groupid", "lastupdated"}, Rows: [][]any{{"GitHub", "org", "ours", int(ours.Load())}, {"GitHub", "org", "theirs", int(theirs.Load())}}}
		if isDown.Load() {
			answer.Fault = "Neo.TransientError.General.DatabaseUnavailable"
		}
		return answer
	})
	release := make(chan struct{})
	r.opts.WatchEvery, r.opts.Types = 20*time.Millisecond, []workflow.Type{workflow.ActivityType(workflow.Spec{Name: "hold"}, func(ctx context.Context, _ workflow.Call[struct{}]) (workflow.Output, error) {
		select {
		case <-release:
		case <-ctx.Done():
		}
		return workflow.Output{}, nil
	})}
	stop, stopOther := r.work(), r.work()
	expectRuns := func(want int) {
		t.Helper()
		testkit.Eventually(t, func() bool { return len(r.with("audit run_started a scan")) >= want })
		polls := len(server.Queries())
		testkit.Eventually(t, func() bool { return len(server.Queries()) > polls+20 })
		testkit.Equal(t, len(r.with("audit run_started")), want)
	}
	expectRuns(0)
	ours.Store(1000)
	expectRuns(1)

	// During the run, two syncs begin, on a clock that is behind.
	theirs.Store(10)
	expectRuns(1)
	theirs.Store(20)
	expectRuns(1)
	close(release)
	expectRuns(2)
	r.await(workflow.Ref{WorkflowID: "cofferdam:watch:run-on-scan"}, workflow.Completed)

	stop()
	stopOther()
	r.work()
	expectRuns(2)
	isDown.Store(true)
	ours.Store(2000)
	expectRuns(2)
	testkit.Equal(t, strings.Count(fmt.Sprint(r.with("log ")), "DatabaseUnavailable"), 1)
	isDown.Store(false)
	expectRuns(3)
	testkit.Eventually(t, func() bool {
		listed, _ := r.Runs(t.Context(), "watch", 50)
		return len(listed) == 3
	})
}

func TestASyncRunsWhatItsOwnerIsGranted(t *testing.T) {
	sync := func(name, activity string) string {
		return fmt.Sprintf("\n  - {name: %s, stages: [{activities: [{output: synced, %s}]}]}", name, activity)
	}
	r := newRig(t, one(
		sync("stops", "type: cartography_sync, parameters: {stop_on_failure: true, module_runs: [{module: ontology, params: {ontology_users_source: okta}}, {module: github}, {module: analysis}]}"),
		sync("old", "type: workflow, parameters: {workflow: cartography_sync, modules: [ontology]}"),
		sync("ungranted", "type: cartography_sync, parameters: {module_runs: [{module: ontology}, {module: aws}]}"),
	))
	program := testkit.NewCartography(t, "")
	testkit.Write(t, program.Dir, files{"owners": `owners: [{name: default, types: ["*"], tools: ["cartography:[cgo]*", cartography:analysis]}]`})
	r.opts.Owners = workflow.OwnersFile(program.Dir + "/owners")
	runner, err := cartography.New(cartography.Options{Program: program.Program, Getenv: func(name string) string {
		return map[string]string{"PATH": os.Getenv("PATH"), "CARTOGRAPHY_NEO4J_URI": "bolt://graph.test"}[name]
	}})
	syncWorker := worker.New(r.server.Client, cartsync.DefaultTaskQueue, worker.Options{})
	defer cartsync.Register(syncWorker, runner, nil)()
	testkit.Must(t, err, syncWorker.Start())
	defer syncWorker.Stop()
	r.work()

	testkit.Contains(t, r.run("ungranted", workflow.Failed).Error, "not granted the tool cartography:aws")
	stopped := r.run("stops", workflow.CompletedWithErrors)
	testkit.Equal(t, stopped.get("activity_results.0.value.[status,stages.#.results.0.status]"), `["stopped_on_failure",["completed","failed","skipped"]]`)
	testkit.Contains(t, stopped.get("activity_results.0.summary"), "github failed: refused: the module github needs CARTOGRAPHY_GITHUB_CONFIG")
	testkit.Equal(t, r.run("old", workflow.Completed).get("activity_results.0.summary"), "create-indexes completed; ontology completed; analysis completed")
	testkit.Equal(t, []any{len(program.Starts()), program.Starts()[0].Args[2]}, []any{4, "--ontology-users-source=okta"})
	r.record("sync", stopped.Ref)
}
