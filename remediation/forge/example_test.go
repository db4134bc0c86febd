package forge_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation/forge"
	"github.com/cofferdam/cofferdam/remediation/github"
)

// ticketed is a forge whose pull requests name a ticket.
type ticketed struct{ *github.Forge }

func (f ticketed) Submit(ctx context.Context, repo string, draft forge.Draft) (forge.PullRequest, error) {
	if draft.Title != "" {
		draft.Title = "[SEC-12] " + draft.Title
	}
	return f.Forge.Submit(ctx, repo, draft)
}

// To change what a forge does, wrap it, and give the fixer that.
func Example() {
	t := new(testkit.Example)
	defer t.Close()
	server, project := githubtest.New(t), testkit.NewRepo(t, testkit.Files{"a": "1"}).Commit(nil)
	project.Git("branch", "bump")
	repo := server.AddRepo("acme/api", project.Dir)

	hub, err := github.New(server.Client(nil), nil)
	if err != nil {
		log.Fatal(err)
	}
	var wrapped forge.Forge = ticketed{hub}
	_, err = wrapped.Submit(context.Background(), "acme/api", forge.Draft{Title: "Bump leaf", From: "acme/api", Branch: "bump", Base: "trunk"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(repo.Pulls()[0].Title)
	// Output: [SEC-12] Bump leaf
}
