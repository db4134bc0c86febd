package remediation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/internal/gitrepo"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// FetchOptions choose what [Fixer.Fetch] pins. A nil *FetchOptions means the tip of the default branch.
type FetchOptions struct {
	// Base is the branch to fix.
	Base string
	// BaseCommit is a full commit ID to pin in place of its tip, such as a [Proposal]'s.
	BaseCommit string
	// Lifetime is how long the Source can be used. The default is [Options.Timeout].
	Lifetime time.Duration
	// Retry is as in [Request].
	Retry bool
}

// revision is one commit, and its files.
type revision struct {
	git   *gitrepo.Repo
	files tree.Tree
}

// Source is a repository in a trusted sandbox, pinned to one commit. It is safe
// for concurrent use. Its errors are each a [*sandbox.PhaseError].
type Source struct {
	*site
	revision
	box    *sandbox.Sandbox
	spares *spares

	forking sync.Mutex
	fork    repository

	mu sync.Mutex
	// secrets are the signing key and every token that this Source has been given.
	secrets []sandbox.Secret
}

// Fetch copies a repository, given as in [Request], into a trusted sandbox.
// The caller must close the Source.
func (f *Fixer) Fetch(ctx context.Context, repo string, opts *FetchOptions) (*Source, error) {
	opts = cmp.Or(opts, &FetchOptions{})
	found, err := f.locate(repo)
	if err == nil && opts.BaseCommit != "" && !names.IsCommit(opts.BaseCommit) {
		err = fmt.Errorf("%.100q is not a full commit ID", opts.BaseCommit)
	}
	if err != nil {
		return nil, inStep(ctx, "fetch", err)
	}
	site, err := f.site(ctx, found, opts.Base)
	if err != nil {
		return nil, err
	}
	site.retry = opts.Retry
	return f.fetch(ctx, site, opts.BaseCommit, cmp.Or(opts.Lifetime, f.opts.Timeout))
}

func (f *Fixer) fetch(ctx context.Context, site *site, commit string, lifetime time.Duration) (_ *Source, err error) {
	if site.base != "" {
		commit = cmp.Or(commit, "refs/heads/"+site.base)
	}
	f.opts.Logger.InfoContext(ctx, "fetching", "repo", site.repo.name)
	s := &Source{site: site, spares: &spares{}, secrets: []sandbox.Secret{f.opts.SigningKey}}
	origin, err := s.origin(ctx, site.repo)
	if err != nil {
		return nil, inStep(ctx, "fetch", err)
	}
	spec := sandbox.Spec{Name: "trusted", Tools: []string{"git"}, Lifetime: lifetime}
	if !f.opts.SigningKey.IsZero() {
		spec.Tools = append(spec.Tools, "ssh-keygen")
	}
	if s.box, err = sandbox.Open(ctx, f.sandboxes, spec, s.sandboxOptions()); err != nil {
		return nil, err
	}
	patterns := f.branchPatterns()
	if site.viaFork {
		patterns = nil
	}
	if s.git, s.files, err = gitrepo.Fetch(ctx, s.box, origin, cmp.Or(commit, "HEAD"), patterns, f.reads); err != nil {
		return nil, errors.Join(inStep(ctx, "fetch", err), s.box.Close(ctx))
	}
	s.claimBranches()
	return s, nil
}

// branchPatterns match the branches that fixes go on.
func (f *Fixer) branchPatterns() []string {
	return []string{"refs/heads/" + f.opts.BranchPrefix + "/*"}
}

func (s *Source) claimBranches() {
	for name, tip := range s.git.Tips() {
		s.branches.claim(name, tip.Key)
	}
}

// origin says how git reaches a repository now. A token may have been renewed since the last time.
func (s *Source) origin(ctx context.Context, repo repository) (gitrepo.Origin, error) {
	if repo.gitDir != "" {
		return gitrepo.Local{GitDir: repo.gitDir}, nil
	} else if repo.slug == "" {
		return gitrepo.Remote{URL: repo.url}, nil
	}
	remote, err := s.fixer.opts.Forge.Remote(ctx, repo.slug)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.ContainsFunc(s.secrets, func(known sandbox.Secret) bool { return known.Reveal() == remote.Token.Reveal() }) {
		s.secrets = append(s.secrets, remote.Token)
	}
	return gitrepo.Remote{URL: cmp.Or(repo.url, remote.URL), Token: remote.Token}, err
}

func (s *Source) sandboxOptions() *sandbox.Options {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &sandbox.Options{Secrets: slices.Clone(s.secrets), MaxOutput: s.fixer.opts.MaxOutput, Logger: s.fixer.opts.Logger}
}

func (s *Source) secretSet() (set redact.Set) {
	for _, secret := range s.sandboxOptions().Secrets {
		set = set.With(secret.Reveal())
	}
	return set
}

// isKnown reports whether a file is of concern to some ecosystem's driver.
func (f *Fixer) isKnown(path string) bool {
	return slices.ContainsFunc(f.opts.Ecosystems, func(d ecosystem.Driver) bool { return d.Role(path) != ecosystem.Unrelated })
}

func (f *Fixer) isVendored(path string) bool {
	return slices.ContainsFunc(f.opts.Ecosystems, func(d ecosystem.Driver) bool { return d.Role(path) == ecosystem.Vendored })
}

// reads reports whether some ecosystem needs the content of a file.
func (f *Fixer) reads(path string) bool {
	return slices.ContainsFunc(f.opts.Ecosystems, func(d ecosystem.Driver) bool {
		role := d.Role(path)
		return role == ecosystem.Manifest || role == ecosystem.Config
	})
}

// BaseCommit returns the pinned commit.
func (s *Source) BaseCommit() string { return s.git.Base }

// Close destroys the trusted sandbox, and waits until the work sandboxes are gone.
func (s *Source) Close(ctx context.Context) error {
	defer s.git.Close()
	return errors.Join(s.box.Close(ctx), s.spares.close(ctx))
}

func (s *Source) log(group findings.Group) *slog.Logger {
	return s.fixer.opts.Logger.With("repo", s.repo.name, "package", group.Package)
}

func (s *Source) result(group findings.Group) Result {
	result := newResult(s.repo.name, group.Ecosystem, group.Package)
	result.BaseCommit = s.git.Base
	return result
}
