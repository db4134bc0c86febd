package remediation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Request is one call of [Fixer.Fix].
type Request struct {
	// Repo is a path, a git URL or owner/name. Findings about other repositories
	// are left out. If it is empty, each finding must name its own.
	Repo string
	// Findings are what to fix.
	Findings []findings.Finding
	// DryRun does everything but push, and puts the diff in each result.
	DryRun bool
}

// job is all that a request wants of one repository.
type job struct {
	repo    repository
	groups  []findings.Group
	results []Result
}

// Fix pushes a branch for each vulnerable package, and returns the results in
// order of repository, ecosystem and package. A fix that fails is a result, and
// stops no other. An error means that the request was bad, and nothing was done.
func (f *Fixer) Fix(ctx context.Context, req Request) ([]Result, error) {
	jobs, err := f.jobs(ctx, req)
	if err != nil {
		return nil, errors.New(f.secrets.String(err.Error()))
	}
	// A trusted sandbox must outlast every fix that may be queued before its own.
	lifetime := time.Duration(min(float64(f.opts.Timeout)*float64(1+len(req.Findings)), float64(365*24*time.Hour)))
	defer f.warmUp(ctx, jobs)()
	var repos errgroup.Group
	repos.SetLimit(f.opts.Parallel)
	for _, j := range jobs {
		repos.Go(func() error {
			f.run(ctx, j, lifetime, req.DryRun)
			return nil
		})
	}
	_ = repos.Wait()
	results := []Result{}
	for _, j := range jobs {
		results = append(results, j.results...)
	}
	return results, nil
}

// warmUp has the drivers that the jobs need load their configuration in the
// background. A failure shows again in the plan that needs it.
func (f *Fixer) warmUp(ctx context.Context, jobs []*job) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var loading sync.WaitGroup
	for _, driver := range f.opts.Ecosystems {
		needs := func(group findings.Group) bool { return group.Ecosystem == driver.Name() }
		if slices.ContainsFunc(jobs, func(j *job) bool { return slices.ContainsFunc(j.groups, needs) }) {
			loading.Go(func() { _, _ = driver.Registries(ctx) })
		}
	}
	return func() { cancel(); loading.Wait() }
}

func (f *Fixer) jobs(ctx context.Context, req Request) (jobs []*job, err error) {
	groups, err := findings.Groups(req.Findings)
	if err != nil {
		return nil, err
	}
	if req.Repo != "" {
		j, err := f.jobFor(ctx, req.Repo, groups)
		if err != nil || len(j.groups) == 0 {
			return nil, err
		}
		jobs, groups = []*job{j}, nil
	}
	for _, group := range groups {
		if group.Repo == "" {
			return nil, fmt.Errorf("no repository is given, and the finding for %s names none", group.Package)
		}
		if len(jobs) == 0 || !strings.EqualFold(jobs[len(jobs)-1].repo.slug, group.Repo) {
			jobs = append(jobs, &job{repo: f.opts.GitHub.hosted(group.Repo)})
		}
		last := jobs[len(jobs)-1]
		last.groups = append(last.groups, group)
	}
	for _, j := range jobs {
		if branches := j.baseBranches(); len(branches) > 1 {
			return nil, fmt.Errorf("the findings for %s disagree on default_branch: %s", j.repo.name, strings.Join(branches, ", "))
		}
	}
	return jobs, nil
}

func (f *Fixer) jobFor(ctx context.Context, location string, groups []findings.Group) (*job, error) {
	repo, err := f.opts.GitHub.locate(location)
	if err != nil {
		return nil, err
	}
	var rows []findings.Finding
	for _, group := range groups {
		rows = append(rows, group.Findings...)
	}
	own, err := repo.own(rows)
	if err != nil {
		return nil, err
	}
	if others := len(rows) - len(own); others > 0 {
		f.opts.Logger.WarnContext(ctx, "leaving out findings about other repositories", "repo", repo.name, "count", others)
	}
	if i := slices.IndexFunc(rows, func(row findings.Finding) bool { return row.Repo != "" }); i >= 0 && repo.slug == "" && len(own) == len(rows) && !strings.EqualFold(path.Base(rows[i].Repo), repo.basename) {
		f.opts.Logger.WarnContext(ctx, "taking this for a clone of the repository that the findings name", "repo", repo.name, "named", rows[i].Repo)
	}
	groups, err = findings.Groups(own)
	return &job{repo: repo, groups: groups}, err
}

func (j *job) baseBranches() (branches []string) {
	for _, group := range j.groups {
		for _, row := range group.Findings {
			if row.DefaultBranch != "" && !slices.Contains(branches, row.DefaultBranch) {
				branches = append(branches, row.DefaultBranch)
			}
		}
	}
	return branches
}

// run fetches a repository once, and fixes its groups side by side.
func (f *Fixer) run(ctx context.Context, j *job, lifetime time.Duration, dryRun bool) {
	j.results = make([]Result, len(j.groups))
	source, err := f.fetch(ctx, j.repo, FetchOptions{Branch: cmp.Or(j.baseBranches()...), Lifetime: lifetime})
	if err != nil {
		for i, group := range j.groups {
			j.results[i] = f.failed(newResult(j.repo.name, group.Ecosystem, group.Package), err)
		}
		return
	}
	defer func() {
		if err := source.Close(ctx); err != nil {
			for i := range j.results {
				j.results[i].Error = cmp.Or(j.results[i].Error, f.show(err.Error()))
			}
		}
	}()
	source.branches.reserve(j.groups)

	var fixes sync.WaitGroup
	for i, group := range j.groups {
		select {
		case f.slots <- struct{}{}:
			fixes.Go(func() {
				defer func() { <-f.slots }()
				j.results[i] = source.fix(ctx, group, dryRun)
			})
		case <-ctx.Done():
			j.results[i] = f.failed(source.result(group), inStep(ctx, "queue", ctx.Err()))
		}
	}
	fixes.Wait()
}

// fix takes one group through every step.
func (s *Source) fix(ctx context.Context, group findings.Group, dryRun bool) (result Result) {
	f := s.fixer
	ctx, cancel := context.WithTimeoutCause(ctx, f.opts.Timeout, &sandbox.TimeoutError{Scope: "run", Limit: f.opts.Timeout})
	defer cancel()
	defer func() { s.log(group).InfoContext(ctx, "finished", "status", result.Status) }()

	if result, err := s.guard(ctx, group); err != nil {
		return f.failed(result, inStep(ctx, "guard", err))
	} else if result.Status == Skipped {
		return result
	}
	proposal, err := s.Propose(ctx, group)
	if err != nil {
		return f.failed(s.result(group), err)
	}
	proof, err := s.Verify(ctx, proposal)
	if err != nil {
		return f.failed(s.result(group), err)
	}
	if result, err = s.publish(ctx, proof, dryRun); err != nil {
		return f.failed(s.result(group), err)
	}
	return result
}

func (f *Fixer) failed(result Result, err error) Result {
	result.Status, result.Error = Failed, f.show(err.Error())
	return result
}
