package main

import (
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/bolttest"
	"github.com/cofferdam/cofferdam/workflow"
)

func TestSlowAIRunsOutliveTheirWorker(t *testing.T) {
	server, program := testkit.Build(t, "internal/testkit/mcpserver"), testkit.Build(t, "cmd/cofferdam")
	for provider, base := range map[string]string{"anthropic": "", "openai": "/v1"} {
		t.Run(provider, func(t *testing.T) {
			w := newWorld(t, "", "")
			temporal := w.temporal().Client
			testkit.Must(t, os.CopyFS(w.dir+"/workflows", os.DirFS("../../examples/workflows/ai")))
			testkit.Write(t, w.dir, testkit.Files{"tools.yaml": "mcp_servers: [{name: tickets, command: [" + server + "], credentials: [{owner: default, name: TICKETS_TOKEN, from: OURS}]}]"})
			graph := bolttest.New(t, func(q bolttest.Query) bolttest.Answer {
				return bolttest.Answer{Columns: []any{"details"}, Rows: [][]any{{map[string]any{"repo": "acme/app", "package": lib, "before": q.Params["cutoff"], "note": githubtest.Token}}}}
			})
			var first testkit.Worker
			var kill sync.Once
			started := make(chan struct{})
			model := testkit.NewModel(t, func(body string) testkit.Turn {
				if strings.Contains(body, "Assess the vulnerabilities") {
					return testkit.InTurn(testkit.Calling(`reports__save {"title": "CVE Findings – acme/app", "body": "Upgrade it."}`))(body)
				} else if <-started; strings.Contains(body, "saved as version") {
					kill.Do(func() { _, _ = first.Kill(), first.Wait() })
				}
				return testkit.InTurn(testkit.Calling(`tickets__ticket_open {"text": "a ticket"}`, `reports__save {"title": "Dormant admin review", "body": "One account."}`))(body)
			})
			w.env = append(w.env, "NEO4J_URI="+graph.URI, "NEO4J_PASSWORD="+bolttest.Password, "OURS="+syncCredential, "SANDBOX_LOCAL_READ_ONLY="+server, "WORKFLOW_HEARTBEAT_SECONDS=8",
				"CHAT_LLM_PROVIDER="+provider, "CHAT_LLM_MODEL=gpt-5", "CHAT_LLM_API_KEY="+testkit.ModelKey, "CHAT_LLM_BASE_URL="+model.URL+base, "CHAT_TOOLS_FILE=tools.yaml")
			if provider == "openai" {
				w.env = append(w.env, "CHAT_STORE="+testkit.Postgres(t))
			}
			first = w.start()
			close(started)
			runs := workflow.NewClient(temporal, "")
			ref, err := runs.Start(t.Context(), "review-dormant-admins", workflow.StartOptions{})
			testkit.Must(t, err)
			testkit.ErrorSays(t, first.Wait(), "killed")
			w.start()
			review := gjson.GetBytes(w.await(runs, ref).Result, "activity_results.1.value")
			testkit.Equal(t, review.Get("[status,summary,budget.turns]").Raw, `["success","Done.",3]`)

			cofferdam := func(args ...string) string {
				return testkit.Run(t, w.dir, w.env, append([]string{program}, args...)...)
			}
			testkit.Contains(t, cofferdam("workflow", "run", "assess-cves"), "1 of 1 reports written")
			testkit.Equal(t, gjson.Get(cofferdam("report", "list", "--json"), "#.[title,version]").Raw, `[["CVE Findings – acme/app",1],["Dormant admin review",1]]`)
			testkit.Contains(t, cofferdam("report", "show", "acme/app"), "version 1", "Upgrade it.")
			testkit.Contains(t, cofferdam("chat", "show", review.Get("thread_id").Str), `"before":"2026-01-01","note":"[redacted]"`, "opened a ticket with [redacted]")
			audit := cofferdam("chat", "audit")
			testkit.Contains(t, audit, "chat_resumed", "run_ended")
			testkit.Equal(t, strings.Count(audit, "permission_bypassed"), 3)
			testkit.Equal(t, w.secrets().In([]byte(strings.Join(model.Requests(), ""))), false)
		})
	}
}
