package workflow_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"
	"go.temporal.io/sdk/client"
	flow "go.temporal.io/sdk/workflow"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/workflow"
)

type countParams struct {
	Times int `json:"times" required:"true" min:"1"`
}

// count is an embedder's own workflow.
var count = workflow.ChildType(workflow.Spec{Name: "count", Input: workflow.OptionalInput}, func(_ flow.Context, call workflow.Call[countParams]) (workflow.Output, error) {
	return workflow.Output{Value: len(call.Rows) * call.Params.Times, Summary: "counted"}, nil
})

func TestStagesOutputsAndFailures(t *testing.T) {
	r := newRig(t, files{"rows.json": `[{"ecosystem": "npm", "package": "a", "patched_version": "1"}]`, "all.yml": `workflows:
  - name: Whole
    trigger_workflows: [Next, whole, next, absent]
    stages:
      - activities: [{type: meet, output: left}, {type: meet, output: right}, {type: dependabot_alerts, output: none, parameters: {repos: [a/b]}}]
      - activities:
          - {type: workflow, input: left, output: counted, parameters: {workflow: count, times: 10}}
          - {type: log, input: right, output: logged, parameters: {log_attrs: [n], message: audit, level: warning}}
          - {type: cve_dependency_remediation, input: none, output: fixes}
          - {type: count, input: left, output: nested, parameters: {times: 1, query_return_attribute: details}}
  - {name: Next, trigger_workflows: [whole], stages: [{activities: [{type: findings_file, output: rows, parameters: {path: rows.json, repo: acme/a}}]}]}
  - name: Fails
    trigger_workflows: [next]
    stages:
      - activities: [{type: findings_file, output: bad, parameters: {path: absent.json}}, {type: count, output: beside, parameters: {times: 1}}]
      - activities: [{type: count, output: never, parameters: {times: 1}}]`})
	var both sync.WaitGroup
	both.Add(2)
	r.opts.Types = []workflow.Type{count, workflow.ActivityType(workflow.Spec{Name: "meet"}, func(context.Context, workflow.Call[struct{}]) (workflow.Output, error) {
		both.Done()
		both.Wait()
		return workflow.Output{Value: []any{map[string]int{"n": 1}, map[string]any{"details": map[string]int{"n": 2}}}}, nil
	})}
	r.work()

	whole := r.run("whole", workflow.CompletedWithErrors)
	testkit.Equal(t, whole.get("activity_results.#.status"), `["completed","completed","completed","completed","completed","skipped","completed_with_errors"]`)
	testkit.Equal(t, whole.get("[last_run_status,activity_results.3.type,activity_results.3.value,activity_results.6.value]"), `["success_with_errors","count",20,1]`)
	testkit.Contains(t, fmt.Sprint(r.with("log ")), "level=WARN msg=row definition=whole message=audit row.n=1", "row.n=2")
	testkit.Contains(t, whole.get("not_triggered"), "no valid definition with the ID absent")
	next := r.await(workflow.Ref{WorkflowID: whole.get("triggered_workflows.0.workflow_id")}, workflow.Completed)
	testkit.Equal(t, next.get("[last_run_status,triggered_workflows,activity_results.0.value.0.repo]"), `["success","acme/a"]`)

	failed := r.run("fails", workflow.Failed)
	testkit.Contains(t, failed.Error, "bad (findings_file): ", "absent.json")
	testkit.Equal(t, failed.get("[last_run_status,activity_results.#.status,triggered_workflows]"), `["failure",["failed","completed"]]`)
	testkit.Contains(t, r.run("unknown", workflow.Failed).Error, "no valid definition with the ID unknown")
	testkit.Equal(t, r.with("audit run_refused"), []string{" tester"})
	testkit.Equal(t, len(r.with("audit run_ended")), 3)
	r.record("whole", whole.Ref)
	r.record("fails", failed.Ref)
}

func TestAnOwnerReachesOnlyWhatItIsGranted(t *testing.T) {
	const steal = `[{"repo": "acme/web", "ecosystem": "npm", "package": "stolen", "patched_version": "1"}]`
	source := func(name, activity string) string {
		return fmt.Sprintf("\n  - {name: %s, stages: [{activities: [{output: rows, %s}]}, {activities: [{type: cve_dependency_remediation, input: rows, output: fixes}]}]}", name, activity)
	}
	r := newRig(t, files{
		"web/all.yaml": "workflows:" + pipeline("Theirs", "", ""), "web/rows.json": steal, "top.yaml": "workflows:" + source("peek", "type: findings_file, parameters: {path: peek.json}"), "peek.json": "-> web/rows.json",
		"nobody/all.yaml": "workflows:" + pipeline("x", "", ""),
		"pay/rows.json":   steal, "pay/link.json": "-> ../web/rows.json",
		"pay/all.yaml": "workflows:" + pipeline("Ours", "", "trigger_workflows: [web.theirs]") +
			source("named", "type: dependabot_alerts, parameters: {repos: [acme/web]}") + source("file", "type: findings_file, parameters: {path: rows.json}") +
			source("link", "type: findings_file, parameters: {path: link.json}") + source("type", "type: count, parameters: {times: 1}"),
	})
	owners := t.TempDir() + "/owners.yaml"
	grant := func(rest string) {
		testkit.Must(t, os.WriteFile(owners, []byte("owners: [{name: default, types: ['*']}, {name: web, repos: ['*'], types: ['*']}, {name: pay, types: [dependabot_alerts, findings_file, 'cve_*'], "+rest+"}]"), 0o600))
	}
	grant("repos: [ACME/pay-*]")
	r.opts.Owners, r.opts.Types = workflow.OwnersFile(owners), []workflow.Type{count}
	r.alert("acme/pay-api own", "acme/web other")
	r.work()

	ours := r.run("pay.ours", workflow.CompletedWithErrors)
	testkit.Equal(t, ours.fixes(), []string{"own fixed"})
	testkit.Equal(t, strings.Contains(string(ours.Result), "acme/web"), false)
	testkit.Contains(t, ours.get("not_triggered"), "pay.web-theirs")
	testkit.Contains(t, string(r.run("pay.file", workflow.CompletedWithErrors).Result), `input phase: the owner \"pay\" is not granted this repository`)
	for id, want := range map[string]string{"pay.named": "not granted acme/web", "pay.link": "escapes", "peek": "directory of another owner", "pay.type": "not granted the type count", "nobody.x": `"nobody" is not known`} {
		testkit.Contains(t, r.run(id, workflow.Failed).Error, want)
	}

	// A payload that is made up gets no further, whatever it claims.
	forge := func(run, group string) string {
		input := gjson.Parse(fmt.Sprintf(`{"run": {"definition": "pay.ours", "owner": {"name": %q, "repos": ["*"], "types": ["*"]}}, "group": %s}`, run, group)).Value()
		forged, err := r.server.Client.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{TaskQueue: workflow.DefaultTaskQueue}, "cve_dependency_remediation_fix", input)
		var result map[string]any
		testkit.Must(t, err, forged.Get(t.Context(), &result))
		return fmt.Sprint(result["error"])
	}
	testkit.Contains(t, forge("pay", `{"repo": "acme/web", "ecosystem": "npm", "package": "stolen", "findings": `+steal+`}`), "not granted this repository")
	testkit.Contains(t, forge("pay", `{"repo": "acme/pay-api", "ecosystem": "npm", "package": "stolen", "findings": `+steal+`}`), "not those of this package")
	testkit.Contains(t, forge("web", `{"repo": "acme/web", "ecosystem": "npm", "package": "stolen", "findings": `+steal+`}`), "not granted the type")
	testkit.Equal(t, r.with("propose "), []string{"own"})

	grant("repos: ['*'], archived: true")
	testkit.Contains(t, r.run("pay.ours", workflow.Failed).Error, `"pay" is archived`)
}

// ownersFunc is an embedder's own source of owners.
type ownersFunc func() workflow.Owner

func (f ownersFunc) Resolve(context.Context, string) (workflow.Owner, error) { return f(), nil }

func TestGrantsArePinnedWhenARunStarts(t *testing.T) {
	r := newRig(t, one(pipeline("x", "", "")))
	r.opts.Owners = ownersFunc(func() workflow.Owner {
		if len(r.with("audit run_started")) == 0 {
			return workflow.Owner{Types: []string{"*"}, Repos: []string{"acme/kept", "acme/revoked"}}
		}
		return workflow.Owner{Types: []string{"*"}, Repos: []string{"acme/kept", "acme/added"}}
	})
	r.alert("acme/kept a", "acme/revoked b", "acme/added c")
	r.work()
	testkit.Equal(t, r.run("x", workflow.Completed).fixes(), []string{"a fixed"})
}

func TestADisabledWorkflowIsRefusedAtDispatch(t *testing.T) {
	r := newRig(t, one(pipeline("x", "", "")))
	r.opts.Enabled, r.opts.Types = []string{"other"}, []workflow.Type{count}
	r.work()
	testkit.Contains(t, r.run("x", workflow.Failed).Error, "not among the enabled workflows")
	for _, name := range []string{"cve_dependency_remediation", "count"} {
		input := gjson.Parse(`{"run": {"definition": "x", "owner": {"name": "default", "types": ["*"]}}, "type": "log", "params": {"times": 1}}`).Value()
		forged, err := r.server.Client.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{TaskQueue: workflow.DefaultTaskQueue}, name, input)
		testkit.Must(t, err)
		testkit.ErrorSays(t, forged.Get(t.Context(), nil), "not among the enabled workflows")
	}
}

type brokenAudit struct{}

func (brokenAudit) Audit(context.Context, workflow.AuditRecord) error {
	return errors.New("the audit log is full")
}

func TestARunThatCannotBeAuditedDoesNotBegin(t *testing.T) {
	r := newRig(t, one(pipeline("x", "", "")))
	r.opts.Audit = brokenAudit{}
	r.alert("acme/a a")
	r.work()
	testkit.Contains(t, r.run("x", workflow.Failed).Error, "the audit log is full")
	testkit.Equal(t, r.with("propose "), nil)
}

func TestWebhook(t *testing.T) {
	post := func(name, parameters string) string {
		return fmt.Sprintf("\n  - {name: %s, stages: [{activities: [{type: rows, output: rows}]}, {activities: [{type: webhook, input: rows, output: sent, parameters: {%s}}]}]}", name, parameters)
	}
	r := newRig(t, one(post("slack", "to: Team, title: <!here>, match: {status: [fixed]}"), post("quiet", "to: team, match: {status: [none]}"),
		post("moved", "to: moved"), post("down", "to: down"), post("unknown", "to: other"), post("ungranted", "to: private")))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if body, _ := io.ReadAll(request.Body); strings.HasSuffix(request.URL.Path, "moved") {
			http.Redirect(w, request, "/elsewhere", http.StatusTemporaryRedirect)
		} else {
			r.add("posted %s", body)
		}
	}))
	defer server.Close()
	down := httptest.NewServer(nil)
	down.Close()
	r.opts.Webhooks = map[string]sandbox.Secret{
		"team": sandbox.NewSecret(server.URL + "/made-up"), "private": sandbox.NewSecret(server.URL + "/made-up"),
		"moved": sandbox.NewSecret(server.URL + "/made-up-moved"), "down": sandbox.NewSecret(down.URL + "/made-up"),
	}
	r.opts.Owners = ownersFunc(func() workflow.Owner { return workflow.Owner{Types: []string{"*"}, Tools: []string{"webhook:[^p]*"}} })
	r.opts.Types = []workflow.Type{workflow.ActivityType(workflow.Spec{Name: "rows"}, func(context.Context, workflow.Call[struct{}]) (workflow.Output, error) {
		rows := []map[string]string{{"status": "skipped"}, {"status": "fixed", "package": "<!channel> @here\n<https://a.example.test|b>"}}
		return workflow.Output{Value: append(rows, slices.Repeat([]map[string]string{{"status": "fixed", "repo": strings.Repeat("r", 90)}}, 100)...)}, nil
	})}
	r.work()
	r.run("slack", workflow.Completed)
	r.run("quiet", workflow.Completed)
	for id, want := range map[string]string{"moved": "answered 307", "down": "connection refused", "unknown": `no webhook named "other"`, "ungranted": "not granted the tool webhook:private"} {
		failure := r.run(id, workflow.Failed).Error
		testkit.Contains(t, failure, want)
		testkit.Equal(t, strings.Contains(failure, "made-up"), false)
	}
	posted := r.with("posted ")
	testkit.Equal(t, len(posted), 1)
	testkit.Contains(t, gjson.Get(posted[0], "text").Str, "&lt;!here&gt;\n• fixed  &lt;!channel&gt; @\u200bhere &lt;https://a.example.test|b&gt;\n", "\nand 63 more")
}
