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

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/forge"
)

// Request is one call of [Fixer.Fix].
type Request struct {
	// Repo is a path, a git URL or owner/name. Findings about other repositories
	// are left out. If it is empty, each finding must name its own.
	Repo string
	// Findings are what to fix.
	Findings []findings.Finding
	// Base is the branch to fix. Empty means the findings' default_branch, or else the repository's own.
	Base string
	// DryRun changes nothing anywhere, and puts the diff in each result.
	DryRun bool
	// Bundle makes one commit, and one pull request, of all the fixes of a repository, as --group does. It calls no agent, and excludes Hold.
	Bundle bool
	// Watch follows the CI of each open pull request to its end, and has the agent, if there is one, repair it.
	Watch bool
	// Retry forgets earlier agent runs for these findings: one that failed is not
	// waited out, a patch that was kept is not used, and failing CI gets one more attempt.
	Retry bool

	// Hold stops each fix when it is proved. The result is then that of a dry run,
	// with [Result.Held] for [Fixer.Deliver].
	Hold bool
	// WithoutAgent skips a fix that would need a new run of the agent, and sets
	// [Result.NeedsAgent]. Such a request costs nothing, and so is safe to repeat.
	WithoutAgent bool
	// Proceed is as in [Delivery].
	Proceed func(context.Context) error
}

// job is all that a request wants of one repository.
type job struct {
	repo    repository
	base    string
	groups  []findings.Group
	results []Result
}

// Fix pushes a branch for each vulnerable package and, for an owner/name
// repository, opens its pull request. The results are in order of repository,
// ecosystem and package. A fix that fails is a result, and stops no other. An
// error means that the request was bad, and nothing was done.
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
			f.run(ctx, j, lifetime, req)
			return nil
		})
	}
	if _ = repos.Wait(); req.Watch && !req.DryRun {
		f.watch(ctx, jobs, req.Retry)
	}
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
			loading.Go(func() { _, _ = driver.Toolchain(ctx) })
		}
	}
	return func() { cancel(); loading.Wait() }
}

func (f *Fixer) jobs(ctx context.Context, req Request) (jobs []*job, err error) {
	groups, err := findings.Groups(req.Findings)
	if err != nil {
		return nil, err
	}
	if req.Bundle && req.Hold {
		return nil, errors.New("a bundle cannot be held")
	} else if req.Base != "" && !names.IsBranch(req.Base) {
		return nil, fmt.Errorf("the base %.100q is not a branch name", req.Base)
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
		if f.opts.Forge == nil {
			return nil, errNoForge
		}
		if len(jobs) == 0 || !strings.EqualFold(jobs[len(jobs)-1].repo.slug, group.Repo) {
			jobs = append(jobs, &job{repo: hosted(group.Repo)})
		}
		last := jobs[len(jobs)-1]
		last.groups = append(last.groups, group)
	}
	for _, j := range jobs {
		branches := baseBranches(j.groups...)
		if j.base = cmp.Or(req.Base, cmp.Or(branches...)); req.Base == "" && len(branches) > 1 {
			return nil, fmt.Errorf("the findings for %s disagree on default_branch: %s", j.repo.name, strings.Join(branches, ", "))
		}
	}
	return jobs, nil
}

func (f *Fixer) jobFor(ctx context.Context, location string, groups []findings.Group) (*job, error) {
	repo, err := f.locate(location)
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

func baseBranches(groups ...findings.Group) (branches []string) {
	for _, group := range groups {
		for _, row := range group.Findings {
			if row.DefaultBranch != "" && !slices.Contains(branches, row.DefaultBranch) {
				branches = append(branches, row.DefaultBranch)
			}
		}
	}
	return branches
}

// ErrNoAlerts is returned by [Fixer.Alerts] for a repository that is not on a forge with alerts.
var ErrNoAlerts = errors.New("only an owner/name repository has alerts of its own")

// Alerts returns a repository's open alerts, as [forge.Alerter] does.
func (f *Fixer) Alerts(ctx context.Context, repo string) ([]findings.Finding, error) {
	found, err := f.locate(repo)
	alerter, ok := f.opts.Forge.(forge.Alerter)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoAlerts, err)
	} else if !ok || !found.takesPullRequests() {
		return nil, ErrNoAlerts
	}
	return alerter.Alerts(ctx, found.slug)
}
