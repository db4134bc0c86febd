package main

import (
	"strings"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
)

func TestTheWatchWaitsForTheVerdict(t *testing.T) {
	hub, project := githubtest.New(t), testkit.NewRepo(t, testkit.Files{"a": "b"}).Commit(nil)
	project.Git("branch", "topic")
	repo := hub.AddRepo("acme/app", project.Dir)
	pr := githubchecks.PullRequest{Repo: "acme/app", Number: repo.AddPull(githubtest.Pull{Head: "topic"})}
	run := func(conclusion string) (string, error) {
		ends := hub.Clock.Now().Add(5 * time.Minute)
		repo.SetChecks(func(string) githubtest.Checks {
			check := githubtest.CheckRun{Name: "test", State: conclusion, Log: "want 1, got 2"}
			if hub.Clock.Now().Before(ends) {
				check.State = "in_progress"
			}
			return githubtest.Checks{Runs: []githubtest.CheckRun{check}}
		})
		var out strings.Builder
		err := watch(t.Context(), hub.Client(nil), pr, &out)
		return out.String(), err
	}

	out, err := run("failure")
	testkit.ErrorSays(t, err, "ci_failed")
	testkit.Contains(t, out, `"test" failed`, "want 1, got 2")
	_, err = run("success")
	testkit.Must(t, err)
}
