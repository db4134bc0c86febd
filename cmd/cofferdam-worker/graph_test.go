package main

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/bolttest"
	"github.com/cofferdam/cofferdam/workflow"
)

// alertsGraph has an alert about acme/app, and the mark of its scan, once isLoaded.
func alertsGraph(t *testing.T, isLoaded func() bool) *bolttest.Server {
	properties := map[string]any{
		"repo.fullname": "acme/app", "repo.defaultbranch": "trunk", "alert.dependency_package_ecosystem": "go", "alert.dependency_package_name": lib,
		"alert.dependency_manifest_path": "go.mod", "alert.vulnerable_version_range": "< 1.0.1", "alert.first_patched_version": "1.0.1", "alert.severity": "high",
		"s.grouptype": "GitHubOrganization", "s.syncedtype": "GitHubOrganization", "s.groupid": "acme", "s.lastupdated": 1767225600,
	}
	return bolttest.New(t, func(q bolttest.Query) (answer bolttest.Answer) {
		var row []any
		for _, column := range regexp.MustCompile(`(\w+\.\w+)\)? AS (\w+)`).FindAllStringSubmatch(q.Cypher, -1) {
			answer.Columns, row = append(answer.Columns, column[2]), append(row, properties[column[1]])
		}
		if isLoaded() {
			answer.Rows = [][]any{row}
		}
		return answer
	})
}

func TestSlowTheExamplesTakeASyncToAPullRequest(t *testing.T) {
	w := newWorld(t, "", "")
	server := w.temporal()
	testkit.Must(t, os.CopyFS(w.dir+"/workflows", os.DirFS("../../examples/workflows/graph")))
	program := testkit.NewCartography(t, `[ $module = github ] || exit 0; env | tee loaded; until [ -e finish ]; do sleep 0.1; done`)
	graph := alertsGraph(t, func() bool { return program.Read("loaded") != "" })
	testkit.StartWorker(t, w.dir, []string{
		"PATH=" + os.Getenv("PATH"), "TEMPORAL_ADDRESS=" + server.Address, "WORKER_LISTEN=127.0.0.1:0", "CARTOGRAPHY_BIN=" + program.Program, "CARTOGRAPHY_GITHUB_CONFIG=" + syncCredential,
		"CARTOGRAPHY_NEO4J_URI=" + graph.URI, "CARTOGRAPHY_NEO4J_USER=neo4j", "CARTOGRAPHY_NEO4J_PASSWORD=" + bolttest.Password,
	}, w.secrets(), testkit.Build(t, "cmd/cofferdam-cartography-worker"))
	w.env = append(w.env, "NEO4J_URI="+graph.URI, "NEO4J_PASSWORD="+bolttest.Password, "WORKFLOW_WATCH_POLL_SECONDS=1")
	w.start()

	runs := workflow.NewClient(server.Client, "")
	testkit.Eventually(t, func() bool { return len(w.repo.Pulls()) == 1 })
	testkit.Contains(t, string(w.await(runs, workflow.Ref{WorkflowID: "cofferdam:fix-open-alerts:run-on-scan"}).Result), "1 fixed.", `"ci_status":"passed"`)

	testkit.Write(t, program.Dir, testkit.Files{"finish": ""})
	syncs, err := runs.Runs(t.Context(), "sync-github", 10)
	testkit.Must(t, err)
	syncs = slices.DeleteFunc(syncs, func(run workflow.Info) bool { return strings.HasSuffix(run.WorkflowID, ":synced") })
	synced := w.await(runs, syncs[0].Ref).Result
	testkit.Contains(t, string(synced), "create-indexes completed; github completed", "CARTOGRAPHY_GITHUB_CONFIG=[redacted]")
	testkit.Contains(t, string(w.await(runs, workflow.Ref{WorkflowID: gjson.GetBytes(synced, "triggered_workflows.0.workflow_id").Str}).Result), "1 skipped.")
	testkit.Equal(t, []int{len(program.Starts()), len(w.repo.Pulls())}, []int{2, 1})
	w.checkNothingIsLeft(server.Client)
}
