package workflow_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/workflow"
)

func ExampleCatalog_Validate() {
	_, err := workflow.Catalog{}.Validate("nightly.yaml", strings.NewReader(`workflows:
  - name: Nightly
    schedule: {type: daily, days_of_week: [0, 7]}
    stages:
      - activities:
          - {type: sqs, output: sent}
`))
	fmt.Println(err)
	// Output:
	// nightly.yaml:3: each of days_of_week is 7, and must be at most 6
	// nightly.yaml:6: there is no activity type "sqs" here; the types are cve_dependency_remediation, cartography_sync, agent_chat, cve_repo_report, query, dependabot_alerts, findings_file, log, webhook
}

const faulty = `workflows:
  - name: One
    owner: payments
    enabled: "true"
    schedule: {type: interval, hour: 24, minute: 5}
    trigger_workflows: [" "]
    stages:
      - activities:
          - {type: dependabot_alerts, output: Alerts, parameters: {org: acme, repos: [a/b]}}
          - {type: log, input: Alerts, output: a, parameters: {log_attrs: repo, level: loud}}
          - {type: cve_dependency_remediation, output: a, parameters: {max_rows: "5", approved: true, approval: }}
      - activities: []
      - activities:
          - {type: workflow, input: a, output: b, parameters: {workflow: cve_dependency_remediation}}
          - {type: findings_file, input: nowhere, output: c, parameters: {path: ../x, max_rows: 201}}
          - {type: webhook, input: a, output: d, parameters: {to: 5, to: x}}
          - just text
  - name: one!
    watch_scans: [{grouptype: "*", note: x}]
  -
  - name: Fine
    stages: [{activities: [{type: findings_file, output: rows, parameters: {path: x}}]}]
`

func TestEveryFaultHasItsLine(t *testing.T) {
	valid, err := workflow.Catalog{}.Validate("f", strings.NewReader(faulty))
	testkit.ErrorSays(t, err,
		"f:3: a definition cannot name its owner", "f:4: enabled must be true or false", "f:5: hour is 24", "f:5: a schedule of the type interval does not use minute", "f:11: approval may not be empty", "f:5: a schedule of the type interval needs interval_minutes",
		"f:6: each of trigger_workflows", `f:9: the output "Alerts" must be in snake case`, "f:9: give either org",
		`f:10: the input "Alerts" is not the output of an earlier stage`, "f:10: log_attrs must be a list, as in [repo]", `f:10: level is "loud"`,
		`f:11: the output "a" is named twice`, "f:11: cve_dependency_remediation needs an input", "f:11: max_rows must be a whole number", `f:11: "approved" is not a key here`,
		"f:12: activities is required", "f:14: type: workflow is the old form", `f:15: the input "nowhere"`, "f:15: findings_file takes no input", "f:15: path must lie within",
		"f:15: max_rows is 201, and the operator's cap is 200", "f:16: to must be text; put 5 in quotes", `f:16: "to" is given twice`, "f:17: each of activities must be keys with values",
		"f:18: stages is required", "f:18: the name \"one!\" gives the ID one", "f:19: \"*\" is not a regular expression", "f:20: name is required",
	)
	if len(valid) != 1 || valid[0].ID != "fine" {
		t.Errorf("got %+v, want only the valid one", valid)
	}
}

func TestFaultsOfSyncsAndQueries(t *testing.T) {
	catalog := workflow.Catalog{Cartography: cartography.Policy{Enabled: []string{"gitlab"}}}
	_, err := catalog.Validate("f", strings.NewReader(`workflows:
  - name: Graph
    schedule: {type: hourly, interval_hours: 1}
    watch_scans: [{groupid: "(?!x).*", grouptype: '\p{Alpha}+', syncedtype: Git.*+}]
    stages:
      - activities:
          - type: cartography_sync
            output: a
            parameters:
              module_runs:
                - {module: aws}
                - {module: gitlab, params: {gitlab_url: "https://other.test", token: x}}
          - {type: cartography_sync, output: b, parameters: {module_runs: [], timeout_minutes: 0}}
          - {type: query, output: c, parameters: {cypher: open-alerts, parameters: [{name: input, value: 1}]}}
`))
	testkit.ErrorSays(t, err,
		"f:4: give a schedule or watch_scans", "f:11: the module aws is not among", "f:12: gitlab_url would send", `f:12: gitlab has no parameter "token"`,
		"f:13: module_runs is required", "f:13: timeout_minutes is 0", `f:14: "open-alerts" is neither`, `f:14: the name "input" is taken`,
	)
	testkit.Equal(t, strings.Count(err.Error(), "f:"), 8)
}

func TestFilesThatAreNoDefinitions(t *testing.T) {
	bomb := "a: &a [x, x, x, x, x, x, x, x, x]\n"
	for c := 'b'; c < 'm'; c++ {
		bomb += fmt.Sprintf("%c: &%[1]c [%s]\n", c, strings.Repeat(fmt.Sprintf("*%c, ", c-1), 9))
	}
	for text, want := range map[string]string{
		"": `f: it has no list "workflows"`, "workflow: []": "no list", "workflows: {name: x}": "f:1: workflows must be a list", "a: b\n\tc: d": "f:2: found a tab",
		"scheduled_queries: [{name: x}]": "write them as workflows", bomb: "more than 200000 values", "a: &a [*a]": "nested deeper", strings.Repeat("# x\n", 1<<19): "limit of 1 MiB",
	} {
		_, err := workflow.Catalog{}.Validate("f", strings.NewReader(text))
		testkit.ErrorSays(t, err, want)
	}
	_, err := workflow.Catalog{Enabled: []string{"cve_repo_report"}}.Validate("f", strings.NewReader("workflows:"+pipeline("x", "", "")))
	testkit.ErrorSays(t, err, "f:4: the type cve_dependency_remediation is not among the enabled workflows")
}

func TestADefinitionReadsTheSameHoweverItIsTyped(t *testing.T) {
	const plain = "workflows:\n  - name: Nightly\n    enabled: true\n    schedule: {type: daily, days_of_week: [0], minute: 8}\n    stages: [{activities: [{type: findings_file, output: rows, parameters: {path: x}}]}]\n"
	want, err := workflow.Catalog{}.Validate("f", strings.NewReader(plain))
	testkit.Must(t, err)
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"), "---\n" + plain + "---\n", "reports: {}\n" + plain + "    trigger_workflows:\n    watch_scans: []\n",
		strings.NewReplacer("true", "yes", "8", "08").Replace(plain), "base: &base {type: daily, minute: 9}\n" + strings.Replace(plain, "type: daily", "<<: *base", 1),
	} {
		got, err := workflow.Catalog{}.Validate("f", strings.NewReader(text))
		if diff := gocmp.Diff(want, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("%q: %v\n%s", text, err, diff)
		}
	}
}

func TestTheOwnersFile(t *testing.T) {
	name := t.TempDir() + "/owners.yaml"
	testkit.Must(t, os.WriteFile(name, []byte("owners:\n  - {name: Pay, repos: [acme]}\n  - {name: a, types: ['[']}\n  - {name: a, repo: []}\n"), 0o600))
	_, err := workflow.OwnersFile(name).Resolve(t.Context(), "a")
	testkit.ErrorSays(t, err, `:2: the name "Pay"`, `:2: "acme" is not of the form`, `:3: "[" is not a pattern`, `:4: the name "a" is taken`, `:4: "repo" is not a key`)
}
