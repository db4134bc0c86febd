package github

import (
	"context"
	"errors"
	"strings"

	"github.com/google/go-github/v66/github"

	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/remediation/forge"
)

func (f *Forge) checker() *githubchecks.Checker {
	return githubchecks.New(f.api, &githubchecks.Options{Timing: f.opts.Watch, Logger: f.opts.Logger})
}

// Watch implements [forge.Watcher].
func (f *Forge) Watch(ctx context.Context, repo string, number int, commit string, repair func(context.Context, string) forge.Repair) (status, detail string) {
	outcome := f.checker().WatchAndRepair(ctx, githubchecks.PullRequest{Repo: repo, Number: number, Commit: commit}, func(failed githubchecks.Verdict) githubchecks.Repair {
		if repair == nil {
			return githubchecks.Repair{}
		}
		return githubchecks.Repair(repair(ctx, failed.Commit))
	})
	return string(outcome.Status), outcome.Detail
}

// Failures implements [forge.Mender].
func (f *Forge) Failures(ctx context.Context, repo string, number int, commit string) (failures []forge.Failure, err error) {
	checker, pr := f.checker(), githubchecks.PullRequest{Repo: repo, Number: number, Commit: commit}
	verdict, err := checker.Poll(ctx, pr)
	if err != nil {
		return nil, err
	}
	described, err := checker.Failures(ctx, pr, verdict)
	for _, d := range described {
		if d.BaseUnread {
			return nil, errors.New("reading " + d.Unread[0])
		}
		report := strings.TrimSpace(strings.Join(append([]string{d.Summary, d.Report}, d.Annotations...), "\n"))
		failures = append(failures, forge.Failure{Name: d.Name, OnBase: d.OnBase == githubchecks.Failure, Report: report, Log: d.LogTail})
	}
	return failures, err
}

// Comment implements [forge.Mender], through [githubchecks.RenderComment].
func (f *Forge) Comment(ctx context.Context, repo string, number int, text string) (string, error) {
	rest, owner, name := f.on(repo)
	comment, _, err := rest.Issues.CreateComment(ctx, owner, name, number, &github.IssueComment{Body: new(githubchecks.RenderComment(text))})
	return comment.GetHTMLURL(), err
}

// Mark implements [forge.Mender]. What people have written in the body stays.
func (f *Forge) Mark(ctx context.Context, repo string, number int, m forge.Marker) error {
	rest, owner, name := f.on(repo)
	pull, _, err := rest.PullRequests.Get(ctx, owner, name, number)
	if err != nil {
		return err
	}
	mark := marker{Marker: m, SupersededBy: markerOf(pull.GetBody()).SupersededBy}
	body := strings.TrimSpace(markerComment.ReplaceAllString(pull.GetBody(), "")) + "\n\n" + mark.String() + "\n"
	_, _, err = rest.PullRequests.Edit(ctx, owner, name, number, &github.PullRequest{Body: &body})
	return err
}
