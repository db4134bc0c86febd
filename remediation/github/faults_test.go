package github_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

// redJourney sets up a run that uses every kind of call: alerts, a pull request
// to supersede, labels, and a watch of CI that fails. It returns that run.
func redJourney(w *world) func() []remediation.Result {
	if !w.forge.Fork {
		w.forge.Labels = []string{"deps"}
	}
	w.fix("1.0.1", fixed)
	develop(w.git, "trunk", files{"later": "work"})
	w.repo.SetAlerts(githubtest.Alert{Ecosystem: "npm", Package: "leaf", Range: "< 1.0.2", Patched: "1.0.2"})
	w.repo.SetChecks(func(string) githubtest.Checks {
		return githubtest.Checks{Runs: []githubtest.CheckRun{{Name: "lint", State: "success"}}, Statuses: []githubtest.Status{{Context: "test", State: "failure"}}}
	})
	return func() []remediation.Result {
		fixer, _ := w.fixer()
		alerts, err := fixer.Alerts(w.t.Context(), "acme/app")
		if err != nil {
			return nil
		}
		return w.run(remediation.Request{Repo: "acme/app", Findings: alerts, Watch: true})
	}
}

// Each request of the journey goes wrong in turn, and so does every repeat of
// it, so that retries cannot hide the fault. Then the run is made again.
func TestSlowAFaultAtEachCall(t *testing.T) {
	inBothModes(t, func(t *testing.T, model *world) {
		journey := redJourney(model)
		before := len(model.Calls())
		testkit.Equal(t, journey()[0].CIStatus, "ci_failed")
		for n, target := range model.Calls()[before:] {
			for kind, fault := range map[string]*githubtest.Fault{"500": {Status: 500}, "403": {Status: 403}, "dropped": {Drop: true}} {
				if target.Route == "git" && !fault.Drop {
					continue
				}
				t.Run(fmt.Sprint(n, " ", target.Method, " ", target.Route, " ", kind), func(t *testing.T) {
					w := newWorld(t, model.forge.Fork)
					journey, seen, hit := redJourney(w), 0, ""
					w.SetFaults(func(call githubtest.Call) *githubtest.Fault {
						if seen++; seen == n+1 {
							hit = call.Method + call.URL
						}
						return map[bool]*githubtest.Fault{true: fault}[hit == call.Method+call.URL]
					})
					for _, result := range journey() {
						if result.OK() || result.CIStatus == "passed" || result.Status == declined {
							t.Errorf("with the fault: %+v", result)
						}
					}
					testkit.Equal(t, hit != "", true)

					w.SetFaults(nil)
					result := journey()[0]
					testkit.Equal(t, []any{result.PRNumber, result.Error, result.CIStatus}, []any{2, "", "ci_failed"})
					testkit.Equal(t, w.states(), []string{"1.0.1 closed", "1.0.2 open"})
					testkit.Equal(t, w.repo.Pulls()[1].Labels, w.forge.Labels)
				})
			}
		}
	})
}

func TestGuardThatCannotTellStopsTheGroup(t *testing.T) {
	w := newWorld(t, false)
	w.fix("1.0.1", fixed)
	for _, route := range []string{"/user", "/repos/{owner}/{repo}", "/pulls", "/commits"} {
		w.SetFaults(func(call githubtest.Call) *githubtest.Fault {
			return map[bool]*githubtest.Fault{true: {Status: http.StatusNotFound}}[strings.HasSuffix(call.Route, route)]
		})
		testkit.Contains(t, w.withoutSandboxes("1.0.2", failed).Error, "guard phase: ")
	}
	testkit.Equal(t, w.states(), []string{"1.0.1 open"})
}

func TestThrottledReadChangesNothing(t *testing.T) {
	w := newWorld(t, false)
	w.fix("1.0.1", fixed)
	writes, start := w.writes(), w.Clock.Now()
	w.SetFaults(func(call githubtest.Call) *githubtest.Fault {
		throttled := strings.HasSuffix(call.Route, "/pulls") && call.Time.Sub(start) < time.Minute
		return map[bool]*githubtest.Fault{true: {Status: http.StatusForbidden, Header: http.Header{"Retry-After": {"60"}}}}[throttled]
	})
	w.withoutSandboxes("1.0.1", skipped)
	testkit.Equal(t, []any{w.writes(), w.Clock.Now().Sub(start)}, []any{writes, time.Minute})
}

func TestRacingRunsOpenOnePullRequest(t *testing.T) {
	w := newWorld(t, false)
	groups, _ := findings.Groups(leaf("1.0.1"))
	fixer, _ := w.fixer()
	source, err := fixer.Fetch(t.Context(), "acme/app", nil)
	testkit.Must(t, err)
	defer func() { testkit.Must(t, source.Close(t.Context())) }()
	proposal, err := source.Propose(t.Context(), groups[0])
	testkit.Must(t, err)
	proof, err := source.Verify(t.Context(), proposal)
	testkit.Must(t, err)

	winner := w.fix("1.0.1", fixed)
	loser, err := source.Publish(t.Context(), proof)
	testkit.Must(t, err)
	testkit.Equal(t, []any{loser.Status, loser.PRURL, loser.Commit}, []any{skipped, winner.PRURL, winner.Commit})
}
