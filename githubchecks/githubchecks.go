// Package githubchecks gives a verdict on a pull request's CI that can be trusted.
//
// Start with [New], then [Checker.Poll] once or [Checker.Watch] to the end. The
// rules are pure, in [Judge] and [Watch], for callers with timers of their own.
// [RenderComment] makes untrusted text safe to post.
package githubchecks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/google/go-github/v66/github"

	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
	"github.com/cofferdam/cofferdam/internal/names"
)

// Options configure a [Checker]. A nil *Options, or any zero field, means the default.
type Options struct {
	Timing
	// Logger gets each change of state. The default discards them.
	Logger *slog.Logger
}

// Timing is how patient a watch is.
type Timing struct {
	// Interval is the time between polls. The default is two minutes.
	Interval time.Duration `json:"interval"`
	// MaxWait bounds a watch. The default is an hour.
	MaxWait time.Duration `json:"max_wait"`
	// StuckAfter is how long a check may be queued before it is ignored. The default is 30 minutes.
	StuckAfter time.Duration `json:"stuck_after"`
	// Settle is how long green must hold, so that a late check is not missed.
	// The default is two intervals, and a minute at most.
	Settle time.Duration `json:"settle"`
}

func (t Timing) withDefaults() Timing {
	orDefault := func(value, fallback time.Duration) time.Duration { return cmp.Or(max(value, 0), fallback) }
	t.Interval, t.MaxWait, t.StuckAfter = orDefault(t.Interval, 2*time.Minute), orDefault(t.MaxWait, time.Hour), orDefault(t.StuckAfter, 30*time.Minute)
	t.Settle = orDefault(t.Settle, min(2*t.Interval, time.Minute))
	return t
}

// PullRequest names what to judge.
type PullRequest struct {
	// Repo is owner/name.
	Repo   string `json:"repo"`
	Number int    `json:"number"`
	// Commit is the head commit that the caller pushed. Empty means whatever the head is.
	Commit string `json:"commit,omitempty"`
}

// Validate reports a malformed field.
func (pr PullRequest) Validate() error {
	if !names.IsRepo(pr.Repo) || pr.Number < 1 || pr.Commit != "" && !names.IsCommit(pr.Commit) {
		return errors.New("a pull request is named by owner/name, a number from 1 and, optionally, a full commit ID")
	}
	return nil
}

// Checker reads CI from GitHub. It is safe for concurrent use.
type Checker struct {
	api    *githubapi.Client
	timing Timing
	log    *slog.Logger
}

// New returns a Checker. The credentials need to read pull requests, checks,
// commit statuses and actions.
func New(api *githubapi.Client, opts *Options) *Checker {
	opts = cmp.Or(opts, &Options{})
	return &Checker{api, opts.withDefaults(), cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))}
}

// Poll returns the verdict as it stands. If any part cannot be read, there is none.
func (c *Checker) Poll(ctx context.Context, pr PullRequest) (Verdict, error) {
	pull, err := c.pull(ctx, pr)
	if err != nil {
		return Verdict{}, err
	}
	verdict := Verdict{State: Closed, Checks: []Check{}}
	commit := cmp.Or(pr.Commit, pull.GetHead().GetSHA())
	if pull.GetMerged() {
		verdict.State = Merged
	} else if pull.GetState() != "closed" {
		if verdict, err = c.judge(ctx, pr.Repo, commit); err != nil {
			return Verdict{}, err
		}
	}
	verdict.Commit = commit
	return verdict, nil
}

func (c *Checker) pull(ctx context.Context, pr PullRequest) (*github.PullRequest, error) {
	if err := pr.Validate(); err != nil {
		return nil, err
	}
	owner, name, _ := strings.Cut(pr.Repo, "/")
	pull, _, err := c.api.REST(pr.Repo).PullRequests.Get(ctx, owner, name, pr.Number)
	return pull, err
}

func (c *Checker) judge(ctx context.Context, repo, commit string) (Verdict, error) {
	if !names.IsCommit(commit) {
		return Verdict{}, errors.New("GitHub's reply names no commit")
	}
	rest := c.api.REST(repo)
	owner, name, _ := strings.Cut(repo, "/")
	var reports Reports
	var err error
	// Workflow runs come first: one that is complete then has all its jobs in the later listing.
	reports.WorkflowRuns, err = counted("workflow runs", func(page github.ListOptions) ([]*github.WorkflowRun, *int, *github.Response, error) {
		list, response, err := rest.Actions.ListRepositoryWorkflowRuns(ctx, owner, name, &github.ListWorkflowRunsOptions{HeadSHA: commit, ListOptions: page})
		list = cmp.Or(list, &github.WorkflowRuns{})
		return list.WorkflowRuns, list.TotalCount, response, err
	})
	if err != nil {
		return Verdict{}, err
	}
	reports.CheckRuns, err = counted("check runs", func(page github.ListOptions) ([]*github.CheckRun, *int, *github.Response, error) {
		list, response, err := rest.Checks.ListCheckRunsForRef(ctx, owner, name, commit, &github.ListCheckRunsOptions{Filter: new("all"), ListOptions: page})
		list = cmp.Or(list, &github.ListCheckRunsResults{})
		return list.CheckRuns, list.Total, response, err
	})
	if err != nil {
		return Verdict{}, err
	}
	reports.Statuses, err = counted("commit statuses", func(page github.ListOptions) ([]*github.RepoStatus, *int, *github.Response, error) {
		list, response, err := rest.Repositories.GetCombinedStatus(ctx, owner, name, commit, &page)
		list = cmp.Or(list, &github.CombinedStatus{})
		return list.Statuses, list.TotalCount, response, err
	})
	if err != nil {
		return Verdict{}, err
	}

	// A queued run with no time of its own is as old as its commit.
	undated := slices.DeleteFunc(slices.Clone(reports.CheckRuns), func(run *github.CheckRun) bool { return run.GetStatus() != "queued" || run.StartedAt != nil })
	if len(undated) > 0 {
		head, _, err := rest.Git.GetCommit(ctx, owner, name, commit)
		if err != nil {
			return Verdict{}, err
		}
		for _, run := range undated {
			run.StartedAt = new(head.GetCommitter().GetDate())
		}
	}
	return Judge(reports, c.api.Clock().Now().Add(-c.timing.StuckAfter)), nil
}

// counted reads every page of a listing, and holds it to the total that GitHub
// states: an entry that slipped between two pages might be the one that failed.
func counted[T interface{ GetID() int64 }](what string, list func(github.ListOptions) ([]T, *int, *github.Response, error)) ([]T, error) {
	total := 0
	all, err := githubapi.All(func(page github.ListOptions) ([]T, *github.Response, error) {
		items, stated, response, err := list(page)
		if err == nil && stated == nil {
			err = errors.New("the reply has no total")
		} else if err == nil {
			total = max(total, *stated)
		}
		return items, response, err
	})
	distinct := len(all)
	if len(all) > 0 && all[0].GetID() != 0 {
		ids := map[int64]bool{}
		for _, item := range all {
			ids[item.GetID()] = true
		}
		distinct = len(ids)
	}
	if err == nil && distinct < total {
		err = fmt.Errorf("GitHub listed %d of %d", distinct, total)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the %s: %w", what, err)
	}
	return all, nil
}
