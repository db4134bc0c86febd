package remediation

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/forge"
	"github.com/cofferdam/cofferdam/sandbox"
)

// task is a group that the guard let through.
type task struct {
	group  findings.Group
	result *Result
	// addsOne says that its pull request would raise the number that are open.
	addsOne bool
}

// run guards a repository's groups, fetches it once if any is left, and fixes those side by side.
func (f *Fixer) run(ctx context.Context, j *job, lifetime time.Duration, req Request) {
	for i, group := range j.groups {
		result, excuse := newResult(j.repo.name, group.Ecosystem, group.Package), ""
		if j.groups[i], excuse = f.opts.Policy.sift(group, j.repo); excuse != "" {
			result.Status, result.Detail = Skipped, f.show(excuse)
		}
		j.results = append(j.results, result)
	}
	site, tasks, room := f.guard(ctx, j, req)
	if len(tasks) == 0 {
		return
	} else if req.Bundle {
		f.runBundle(ctx, site, tasks, lifetime, req.DryRun)
		return
	}
	source, err := f.fetch(ctx, site, "", lifetime)
	if err != nil {
		for _, t := range tasks {
			*t.result = f.failed(*t.result, err)
		}
		return
	}
	source.branches.reserve(j.groups)
	source.fixAll(ctx, tasks, room, req)
	if err := source.Close(ctx); err != nil {
		for _, t := range tasks {
			t.result.Error = cmp.Or(t.result.Error, f.show(err.Error()))
		}
	}
}

// guard settles the groups that need no sandbox. It returns the others, the most
// severe first, and how many more pull requests may be opened.
func (f *Fixer) guard(ctx context.Context, j *job, req Request) (site *site, tasks []task, room int) {
	if !f.allows(j.repo) {
		for i := range j.results {
			j.results[i].Status, j.results[i].Detail = Skipped, "the repository is not on the allow-list"
		}
		return nil, nil, 0
	}
	ctx, cancel := f.withDeadline(ctx, 0)
	defer cancel()
	var pulls []forge.PullRequest
	site, err := f.site(ctx, j.repo, j.base)
	if err == nil {
		site.retry, site.proceed = req.Retry, req.Proceed
		pulls, err = site.pullRequests(ctx, j.groups...)
	}
	if err != nil {
		for i := range j.results {
			j.results[i] = f.failed(j.results[i], err)
		}
		return nil, nil, 0
	}
	room = f.opts.MaxOpen - site.openCount(pulls)
	for i, group := range j.groups {
		if j.results[i].Status != "" {
			continue
		}
		st, err := site.stand(ctx, pulls, group)
		t := task{group, &j.results[i], site.addsOne(st)}
		switch {
		case err != nil:
			*t.result = f.failed(*t.result, err)
		case st.status != "":
			*t.result = site.settle(ctx, st, group, req.DryRun)
		case t.addsOne && room <= 0 && !req.Bundle:
			f.overCap(t.result)
		default:
			tasks = append(tasks, t)
		}
	}
	slices.SortStableFunc(tasks, func(a, b task) int { return b.group.Weight() - a.group.Weight() })
	return site, tasks, room
}

func (f *Fixer) overCap(result *Result) {
	result.Status, result.Detail = Skipped, fmt.Sprintf("the repository is at its cap of %d open pull requests", f.opts.MaxOpen)
}

// fixAll starts the tasks in order. Under the cap, each holds a place until it
// ends, and gives it to the next if it opened no pull request.
func (s *Source) fixAll(ctx context.Context, tasks []task, room int, req Request) {
	f := s.fixer
	s.spares.expect(ctx, len(tasks))
	var fixes sync.WaitGroup
	defer fixes.Wait()
	kept, holding := make(chan bool, len(tasks)), 0
	for _, t := range tasks {
		for ; t.addsOne && room <= 0 && holding > 0; holding-- {
			if !<-kept {
				room++
			}
		}
		if t.addsOne && room <= 0 {
			f.overCap(t.result)
			continue
		}
		giveBack, err := await(ctx, f.slots)
		if err != nil {
			*t.result = f.failed(*t.result, err)
			continue
		}
		if t.addsOne {
			room, holding = room-1, holding+1
		}
		fixes.Go(func() {
			*t.result = s.fix(ctx, t.group, req, giveBack)
			if giveBack(); t.addsOne {
				// A request that failed may have opened one all the same.
				kept <- t.result.PRNumber != 0 || t.result.Diff != "" || strings.HasPrefix(t.result.Error, "pull_request phase")
			}
		})
	}
}

// withDeadline bounds a run that has already taken some of its time.
func (f *Fixer) withDeadline(ctx context.Context, taken time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, f.opts.Timeout-taken, &sandbox.TimeoutError{Scope: "run", Limit: f.opts.Timeout})
}

// fix takes one group through every step. It gives its slot back early if it has to wait for an agent's.
func (s *Source) fix(parent context.Context, group findings.Group, req Request, giveBack func()) (result Result) {
	f, start := s.fixer, time.Now()
	ctx, cancel := f.withDeadline(parent, 0)
	defer cancel()
	defer func() { s.log(group).InfoContext(ctx, "finished", "status", result.Status) }()

	if result, err := s.checkBranch(ctx, group); err != nil {
		return f.failed(result, inStep(ctx, "guard", err))
	} else if result.Status == Skipped {
		return result
	}
	proposal, job, err := s.attempt(ctx, group)
	if job != nil && req.WithoutAgent {
		result = s.result(group)
		result.Status, result.Detail, result.NeedsAgent = Skipped, "it needs the agent", true
		return result
	} else if job != nil {
		giveBack()
		taken := time.Since(start)
		done, queueErr := await(parent, f.agentSlots)
		if queueErr != nil {
			return f.failed(s.result(group), queueErr)
		}
		ctx, cancel = f.withDeadline(parent, taken)
		defer cancel()
		proposal, err = s.delegate(ctx, job)
		done()
	}
	if err == nil {
		result, err = s.deliver(ctx, proposal, req.DryRun || req.Hold)
	}
	if err != nil {
		result = f.failed(s.result(group), err)
	}
	if proposal != nil {
		result.Usage = proposal.Usage
	}
	if req.Hold && result.Diff != "" {
		result.Held = proposal
	}
	return result
}

func (f *Fixer) failed(result Result, err error) Result {
	result.Status, result.Error = Failed, f.show(err.Error())
	return result
}
