package remediation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/forge"
	"github.com/cofferdam/cofferdam/remediation/internal/gitrepo"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
)

// site is a repository before any sandbox opens: its base, and its branches' names.
type site struct {
	fixer *Fixer
	repo  repository
	// base is empty for the HEAD of a repository that gets no pull requests.
	base     string
	viaFork  bool
	branches *branches
	// retry says to forget earlier agent runs.
	retry bool
	// proceed, if set, can stop what is about to be published.
	proceed func(context.Context) error
}

func (f *Fixer) site(ctx context.Context, repo repository, base string) (*site, error) {
	s := &site{fixer: f, repo: repo, base: base, branches: newBranches(f.opts.BranchPrefix, "")}
	if repo.takesPullRequests() {
		about, err := f.opts.Forge.Describe(ctx, repo.slug)
		if err != nil {
			return nil, inStep(ctx, "guard", err)
		}
		if s.base, s.viaFork = cmp.Or(base, about.DefaultBranch), about.ViaFork; s.base != about.DefaultBranch {
			s.branches = newBranches(f.opts.BranchPrefix, base)
		}
	}
	if (s.base != "" || repo.takesPullRequests()) && !names.IsBranch(s.base) {
		return nil, inStep(ctx, "guard", fmt.Errorf("%.100q is not a branch name", s.base))
	}
	return s, nil
}

func (s *site) mayPublish(ctx context.Context) error {
	if s.proceed == nil {
		return nil
	}
	return s.proceed(ctx)
}

// pullRequests lists those that bear on the groups, and learns whose their branches are.
func (s *site) pullRequests(ctx context.Context, groups ...findings.Group) ([]forge.PullRequest, error) {
	if !s.repo.takesPullRequests() {
		return nil, nil
	}
	var candidates []string
	for _, group := range groups {
		plain, keyed := s.branches.candidates(group)
		candidates = append(candidates, plain, keyed)
	}
	pulls, err := s.fixer.opts.Forge.PullRequests(ctx, s.repo.slug, candidates)
	for _, pr := range pulls {
		if pr.Open && (!pr.Ours || pr.Marker.Key == "" && pr.Base != s.base) {
			s.branches.claim(pr.Head.Branch, stranger)
		} else if pr.Open {
			s.branches.claim(pr.Head.Branch, pr.Marker.Key)
		}
	}
	return pulls, inStep(ctx, "guard", err)
}

// standing is what our pull requests mean for one group.
type standing struct {
	// status, if set, says that there is no fix to make, and detail says why.
	status Status
	detail string
	// current is the pull request behind the status, or the one to make again.
	current *forge.PullRequest
	// outdated are open for lower versions, and have only our own commits.
	outdated []forge.PullRequest
}

// addsOne reports whether a fix would raise the number of open pull requests.
func (s *site) addsOne(st standing) bool {
	return s.repo.takesPullRequests() && st.current == nil && len(st.outdated) == 0
}

// stand reads a group's standing from the pull requests.
func (s *site) stand(ctx context.Context, pulls []forge.PullRequest, group findings.Group) (st standing, err error) {
	var answering, declined *forge.PullRequest
	for _, pr := range pulls {
		about, answers := s.bearing(pr, group)
		same := pr.Open && s.isSameFix(pr, group)
		switch {
		case same && !pr.Ours && pr.Base == s.base:
			// Our own commit, under another account: the one that we used before, say.
			if untouched, err := s.isUntouched(ctx, pr, group); err != nil || untouched {
				return standing{status: Skipped, detail: "another account has opened a pull request for this very fix", current: &pr}, err
			}
		case !about:
		case same:
			st.current = &pr
		case answers && pr.Open:
			answering = &pr
		case answers && pr.Declined:
			declined = &pr
		case pr.Open && !pr.Reopened:
			if untouched, err := s.isUntouched(ctx, pr, group); err != nil {
				return st, err
			} else if untouched {
				st.outdated = append(st.outdated, pr)
			}
		}
	}
	switch {
	case st.current != nil:
		if st.detail, err = s.whyKeep(ctx, *st.current, group); st.detail != "" {
			st.status = Skipped
		}
	case answering != nil:
		st.status, st.detail, st.current = Skipped, "an open pull request already goes far enough", answering
	case declined != nil:
		st = standing{status: Declined, detail: "the pull request was closed unmerged; a higher version will get a new one", current: declined}
	}
	return st, err
}

// whyKeep says why our open pull request for this very fix stays as it is, or "" to make it again.
func (s *site) whyKeep(ctx context.Context, pr forge.PullRequest, group findings.Group) (string, error) {
	fault := "does not go far enough"
	if _, answers := s.bearing(pr, group); answers {
		switch conflicts, known, err := s.fixer.opts.Forge.Conflicts(ctx, s.repo.slug, pr.Number); {
		case !known:
			return "the pull request is open; whether it has conflicts is not known yet", inStep(ctx, "guard", err)
		case !conflicts:
			return "the pull request is open", nil
		}
		fault = "has conflicts"
	}
	if untouched, err := s.isUntouched(ctx, pr, group); err != nil || untouched && pr.Pushable {
		return "", err
	}
	return "the pull request is open and " + fault + ", but its branch is no longer ours alone", nil
}

func (s *site) isSameFix(pr forge.PullRequest, group findings.Group) bool {
	plain, keyed := s.branches.candidates(group)
	return pr.Head.Branch == plain || pr.Head.Branch == keyed
}

// bearing says whether a pull request is ours for the group's package, and
// whether it answers the findings as they are today.
func (s *site) bearing(pr forge.PullRequest, group findings.Group) (about, answers bool) {
	scheme, version := versions.For(group.Ecosystem), pr.Marker.Version
	if about = pr.Marker.Key == s.branches.key(group); pr.Marker.Key == "" && pr.Base == s.base {
		// The marker was edited out, so go by the branch.
		label, named := strings.CutPrefix(pr.Head.Branch, s.branches.stem(group))
		version, about = label, s.isSameFix(pr, group) || named && strings.Contains(label, ".") && scheme.Valid(label)
	}
	wanted := highestPatched(group)
	if group.Ecosystem == bundleEcosystem {
		return about && pr.Ours, s.isSameFix(pr, group)
	}
	answers = s.isSameFix(pr, group) || wanted == "" || version != "" && scheme.Compare(version, wanted) >= 0
	// The label is a rough guide. The versions on the branch are exact, unless
	// some had no fix then, which a higher label may have brought.
	if v, err := ecosystem.NewVulnerability(group); err == nil && len(pr.Marker.Holds)+len(pr.Marker.Moved) > 0 {
		affected := slices.DeleteFunc(slices.Clone(pr.Marker.Holds), func(held string) bool { return !v.Affects(held) })
		answers = len(affected) == 0 || answers && !slices.ContainsFunc(affected, func(held string) bool { return !slices.Contains(pr.Marker.Left, held) })
	}
	return about && pr.Ours, answers
}

// isUntouched reports whether a pull request holds only our own commits.
func (s *site) isUntouched(ctx context.Context, pr forge.PullRequest, group findings.Group) (bool, error) {
	own, err := s.ownCommits(ctx, pr, group)
	return len(own) > 0, err
}

// ownCommits returns the fix and its repairs, in order, or nothing if anyone else has pushed.
func (s *site) ownCommits(ctx context.Context, pr forge.PullRequest, group findings.Group) (own []gitrepo.Commit, err error) {
	commits, err := s.fixer.opts.Forge.Commits(ctx, s.repo.slug, pr.Number)
	for _, c := range commits {
		own = append(own, gitrepo.Unseal(c.Tree, c.Parents, c.Committer, c.Message))
	}
	if err != nil || slices.ContainsFunc(own, func(c gitrepo.Commit) bool { return !s.isOurs(c, group) }) {
		return nil, inStep(ctx, "guard", err)
	}
	return own, nil
}

func (s *site) isOurs(tip gitrepo.Commit, group findings.Group) bool {
	return tip.Sealed && tip.Key == s.branches.key(group) && tip.Committer == s.fixer.opts.AuthorEmail
}

// settle returns the result of a group that needs no fix, after finishing what an interrupted run left.
func (s *site) settle(ctx context.Context, st standing, group findings.Group, dryRun bool) Result {
	result := newResult(s.repo.name, group.Ecosystem, group.Package)
	pr := *st.current
	result.Status, result.Detail, result.Branch, result.Commit = st.status, st.detail, pr.Head.Branch, pr.Head.Commit
	result.PRURL, result.PRNumber = pr.URL, pr.Number
	if dryRun || !pr.Open || !pr.Ours {
		return result
	}
	var err error
	if pr.Unfinished {
		if err = s.mayPublish(ctx); err == nil {
			_, err = s.fixer.opts.Forge.Submit(ctx, s.repo.slug, forge.Draft{Existing: &pr})
		}
	}
	if err = inStep(ctx, "pull_request", errors.Join(err, s.supersede(ctx, st.outdated, pr))); err != nil {
		result.Error = s.fixer.show(err.Error())
	}
	return result
}

func (s *site) supersede(ctx context.Context, outdated []forge.PullRequest, successor forge.PullRequest) (err error) {
	for _, old := range outdated {
		if slices.ContainsFunc(old.Marker.Moved, func(version string) bool { return slices.Contains(successor.Marker.Holds, version) }) {
			continue // it moves a copy that its successor leaves
		}
		if stopped := s.mayPublish(ctx); stopped != nil {
			return errors.Join(err, stopped)
		}
		if failure := s.fixer.opts.Forge.Supersede(ctx, s.repo.slug, old, successor); failure != nil {
			err = errors.Join(err, fmt.Errorf("closing %s: %w", old.URL, failure))
		}
	}
	return err
}

// openCount counts our open pull requests, which the cap applies to.
func (s *site) openCount(pulls []forge.PullRequest) int {
	return len(slices.DeleteFunc(slices.Clone(pulls), func(pr forge.PullRequest) bool {
		return !pr.Ours || !pr.Open || pr.Marker.Key == "" && !strings.HasPrefix(pr.Head.Branch, s.fixer.opts.BranchPrefix+"/")
	}))
}
