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
	// Watch returns when the checks of a commit are final, with a ci_status and its
	// detail. If repair is not nil it is given each commit that fails, and the watch follows what it pushes.
	Watch(ctx context.Context, repo string, number int, commit string, repair func(ctx context.Context, commit string) Repair) (status, detail string)
}

// Repair is what came of failing checks. The first field that is set says how.
type Repair struct {
	// Commit was pushed to mend them.
	Commit string `json:"commit,omitempty"`
	// Error is why a repair failed.
	Error string `json:"error,omitempty"`
	// CommentURL is where they are explained.
	CommentURL string `json:"comment_url,omitempty"`
	// Declined is why no repair was tried.
	Declined string `json:"declined,omitempty"`
}

// Mender is a forge on which failing checks can be repaired.
type Mender interface {
	// Failures describes the checks that fail on a commit of a pull request.
	Failures(ctx context.Context, repo string, number int, commit string) ([]Failure, error)
	// Comment posts untrusted text, once the forge has made it safe.
	Comment(ctx context.Context, repo string, number int, text string) (url string, err error)
	// Mark replaces the marker of one of our pull requests.
	Mark(ctx context.Context, repo string, number int, marker Marker) error
}

// Failure is a failing check. Its text is untrusted.
type Failure struct {
	Name string `json:"name"`
	// OnBase says that it fails on the base branch too.
	OnBase bool `json:"fails_on_the_base_branch_too"`
	// Report is what the check said of itself, and Log is the end of its log.
	Report string `json:"report,omitempty"`
	Log    string `json:"log,omitempty"`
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
	// If it fixes several packages, Holds has the key of each instead.
	Holds []string `json:"holds,omitempty"`
	Left  []string `json:"left,omitempty"`
	Moved []string `json:"moved,omitempty"`
	// Repairs counts the agent runs that its CI has cost.
	Repairs int `json:"repairs,omitempty"`
	// Explained is the commit whose failing checks have had their comment.
	Explained string `json:"explained,omitempty"`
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
