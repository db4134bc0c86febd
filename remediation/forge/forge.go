// Package forge is the contract between the fixer and a host of pull requests.
//
// Package github implements it. A forge only reports and writes; the fixer
// decides what is to be skipped, made again or superseded.
package forge

import (
	"context"
	"net/url"

	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Forge hosts repositories, named owner/name. Its methods are called
// concurrently. None may answer "nothing there" when it could not tell.
type Forge interface {
	// Host is the forge's host, with its port if it needs one.
	Host() string
	// Remote says how git reaches a repository, for the next few minutes.
	Remote(ctx context.Context, repo string) (Remote, error)
	// Describe fails for a repository that cannot take a pull request.
	Describe(ctx context.Context, repo string) (Repo, error)
	// Fork returns our fork of a repository, ready for a push on top of base.
	Fork(ctx context.Context, repo string, base Ref) (string, error)

	// PullRequests returns our open ones, anyone's open ones from the place that
	// we push to, and our closed ones: the recent, and all from the given branches.
	PullRequests(ctx context.Context, repo string, branches []string) ([]PullRequest, error)
	// Conflicts says whether an open one conflicts with its base, if the forge has worked that out.
	Conflicts(ctx context.Context, repo string, number int) (conflicts, known bool, err error)
	// Commits lists its commits.
	Commits(ctx context.Context, repo string, number int) ([]Commit, error)
	// Submit opens a pull request, or brings one up to date. It may return both
	// the pull request and an error, if only a trimming failed.
	Submit(ctx context.Context, repo string, draft Draft) (PullRequest, error)
	// Supersede closes one of ours, in a way that does not read as a refusal.
	Supersede(ctx context.Context, repo string, old, successor PullRequest) error
}

// Alerter is a forge that has findings of its own.
type Alerter interface {
	// Alerts returns the open alerts of a repository or an organisation. If some
	// cannot be read, it returns those about other packages, and an error.
	Alerts(ctx context.Context, scope string) ([]findings.Finding, error)
}

// Watcher is a forge that can follow CI.
type Watcher interface {
	// Watch returns when the checks of a commit are final, with a ci_status and its detail.
	Watch(ctx context.Context, repo string, number int, commit string) (status, detail string)
}

// Remote is where git finds a repository.
type Remote struct {
	URL   *url.URL
	Token sandbox.Secret
}

// Repo describes a repository.
type Repo struct {
	DefaultBranch string
	// ViaFork says that branches go to a fork, and not to the repository.
	ViaFork bool
}

// Ref is a branch at a commit.
type Ref struct{ Branch, Commit string }

// Marker says what one of our pull requests fixes. The forge keeps it with the
// pull request, and believes it only on our own.
type Marker struct {
	// Key stands for the ecosystem, the package and the base.
	Key string `json:"key"`
	// Version is the highest patched version of the findings, if they name one.
	Version string `json:"version,omitempty"`
	// Holds are all the package's versions on the branch, and Left are those of
	// them that are vulnerable still. Moved are those that it takes away.
	Holds []string `json:"holds,omitempty"`
	Left  []string `json:"left,omitempty"`
	Moved []string `json:"moved,omitempty"`
}

// PullRequest is one that exists.
type PullRequest struct {
	Number int
	URL    string
	Head   Ref
	Base   string
	// Ours says that our own account opened it.
	Ours bool
	// Pushable says that its branch is in the place that we push to.
	Pushable bool
	Open     bool
	// Declined says that it was closed unmerged, and not by us.
	Declined bool
	// Reopened says that we closed it, and someone wants it open.
	Reopened bool
	// Unfinished says that it still lacks something that Submit would add.
	Unfinished bool
	// Marker is empty if it is not ours, or was edited out.
	Marker Marker
}

// Commit is one commit of a pull request.
type Commit struct {
	Tree    string
	Parents []string
	// Committer is the committer's address.
	Committer string
	Message   string
}

// Draft is a pull request to submit. Its text is already safe to post.
type Draft struct {
	// Existing is the pull request to bring up to date, if there is one. With no
	// Title, its text is left as it is.
	Existing    *PullRequest
	Title, Body string
	// From is the repository that has Branch.
	From, Branch string
	Base         string
	Marker       Marker
}
