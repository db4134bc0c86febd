package workflow_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"go.temporal.io/sdk/client"

	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/workflow"
)

func TestEachKindOfFix(t *testing.T) {
	r := newRig(t, one(pipeline("x", "", "")))
	r.alert("acme/a plain low", "acme/a large critical", "acme/a agent", "acme/b broken", "acme/b stuck", "acme/b open")
	var attempts atomic.Int32
	r.deliver = func(_ context.Context, d remediation.Delivery) error {
		if size := len(d.Proposal.Patch["lock"].Data); d.Proposal.Group.Package == "large" && size != 5<<20 {
			t.Errorf("the patch has %d bytes", size)
		} else if d.Proposal.Group.Package == "agent" && attempts.Add(1) < 3 {
			return errPassing
		}
		return nil
	}
	r.work()
	first := r.run("x", workflow.CompletedWithErrors)
	testkit.Equal(t, first.fixes(), []string{"large fixed", "plain fixed", "agent fixed", "broken failed", "stuck no_fix", "open skipped"})
	testkit.Equal(t, first.get("activity_results.1.summary"), "3 fixed, 1 failed, 1 no fix, 1 skipped. The agent cost $0.25.")
	testkit.Equal(t, r.with("agent "), []string{"agent"})
	r.record("fixes", first.Ref)

	// What came to nothing rests, and that is an ordinary skip.
	r.alerts, r.entries = r.alerts[3:], nil
	second := r.run("x", workflow.Completed)
	testkit.Equal(t, r.with("propose "), []string{"open"})
	testkit.Contains(t, second.get("activity_results.1.value.per_dependency.0.detail"), "backing off until", "failed: upgrade phase: it broke")
	r.alerts[1].PatchedVersion = "2.0.0"
	r.run("x", workflow.Completed)
	testkit.Equal(t, r.with("propose "), []string{"open", "stuck", "open"})
	retry, err := r.Start(t.Context(), "x", workflow.StartOptions{Retry: true})
	testkit.Must(t, err)
	testkit.Equal(t, r.await(retry, workflow.CompletedWithErrors).fixes()[0], "broken failed")
}

func TestSlowACutKeepsTheMostSevereAndStarvesNone(t *testing.T) {
	r := newRig(t, one(pipeline("x", "", ""), "\n  - {name: digest, stages: [{activities: [{type: dependabot_alerts, output: alerts, parameters: {org: acme}}]}]}"))
	r.opts.MaxRows = 3
	r.alert("acme/a low-1 low", "acme/a open-1 critical", "acme/a open-2 critical", "acme/a pair high", "acme/a pair low", "acme/a broken high")
	for range 4 {
		r.alert("acme/a many")
	}
	stop := r.work()
	var turns []string
	for range 5 {
		run := r.end(r.start("x"))
		testkit.Equal(t, run.get("activity_results.0.truncated_reasons"), `["row_limit"]`)
		turns = append(turns, run.get("activity_results.1.value.per_dependency.#.package"))
	}
	// A package's findings are never split, even where they are more than the cap.
	testkit.Equal(t, turns, []string{`["open-1","open-2"]`, `["pair","broken"]`, `["low-1"]`, `["many"]`, `["open-1","open-2"]`})

	testkit.Equal(t, r.run("digest", workflow.Completed).get("activity_results.0.value.#.package"), `["open-1","open-2"]`)

	stop()
	r.opts.MaxRows, r.opts.MaxBytes, r.opts.StateDir = 100, 400, t.TempDir()
	r.work()
	testkit.Equal(t, r.run("x", workflow.Completed).get("activity_results.0.[row_count,rows_left_out,truncated_reasons]"), `[2,8,["byte_limit"]]`)
}

func TestTwoRunsDoNotRaceAndACancelTearsDown(t *testing.T) {
	r := newRig(t, one(pipeline("x", "", "trigger_workflows: [y]"), pipeline("y", "", "")))
	r.alert("acme/a slow")
	r.work()
	first := r.start("x")
	testkit.Eventually(t, func() bool { return len(r.with("propose ")) == 1 })
	second := r.run("y", workflow.Completed)
	testkit.Contains(t, string(second.Result), `"skipped"`, "another run is at work")
	testkit.ErrorSays(t, r.Cancel(t.Context(), second.Ref), "already ended, as completed")

	testkit.Must(t, r.Cancel(t.Context(), first))
	testkit.Equal(t, r.with("torn down "), []string{"slow"})
	testkit.Equal(t, r.await(first, workflow.Canceled).get("[last_run_status,triggered_workflows]"), `["canceled"]`)
	r.record("canceled", first)
}

func TestSlowAgentsThatWereOnlyWaitingOutliveTheirWorker(t *testing.T) {
	r := newRig(t, one(pipeline("x", "", "")))
	r.alert("acme/a agent-slow-1", "acme/b agent-slow-2", "acme/c agent-slow-3")
	stop := r.work()
	ref := r.start("x")
	testkit.Eventually(t, func() bool { return len(r.with("agent ")) == 1 && len(r.with("propose ")) == 3 })
	stop()
	r.work()
	run := r.await(ref, workflow.CompletedWithErrors)
	testkit.Equal(t, slices.Sorted(slices.Values(r.with("agent "))), []string{"agent-slow-1", "agent-slow-2", "agent-slow-3"})
	testkit.Contains(t, run.get("activity_results.1"), "2 fixed", "1 failed", "agent phase: the worker was lost or stopped")
}

func TestALargeResultStillShowsItsFailures(t *testing.T) {
	r := newRig(t, one(pipeline("x", "", "")))
	r.alert("acme/a open")
	for i := range 80 {
		r.alerts = append(r.alerts, findings.Finding{Repo: "acme/a", Ecosystem: "npm", Package: fmt.Sprint("bad-", i)})
	}
	r.work()
	run := r.run("x", workflow.CompletedWithErrors)
	testkit.Equal(t, run.get("activity_results.1.[row_count,value.per_dependency.0.status]"), `[81,"failed"]`)
	testkit.Equal(t, len(run.get("activity_results.1.blob")), 64)
}

func TestWaitingForApprovalIsATurnAndArchivingEndsTheRun(t *testing.T) {
	r := newRig(t, one(pipeline("x", "approval: true", "")))
	var archived atomic.Bool
	r.opts.MaxRows, r.opts.Owners = 1, ownersFunc(func() workflow.Owner {
		return workflow.Owner{Types: []string{"*"}, Repos: []string{"*"}, Approvers: []string{"*"}, Archived: archived.Load()}
	})
	r.alert("acme/a first high", "acme/a second low")
	r.work()
	ref := r.start("x")
	first := r.approvals(ref, 1)[0]
	testkit.Equal(t, r.approvals(r.start("x"), 1)[0].Package, "second")
	archived.Store(true)
	testkit.Must(t, r.Decide(t.Context(), first.Ref, workflow.Decision{Approve: true, By: "ann"}))
	testkit.Contains(t, r.await(ref, workflow.Failed).Error, "is archived")
	testkit.Equal(t, r.with("publish "), nil)
}

// The publisher goes on as if it had not yet heard of the cancel, which Temporal has accepted.
func TestNothingIsPublishedAfterACancel(t *testing.T) {
	r := newRig(t, one(pipeline("x", "", "")))
	r.alert("acme/a first", "acme/a second")
	started := make(chan workflow.Ref, 1)
	r.deliver = func(ctx context.Context, d remediation.Delivery) error {
		ref := <-started
		testkit.Equal(t, r.server.Client.CancelWorkflow(ctx, ref.WorkflowID, ref.RunID), nil)
		r.add("proceed %v", d.Proceed(context.WithoutCancel(ctx)))
		return nil
	}
	r.work()
	ref := r.start("x")
	started <- ref
	r.await(ref, workflow.Canceled)
	testkit.Contains(t, fmt.Sprint(r.with("proceed ")), "the run was cancelled")
	testkit.Equal(t, r.with("publish "), nil)
	testkit.Equal(t, r.with("propose "), []string{"first"})
}

func TestApproval(t *testing.T) {
	r := newRig(t, one(pipeline("x", "approval: true", "")))
	r.opts.Owners = ownersFunc(func() workflow.Owner {
		return workflow.Owner{Types: []string{"*"}, Repos: []string{"*"}, Approvers: []string{"ann", "bo"}}
	})
	r.alert("acme/a yes", "acme/a no", "acme/a race")
	r.work()
	ref := r.start("x")
	waiting := map[string]workflow.Ref{}
	for _, approval := range r.approvals(ref, 3) {
		waiting[approval.Package] = approval.Ref
	}
	fix, err := r.Show(t.Context(), waiting["yes"])
	testkit.Must(t, err)
	testkit.Equal(t, fix.Proposed.Diff, "+the diff\n")
	testkit.ErrorSays(t, r.Decide(t.Context(), waiting["yes"], workflow.Decision{Approve: true, By: "eve"}), `"eve" is not among the approvers`)
	testkit.ErrorSays(t, r.Decide(t.Context(), ref, workflow.Decision{Approve: true, By: "ann"}), "not a fix that awaits approval")
	testkit.Equal(t, r.with("publish "), nil)
	testkit.Must(t, r.Decide(t.Context(), waiting["yes"], workflow.Decision{Approve: true, By: "ann"}), r.Decide(t.Context(), waiting["no"], workflow.Decision{By: "bo"}))

	var deciders sync.WaitGroup
	for i := range 8 {
		deciders.Go(func() {
			if r.Decide(t.Context(), waiting["race"], workflow.Decision{Approve: i%2 == 0, By: "ann"}) == nil {
				r.add("won %s", []string{"fixed", "declined"}[i%2])
			}
		})
	}
	deciders.Wait()
	if len(r.with("won ")) != 1 {
		t.Fatalf("the winners are %q", r.with("won "))
	}
	testkit.Equal(t, r.await(ref, workflow.Completed).fixes(), []string{"yes fixed", "no declined", "race " + r.with("won ")[0]})
	testkit.Equal(t, slices.Contains(r.with("publish "), "race"), r.with("won ")[0] == "fixed")
	testkit.Equal(t, r.with("audit ")[:4], []string{"run_started tester", "decision_refused eve", "approved ann", "rejected bo"})
	r.record("approval", ref)

	r.alerts = r.alerts[1:2]
	testkit.Contains(t, string(r.run("x", workflow.Completed).Result), "backing off", "bo rejected it")
}

// A definition cannot ask for less than a minute, so this starts the fix itself.
func TestApprovalExpires(t *testing.T) {
	r := newRig(t, nil)
	r.work()
	input := gjson.Parse(`{"approval": 1e9, "run": {"definition": "x", "owner": {"name": "default", "repos": ["*"], "types": ["*"]}},
		"group": {"repo": "a/b", "ecosystem": "npm", "package": "c", "findings": [{"repo": "a/b", "ecosystem": "npm", "package": "c", "patched_version": "1"}]}}`).Value()
	fix, err := r.server.Client.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{TaskQueue: workflow.DefaultTaskQueue}, "cve_dependency_remediation_fix", input)
	var result remediation.Result
	testkit.Must(t, err, fix.Get(t.Context(), &result))
	testkit.Equal(t, fmt.Sprint(result.Status, ": ", result.Detail), "skipped: nobody approved it within 1s")
	testkit.Equal(t, r.with("audit "), []string{"approval_expired"})
	testkit.Equal(t, r.with("publish "), nil)
}

// watched gives the rig a pull request, whose checks are in the state that ci returns for a commit.
func (r *rig) watched(timing githubchecks.Timing, ci func(commit string) string) {
	project := testkit.NewRepo(r.t, nil).Commit(nil)
	project.Git("branch", "fix")
	hub := githubtest.New(r.t)
	repo := hub.AddRepo("acme/a", project.Dir)
	repo.AddPull(githubtest.Pull{Head: "fix"})
	repo.SetChecks(func(commit string) githubtest.Checks {
		return githubtest.Checks{Runs: []githubtest.CheckRun{{Name: "test", State: ci(commit)}}}
	})
	r.commit, r.opts.Checks = project.Git("rev-parse", "fix"), githubchecks.New(hub.Client(nil), &githubchecks.Options{Timing: timing})
}

func TestTheWatchOutlivesItsWorkerAndHoldsUpNothing(t *testing.T) {
	r := newRig(t, one(pipeline("x", "parallel: 1", "")))
	r.opts.Parallel = 1
	r.alert("acme/a first", "acme/a second")
	repaired := strings.Repeat("a", 40)
	var finished atomic.Bool
	r.watched(githubchecks.Timing{Interval: time.Second, Settle: time.Millisecond}, func(commit string) string {
		if !finished.Load() {
			return "in_progress"
		}
		return map[bool]string{true: "success", false: "failure"}[commit == repaired]
	})
	r.repair = func() (done remediation.RepairResult) {
		done.Commit, done.CostUSD = repaired, 0.5
		return done
	}
	stop := r.work()
	ref := r.start("x")
	testkit.Eventually(t, func() bool { return len(r.with("publish ")) == 2 })
	stop()
	finished.Store(true)
	r.work()
	run := r.await(ref, workflow.Completed)
	testkit.Equal(t, run.get("activity_results.1.value.per_dependency.0.[ci_status,cost_usd,commit]"), `["fixed",0.5,"`+repaired+`"]`)
	r.record("watch", ref)
}

func TestCIThatFailsIsAnError(t *testing.T) {
	r := newRig(t, one(pipeline("x", "", "")))
	r.alert("acme/a first")
	r.watched(githubchecks.Timing{}, func(string) string { return "failure" })
	r.work()
	testkit.Contains(t, string(r.run("x", workflow.CompletedWithErrors).Result), `"ci_status":"ci_failed"`, "failing: test")
}
