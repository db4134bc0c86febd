package workflow_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"go.temporal.io/sdk/worker"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/workflow"
	"github.com/cofferdam/cofferdam/workflow/devserver"
)

type files = testkit.Files

// journal is a list that many goroutines add to.
type journal struct {
	mu      sync.Mutex
	entries []string
}

func (j *journal) add(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, fmt.Sprintf(format, args...))
}

// with returns what follows a prefix in the entries that have it.
func (j *journal) with(prefix string) (found []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, entry := range j.entries {
		if rest, ok := strings.CutPrefix(entry, prefix); ok {
			found = append(found, rest)
		}
	}
	return found
}

func (j *journal) Write(p []byte) (int, error) {
	j.add("log %s", p)
	return len(p), nil
}

func (j *journal) Audit(_ context.Context, e workflow.AuditRecord) error {
	j.add("audit %s", strings.TrimSpace(e.Action+" "+e.By))
	return nil
}

// rig is a real Temporal server and a worker. The sandbox work is faked: a package's name says how its fix goes.
type rig struct {
	*workflow.Client
	journal
	t      testing.TB
	server *devserver.Server
	opts   workflow.Options
	alerts []findings.Finding
	// commit, if set, is that of a pull request 1 to watch.
	commit string
	// deliver, if set, is called first by each attempt to publish, and repair for failing CI.
	deliver func(context.Context, remediation.Delivery) error
	repair  func() remediation.RepairResult
}

func newRig(t testing.TB, definitions files) *rig {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	testkit.Need(t, "temporal")
	server, err := devserver.Start(t.Context(), devserver.Options{})
	testkit.Must(t, err)
	t.Cleanup(server.Stop)
	r := &rig{t: t, server: server, Client: workflow.NewClient(server.Client, "")}
	r.opts = workflow.Options{
		Catalog: workflow.Catalog{Dir: t.TempDir()}, StateDir: t.TempDir(), Fixer: r, Alerts: r, Audit: &r.journal,
		ReconcileEvery: time.Hour, Logger: slog.New(slog.NewTextHandler(&r.journal, nil)),
	}
	testkit.Write(t, r.opts.Dir, definitions)
	return r
}

// work starts a worker, which runs until stop or the end of the test.
func (r *rig) work() (stop func()) {
	w := worker.New(r.server.Client, workflow.DefaultTaskQueue, worker.Options{MaxHeartbeatThrottleInterval: time.Second})
	engine, err := workflow.Register(r.server.Client, w, r.opts)
	testkit.Must(r.t, err)
	testkit.Must(r.t, w.Start())
	stop = sync.OnceFunc(func() { w.Stop(); engine.Close() })
	r.t.Cleanup(stop)
	return stop
}

func (r *rig) Alerts(_ context.Context, scope string) (rows []findings.Finding, err error) {
	for _, row := range r.alerts {
		if strings.HasPrefix(row.Repo+"/", scope+"/") {
			rows = append(rows, row)
		}
	}
	return rows, nil
}

func (r *rig) Fix(ctx context.Context, req remediation.Request) ([]remediation.Result, error) {
	groups, err := findings.Groups(req.Findings)
	g := groups[0]
	result := remediation.Result{Repo: g.Repo, Ecosystem: g.Ecosystem, Package: g.Package, Status: remediation.Fixed, Branch: "fix"}
	kind, _, _ := strings.Cut(g.Package, "-")
	if r.add("%s %s", map[bool]string{true: "propose", false: "agent"}[req.WithoutAgent], g.Package); kind == "agent" && !req.WithoutAgent {
		result.CostUSD = 0.25
	}
	switch {
	case kind == "agent" && req.WithoutAgent:
		result.Status, result.NeedsAgent = remediation.Skipped, true
	case kind == "broken":
		result.Status, result.Error = remediation.Failed, "upgrade phase: it broke"
	case kind == "stuck":
		result.Status = remediation.NoFix
	case kind == "open":
		result.Status, result.PRNumber = remediation.Skipped, 7
	case kind == "slow" || strings.HasPrefix(g.Package, "agent-slow") && len(r.with("agent ")) == 1:
		<-ctx.Done()
		r.add("torn down %s", g.Package)
	default:
		patch := tree.Patch{"lock": {Mode: tree.Regular, Data: []byte(strings.Repeat("x", map[string]int{"large": 5 << 20}[kind]))}}
		result.Diff, result.Held = "+the diff\n", &remediation.Proposal{Group: g, Patch: patch, Usage: result.Usage}
	}
	return []remediation.Result{result}, err
}

func (r *rig) Deliver(ctx context.Context, d remediation.Delivery) (remediation.Result, error) {
	if r.deliver != nil {
		if err := r.deliver(ctx, d); err != nil {
			return remediation.Result{}, err
		}
	}
	if err := d.Proceed(ctx); err != nil {
		return remediation.Result{}, err
	}
	g := d.Proposal.Group
	r.add("publish %s", g.Package)
	return remediation.Result{Repo: g.Repo, Ecosystem: g.Ecosystem, Package: g.Package, Status: remediation.Fixed, PRNumber: 1, Commit: r.commit}, nil
}

func (r *rig) Repair(context.Context, remediation.RepairRequest) remediation.RepairResult {
	if r.repair == nil {
		return remediation.RepairResult{}
	}
	return r.repair()
}

// alert adds findings, each as "repo package [severity]".
func (r *rig) alert(rows ...string) {
	for _, row := range rows {
		fields := append(strings.Fields(row), "")
		r.alerts = append(r.alerts, findings.Finding{Repo: fields[0], Ecosystem: "npm", Package: fields[1], PatchedVersion: "1.0.1", Severity: fields[2]})
	}
}

// pipeline is a definition that fixes the alerts of acme. extra are more of its keys.
func pipeline(name, parameters, extra string) string {
	return fmt.Sprintf(`
  - {name: %s, stages: [
      {activities: [{type: dependabot_alerts, output: alerts, parameters: {org: acme}}]},
      {activities: [{type: cve_dependency_remediation, input: alerts, output: fixes, parameters: {%s}}]}], %s}`, name, parameters, extra)
}

func one(definitions ...string) files {
	return files{"all.yaml": "workflows:" + strings.Join(definitions, "")}
}

func (r *rig) start(id string) workflow.Ref {
	r.t.Helper()
	ref, err := r.Start(r.t.Context(), id, workflow.StartOptions{By: "tester"})
	testkit.Must(r.t, err)
	return ref
}

// ended is a run at its end.
type ended struct{ workflow.Detail }

func (e ended) get(path string) string { return gjson.GetBytes(e.Result, path).String() }

// fixes gives each result of the second activity as its package and its status.
func (e ended) fixes() (fixes []string) {
	for _, fix := range gjson.GetBytes(e.Result, "activity_results.1.value.per_dependency").Array() {
		fixes = append(fixes, fix.Get("package").Str+" "+fix.Get("status").Str)
	}
	return fixes
}

func (r *rig) end(ref workflow.Ref) ended {
	r.t.Helper()
	for _, err := range r.Events(r.t.Context(), ref, 0) {
		testkit.Must(r.t, err)
	}
	detail, err := r.Show(r.t.Context(), ref)
	testkit.Must(r.t, err)
	return ended{detail}
}

func (r *rig) await(ref workflow.Ref, want workflow.Status) ended {
	r.t.Helper()
	run := r.end(ref)
	if run.Status != want {
		shown, _ := json.Marshal(run)
		r.t.Fatalf("want a run that is %s, got %s", want, shown)
	}
	return run
}

func (r *rig) run(id string, want workflow.Status) ended {
	r.t.Helper()
	return r.await(r.start(id), want)
}

// approvals waits until that many fixes of a run await a decision.
func (r *rig) approvals(ref workflow.Ref, count int) (waiting []workflow.Approval) {
	testkit.Eventually(r.t, func() bool {
		detail, err := r.Show(r.t.Context(), ref)
		waiting = detail.Approvals
		return err == nil && len(waiting) == count
	})
	return waiting
}

var errPassing = errors.New("push phase: 502")
