package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"sync/atomic"
	"testing"

	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/protobuf/proto"

	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/bolttest"
	"github.com/cofferdam/cofferdam/workflow"
)

func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_WORKER") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

const (
	lib            = "example.test/lib"
	apiToken       = "made-up-api-token-3b1f"
	syncCredential = "made-up-github-config-08e4"
	webhookSecret  = "made-up-webhook-path-9d2c"

	definition = `workflows:
  - name: Fix acme
    %s
    stages:
      - activities: [{type: dependabot_alerts, output: alerts, parameters: {repos: [acme/app]}}]
      - activities: [{type: cve_dependency_remediation, input: alerts, output: fixes, parameters: {%s}}]
      - activities: [{type: webhook, input: fixes, output: told, parameters: {to: team}}]
`
	// standIn takes the place of Claude Code. It asks the model once, and adds a line to a file.
	standIn = `#!/usr/bin/env node
const fs = require("fs"), body = JSON.stringify({model: "claude-sonnet-5", max_tokens: 9, text: fs.readFileSync(0, "utf8")})
fetch(process.env.ANTHROPIC_BASE_URL + "/v1/messages", {method: "POST", headers: {"x-api-key": process.env.ANTHROPIC_API_KEY}, body}).then(reply => reply.text()).then(() => {
	fs.appendFileSync("mended", "once\n")
	console.log(JSON.stringify({type: "result", result: "Mended."}))
})`
)

// world is a GitHub with an alert about acme/app, the registries, a model and a webhook, all on loopback.
type world struct {
	t     *testing.T
	hub   *githubtest.Server
	repo  *githubtest.Repo
	model *testkit.Model
	// dir holds the definitions, the state and the sandboxes.
	dir string
	env []string

	// at is told as each step reaches a server.
	at     atomic.Pointer[func(step string)]
	posted atomic.Pointer[string]
}

func newWorld(t *testing.T, schedule, parameters string) *world {
	t.Parallel()
	testkit.Need(t, "bwrap", "socat", "git", "npm", "temporal")
	w := &world{t: t, hub: githubtest.New(t), dir: t.TempDir()}
	reach := func(step string) {
		if at := w.at.Load(); at != nil {
			(*at)(step)
		}
	}
	modules, packages := testkit.NewGoProxy(t), testkit.NewNPMRegistry(t)
	modules.Publish(lib, nil, "v1.0.0", "v1.0.1")
	packages.PublishFiles(`@anthropic-ai/claude-code@2.1.358 "bin": {"claude": "cli.js"}`, testkit.Files{"cli.js": standIn})
	w.repo = w.hub.AddRepo("acme/app", modules.App(lib, "v1.0.0").Dir)
	w.repo.SetAlerts(githubtest.Alert{Ecosystem: "go", Package: lib, Manifest: "go.mod", Range: "< 1.0.1", Patched: "1.0.1"})
	w.repo.SetChecks(func(string) githubtest.Checks {
		return githubtest.Checks{Runs: []githubtest.CheckRun{{Name: "test", State: "success", Summary: githubtest.Token}}}
	})
	w.hub.SetFaults(func(call githubtest.Call) *githubtest.Fault {
		reach(call.Method + " " + call.URL)
		return nil
	})
	w.model = testkit.NewModel(t, func(string) testkit.Turn {
		reach("model")
		return testkit.Turn{Say: "hello"}
	})
	target, _ := url.Parse(modules.URL)
	others := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if reach(r.URL.Path); r.URL.Path != "/"+webhookSecret {
			httputil.NewSingleHostReverseProxy(target).ServeHTTP(rw, r)
		} else if body, err := io.ReadAll(r.Body); err == nil {
			w.posted.Store(new(string(body)))
		}
	}))
	t.Cleanup(others.Close)

	testkit.Write(t, w.dir, testkit.Files{
		"workflows/acme.yaml": fmt.Sprintf(definition, schedule, parameters), "sandboxes/.keep": "",
		"ca.pem": string(w.hub.CA) + string(packages.CA), ".npmrc": "registry=" + packages.URL + "\ncafile=" + w.dir + "/ca.pem\n",
	})
	w.env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + w.dir, "SSL_CERT_FILE=" + w.dir + "/ca.pem", "SANDBOX_LOCAL_DIR=" + w.dir + "/sandboxes",
		"GOPROXY=" + others.URL, "GOSUMDB=off", "GOTOOLCHAIN=local", "TEST_TELEMETRY_DIR=/dev/null",
		"REMEDIATION_GITHUB_HOST=" + w.hub.Host, "REMEDIATION_GITHUB_TOKEN=" + githubtest.Token, "REMEDIATION_CI_POLL_SECONDS=1", "REMEDIATION_CI_SETTLE_SECONDS=1",
		"SANDBOX_AGENT_API_KEY=" + testkit.ModelKey, "SANDBOX_AGENT_CREDENTIAL_PROXY_UPSTREAM_URL=" + w.model.URL,
		"WORKFLOW_WEBHOOK_TEAM_URL=" + others.URL + "/" + webhookSecret, "WORKFLOW_RECONCILE_SECONDS=1", "WORKER_LISTEN=127.0.0.1:0", "WORKER_API_TOKEN=" + apiToken,
	}
	return w
}

func (w *world) start(args ...string) testkit.Worker {
	w.t.Helper()
	return testkit.StartWorker(w.t, w.dir, append([]string{"BE_THE_WORKER=1"}, w.env...), w.secrets(), append([]string{"/proc/self/exe"}, args...)...)
}

func (*world) secrets() redact.Set {
	return redact.Set{}.With(githubtest.Token, testkit.ModelKey, "sk-run-", webhookSecret, apiToken, bolttest.Password, syncCredential)
}

func (w *world) await(runs *workflow.Client, ref workflow.Ref) (last workflow.Event) {
	w.t.Helper()
	for event, err := range runs.Events(w.t.Context(), ref, 0) {
		last = event
		testkit.Must(w.t, err)
	}
	return last
}

// checkNothingIsLeft looks for secrets in every history and in the state on disk, and waits for the sandboxes to be gone.
func (w *world) checkNothingIsLeft(temporal client.Client) {
	w.t.Helper()
	all, err := temporal.ListWorkflow(w.t.Context(), &workflowservice.ListWorkflowExecutionsRequest{})
	testkit.Must(w.t, err)
	var seen []byte
	for _, run := range all.GetExecutions() {
		for events := temporal.GetWorkflowHistory(w.t.Context(), run.GetExecution().GetWorkflowId(), run.GetExecution().GetRunId(), false, 0); events.HasNext(); {
			event, err := events.Next()
			raw, marshalErr := proto.Marshal(event)
			testkit.Must(w.t, err, marshalErr)
			seen = append(seen, raw...)
		}
	}
	testkit.Contains(w.t, string(seen), lib)
	seen = append(seen, testkit.Run(w.t, w.dir, nil, "sh", "-c", "find .local/state -name '*.json' -exec cat {} +")...)
	if w.secrets().In(seen) {
		w.t.Error("a history or the state holds a secret")
	}
	testkit.Eventually(w.t, func() bool {
		left, err := os.ReadDir(w.dir + "/sandboxes")
		return err == nil && len(left) == 1
	})
}
