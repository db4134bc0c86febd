// Package github is the forge for GitHub and GitHub Enterprise Server.
//
// Start with [New], and put the result in remediation.Options.
package github

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/google/go-github/v66/github"

	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/remediation/forge"
	"github.com/cofferdam/cofferdam/sandbox"
)

const (
	forkTimeout  = 5 * time.Minute
	forkInterval = 5 * time.Second
)

// Options configure a [Forge]. A nil *Options means plain pull requests, from
// branches in the repository itself.
type Options struct {
	// Fork sends branches to a fork, made on demand, so that the credentials need
	// no write access to the repository.
	Fork bool
	// ForkOrg owns the forks. Empty means the account itself, which an App cannot be.
	ForkOrg string
	// Labels go on new pull requests.
	Labels []string
	// Draft opens pull requests as drafts.
	Draft bool
	// Watch is how patiently CI is followed.
	Watch githubchecks.Timing
	// Logger gets progress. Nil discards it.
	Logger *slog.Logger
}

// Forge implements [forge.Forge], [forge.Alerter], [forge.Watcher] and [forge.Mender].
type Forge struct {
	api  *githubapi.Client
	opts Options
}

// New returns a forge. It makes no request.
func New(api *githubapi.Client, opts *Options) (*Forge, error) {
	o := *cmp.Or(opts, &Options{})
	if o.ForkOrg != "" && !names.IsOwner(o.ForkOrg) {
		return nil, fmt.Errorf("%q is not the name of an organisation", o.ForkOrg)
	}
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	return &Forge{api, o}, nil
}

// on returns go-github for a repository, and the repository's name in two.
func (f *Forge) on(repo string) (rest *github.Client, owner, name string) {
	owner, name, _ = strings.Cut(repo, "/")
	return f.api.REST(repo), owner, name
}

// Host implements [forge.Forge].
func (f *Forge) Host() string { return f.api.Host() }

// Remote implements [forge.Forge].
func (f *Forge) Remote(ctx context.Context, repo string) (forge.Remote, error) {
	address, err := f.api.GitURL(repo)
	if err != nil {
		return forge.Remote{}, err
	}
	token, err := f.api.Token(ctx, repo)
	return forge.Remote{URL: address, Token: sandbox.NewSecret(token)}, err
}

// Describe implements [forge.Forge].
func (f *Forge) Describe(ctx context.Context, repo string) (forge.Repo, error) {
	rest, owner, name := f.on(repo)
	found, _, err := rest.Repositories.Get(ctx, owner, name)
	switch {
	case githubapi.Status(err) == http.StatusNotFound:
		err = fmt.Errorf("%s does not exist, or the credentials cannot see it", repo)
	case githubapi.Status(err) == http.StatusMovedPermanently:
		err = fmt.Errorf("%s has been renamed or moved; give its new name", repo)
	case found.GetArchived():
		err = fmt.Errorf("%s is archived", repo)
	}
	return forge.Repo{DefaultBranch: found.GetDefaultBranch(), ViaFork: f.opts.Fork}, err
}

// pushOwner returns who owns the place that branches for repo are pushed to.
func (f *Forge) pushOwner(ctx context.Context, repo string) (string, error) {
	owner, _, _ := strings.Cut(repo, "/")
	if !f.opts.Fork {
		return owner, nil
	}
	login, err := f.api.Login(ctx)
	switch forker := cmp.Or(f.opts.ForkOrg, login); {
	case err != nil:
		return "", err
	case strings.HasSuffix(forker, "[bot]"):
		return "", errors.New("an App cannot own forks; name an organisation for them")
	case strings.EqualFold(forker, owner):
		return "", fmt.Errorf("%s cannot be forked by its own owner; name another organisation for forks, or push directly", repo)
	default:
		return forker, nil
	}
}

// Fork implements [forge.Forge]. GitHub answers with the fork that exists, whatever its name.
func (f *Forge) Fork(ctx context.Context, repo string, base forge.Ref) (string, error) {
	forker, err := f.pushOwner(ctx, repo)
	if err != nil {
		return "", err
	}
	owner, name, _ := strings.Cut(repo, "/")
	fork, _, err := f.api.REST(forker).Repositories.CreateFork(ctx, owner, name, &github.RepositoryCreateForkOptions{Organization: f.opts.ForkOrg})
	if _, accepted := errors.AsType[*github.AcceptedError](err); err != nil && !accepted {
		return "", err
	}
	if !names.IsRepo(fork.GetFullName()) || !strings.EqualFold(fork.GetOwner().GetLogin(), forker) {
		return "", fmt.Errorf("GitHub answered with %q, which is no fork that %s owns", fork.GetFullName(), forker)
	}
	if err := f.awaitBranch(ctx, fork.GetFullName(), cmp.Or(fork.GetDefaultBranch(), base.Branch)); err != nil {
		return "", err
	}
	return fork.GetFullName(), f.sync(ctx, fork.GetFullName(), base)
}

// awaitBranch waits for a new fork's objects, which GitHub copies in the background.
func (f *Forge) awaitBranch(ctx context.Context, fork, branch string) error {
	rest, owner, name := f.on(fork)
	clock := f.api.Clock()
	for start := clock.Now(); clock.Now().Sub(start) <= forkTimeout; {
		_, _, err := rest.Git.GetRef(ctx, owner, name, "heads/"+branch)
		if status := githubapi.Status(err); status != http.StatusNotFound && status != http.StatusConflict {
			return err
		}
		f.opts.Logger.InfoContext(ctx, "waiting for the fork", "repo", fork)
		if err := clock.Sleep(ctx, forkInterval); err != nil {
			return err
		}
	}
	return fmt.Errorf("%s was not ready within the limit of %s", fork, forkTimeout)
}

// sync gives the fork the base, so that a push sends one commit and no history.
func (f *Forge) sync(ctx context.Context, fork string, base forge.Ref) error {
	rest, owner, name := f.on(fork)
	tip, _, err := rest.Git.GetRef(ctx, owner, name, "heads/"+base.Branch)
	if githubapi.Status(err) == http.StatusNotFound {
		_, _, err = rest.Git.CreateRef(ctx, owner, name, &github.Reference{Ref: new("refs/heads/" + base.Branch), Object: &github.GitObject{SHA: &base.Commit}})
	} else if err == nil && tip.GetObject().GetSHA() != base.Commit {
		_, _, err = rest.Repositories.MergeUpstream(ctx, owner, name, &github.RepoMergeUpstreamRequest{Branch: &base.Branch})
	}
	if status := githubapi.Status(err); status == http.StatusConflict || status == http.StatusUnprocessableEntity {
		// The fork has diverged, or the token may not touch workflows. Forks share objects, so the push may work even so.
		f.opts.Logger.WarnContext(ctx, "the fork's base could not be synced", "repo", fork, "error", err)
	} else if err != nil {
		return fmt.Errorf("syncing %s of %s: %w", base.Branch, fork, err)
	}
	return nil
}
