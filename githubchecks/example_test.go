package githubchecks_test

import (
	"context"
	"fmt"

	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	server, project := githubtest.New(t), testkit.NewRepo(t, nil).Commit(nil)
	project.Git("branch", "topic")
	repo := server.AddRepo("acme/api", project.Dir)
	number := repo.AddPull(githubtest.Pull{Head: "topic"})
	repo.SetChecks(func(string) githubtest.Checks {
		return githubtest.Checks{Runs: []githubtest.CheckRun{{Name: "test", State: "skipped"}}}
	})

	checker := githubchecks.New(server.Client(nil), nil)
	outcome := checker.Watch(context.Background(), githubchecks.PullRequest{Repo: "acme/api", Number: number})
	// Nothing failed, but nothing was tested either.
	fmt.Println(outcome.Status)
	// Output: no_checks
}
