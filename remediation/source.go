package remediation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/internal/gitrepo"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// FetchOptions choose what [Fixer.Fetch] pins. A nil *FetchOptions means the repository's HEAD.
type FetchOptions struct {
	// Branch is the branch whose tip to pin.
	Branch string
	// Commit is a full commit ID to pin instead, such as a [Proposal]'s Base.
	Commit string
	// Lifetime is how long the Source can be used. The default is [Options.Timeout].
	Lifetime time.Duration
}

// Source is a repository in a trusted sandbox, pinned to one commit. It is safe
// for concurrent use. Its errors are each a [*sandbox.PhaseError].
type Source struct {
	fixer    *Fixer
	repo     repository
	box      *sandbox.Sandbox
	git      *gitrepo.Repo
	files    tree.Tree
	branches *branches
}

// Fetch copies a repository, given as in [Request], into a trusted sandbox.
// The caller must close the Source.
func (f *Fixer) Fetch(ctx context.Context, location string, opts *FetchOptions) (*Source, error) {
	repo, err := f.opts.GitHub.locate(location)
	if err != nil {
		return nil, inStep(ctx, "fetch", err)
	}
	return f.fetch(ctx, repo, *cmp.Or(opts, &FetchOptions{}))
}

func (f *Fixer) fetch(ctx context.Context, repo repository, opts FetchOptions) (_ *Source, err error) {
	revision := "HEAD"
	switch {
	case names.IsCommit(opts.Commit):
		revision = opts.Commit
	case opts.Commit == "" && names.IsBranch(opts.Branch):
		revision = "refs/heads/" + opts.Branch
	case opts.Commit != "" || opts.Branch != "":
		return nil, inStep(ctx, "fetch", fmt.Errorf("%q is not a branch name or a full commit ID", cmp.Or(opts.Commit, opts.Branch)))
	}
	f.opts.Logger.InfoContext(ctx, "fetching", "repo", repo.name)

	s := &Source{fixer: f, repo: repo}
	spec := sandbox.Spec{Name: "trusted", Tools: []string{"git"}, Lifetime: cmp.Or(opts.Lifetime, f.opts.Timeout)}
	if s.box, err = sandbox.Open(ctx, f.sandboxes, spec, f.sandboxOptions()); err != nil {
		return nil, err
	}
	var patterns []string
	for _, driver := range f.opts.Ecosystems {
		patterns = append(patterns, "refs/heads/"+f.opts.BranchPrefix+"/"+slug(driver.Name())+"-*")
	}
	if s.git, err = gitrepo.Fetch(ctx, s.box, repo.origin, revision, patterns); err != nil {
		return nil, errors.Join(inStep(ctx, "fetch", err), s.box.Close(ctx))
	}
	if s.files, err = s.git.Tree(ctx, s.git.Base, f.reads); err != nil {
		return nil, errors.Join(inStep(ctx, "fetch", err), s.Close(ctx))
	}
	s.branches = newBranches(f.opts.BranchPrefix, s.git.Branches)
	return s, nil
}

// reads reports whether some ecosystem needs the content of a file.
func (f *Fixer) reads(path string) bool {
	return slices.ContainsFunc(f.opts.Ecosystems, func(d ecosystem.Driver) bool {
		role := d.Role(path)
		return role == ecosystem.Manifest || role == ecosystem.Config
	})
}

// Base returns the pinned commit.
func (s *Source) Base() string { return s.git.Base }

// Close destroys the trusted sandbox.
func (s *Source) Close(ctx context.Context) error {
	defer s.git.Close()
	return s.box.Close(ctx)
}

func (s *Source) log(group findings.Group) *slog.Logger {
	return s.fixer.opts.Logger.With("repo", s.repo.name, "package", group.Package)
}

func (s *Source) result(group findings.Group) Result {
	result := newResult(s.repo.name, group.Ecosystem, group.Package)
	result.Base = s.git.Base
	return result
}

// target is a group, checked, with the driver for it.
type target struct {
	ecosystem.Vulnerability
	driver ecosystem.Driver
}

// target checks a group again, because it may have come from a payload.
func (f *Fixer) target(group findings.Group) (t target, err error) {
	groups, err := findings.Groups(group.Findings)
	if err != nil {
		return t, err
	}
	if len(groups) == 0 || slices.ContainsFunc(groups, func(g findings.Group) bool { return g.Ecosystem != group.Ecosystem || g.Package != group.Package }) {
		return t, errors.New("the group's findings are not about its package")
	}
	if t.driver, err = f.driver(group.Ecosystem); err != nil {
		return t, err
	}
	group.Findings = nil
	for _, g := range groups {
		group.Findings = append(group.Findings, g.Findings...)
	}
	t.Vulnerability, err = ecosystem.NewVulnerability(group)
	return t, err
}

// copies returns every copy in files, and those of them that are affected.
func (t target) copies(ctx context.Context, files tree.Tree) (all, affected []ecosystem.Copy, err error) {
	all, err = t.driver.Installed(ctx, files, t.Vulnerability)
	for _, c := range all {
		if t.Affects(c.Version) {
			affected = append(affected, c)
		}
	}
	return all, affected, err
}
