package remediation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/internal/disarm"
	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/forge"
	"github.com/cofferdam/cofferdam/remediation/internal/gitrepo"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

// RepairRequest names a pull request whose CI fails.
type RepairRequest struct {
	// Repo is owner/name, and Base is as it was in the [Request].
	Repo string `json:"repo"`
	Base string `json:"base,omitempty"`
	// Group is what the pull request fixes.
	Group  findings.Group `json:"group"`
	Number int            `json:"number"`
	// Commit is its head, on which the checks fail.
	Commit string `json:"commit"`
	// Retry allows one attempt, whatever came of earlier ones.
	Retry bool `json:"retry,omitempty"`
	// Proceed is as in [Delivery].
	Proceed func(context.Context) error `json:"-"`
}

// RepairResult is what came of a [RepairRequest]. With a Commit, an Error is about what followed the push.
type RepairResult struct {
	forge.Repair
	// Notes disclose what the repair changed, and call out tests that it deletes or skips.
	Notes []string `json:"notes,omitempty"`
	keyproxy.Usage
}

// Repair has the agent mend the failing checks of one of our pull requests, or
// explain them in a comment. It adds one commit, never to a branch that anyone
// else has pushed to, and only if the fix is still proved with it. Attempts are
// counted on the pull request, so it is safe to call again. Without an agent it does nothing.
func (f *Fixer) Repair(ctx context.Context, req RepairRequest) RepairResult {
	mender, ok := f.opts.Forge.(forge.Mender)
	if !ok || f.opts.Agent == nil || f.opts.MaxRepairs < 0 {
		return RepairResult{}
	}
	req.Group, _ = f.opts.Policy.sift(req.Group, hosted(req.Repo))
	r := &repair{RepairRequest: req, mender: mender}
	if err := r.run(ctx, f); err != nil {
		r.result.Error, r.result.Declined = f.show(err.Error()), ""
	}
	return r.result
}

// repair is one call of [Fixer.Repair].
type repair struct {
	RepairRequest
	mender forge.Mender
	site   *site
	pr     forge.PullRequest
	// base is the commit that the fix was made on.
	base   string
	job    assignment
	result RepairResult
}

func (r *repair) run(parent context.Context, f *Fixer) (err error) {
	if wanted, err := r.triage(parent, f); !wanted {
		return err
	}
	done, err := await(parent, f.agentSlots)
	if err != nil {
		return err
	}
	defer done()
	// Asked again, because the wait is long enough for a person or another run to act.
	if wanted, err := r.triage(parent, f); !wanted {
		return err
	}
	ctx, cancel := f.withDeadline(parent, 0)
	defer cancel()
	s, err := f.fetch(ctx, r.site, r.base, f.opts.Timeout)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close(ctx)) }()
	return r.mend(ctx, s)
}

// triage settles all that needs no sandbox, and reports whether anything is left.
func (r *repair) triage(ctx context.Context, f *Fixer) (wanted bool, err error) {
	ctx, cancel := f.withDeadline(ctx, 0)
	defer cancel()
	if r.result.Declined, err = r.guard(ctx, f); err != nil || r.result.Declined != "" {
		return false, inStep(ctx, "guard", err)
	}
	if r.pr.Marker.Explained == r.Commit && !r.Retry {
		r.result.CommentURL = r.pr.URL
		return false, nil
	}
	if r.job.memo, err = r.site.recall(ctx, r.site.memoKey(r.Group, "repair")); err != nil {
		return false, err
	}
	if m := r.job.memo; m.Explains == r.Commit {
		return false, r.explain(ctx, m.Explanation)
	}
	failures, err := r.mender.Failures(ctx, r.Repo, r.Number, r.Commit)
	r.job.brief = briefFor(&Proposal{Group: r.Group})
	r.job.brief.Done, r.job.brief.FailingChecks = true, failures
	switch kept := r.job.memo.Kept; {
	case err != nil:
		return false, inStep(ctx, "failures", err)
	case len(failures) == 0:
		r.result.Declined = "no check is failing any more"
	case !slices.ContainsFunc(failures, func(failure forge.Failure) bool { return !failure.OnBase }):
		lines := []string{"These checks fail on the base branch too, so no repair was tried:"}
		for _, failure := range failures {
			lines = append(lines, failure.Name)
		}
		return false, r.explain(ctx, strings.Join(lines, "\n- "))
	default:
		return !r.isOutOfAttempts(f) || kept != nil && !kept.Published, nil
	}
	return false, nil
}

func (r *repair) isOutOfAttempts(f *Fixer) bool {
	out := r.pr.Marker.Repairs >= f.opts.MaxRepairs && !r.Retry
	if out {
		r.result.Declined = fmt.Sprintf("the limit of %d attempts at repair is reached", f.opts.MaxRepairs)
	}
	return out
}

// guard finds the pull request, and says why it is not ours to repair, if it is not.
func (r *repair) guard(ctx context.Context, f *Fixer) (why string, err error) {
	if !names.IsRepo(r.Repo) || !f.allows(hosted(r.Repo)) {
		return "", errors.New("the repository is not an owner/name that is allowed")
	}
	if r.job.target, err = f.target(r.Group); err != nil {
		return "", err
	}
	if r.site, err = f.site(ctx, hosted(r.Repo), cmp.Or(r.Base, cmp.Or(baseBranches(r.Group)...))); err != nil {
		return "", err
	}
	r.site.retry, r.site.proceed = r.Retry, r.Proceed
	pulls, err := r.site.pullRequests(ctx, r.Group)
	i := slices.IndexFunc(pulls, func(pr forge.PullRequest) bool { return pr.Number == r.Number && pr.Open && pr.Ours && pr.Pushable })
	if err != nil || i < 0 {
		return "the pull request is not an open one of ours", err
	}
	r.pr = pulls[i]
	own, err := r.site.ownCommits(ctx, r.pr, r.Group)
	if err != nil || len(own) == 0 || r.pr.Head.Commit != r.Commit {
		return someoneElses, err
	}
	// The commits still count if the marker has been edited out.
	r.base, r.pr.Marker.Key, r.pr.Marker.Repairs = own[0].Parent, own[0].Key, max(r.pr.Marker.Repairs, len(own)-1)
	return "", nil
}

func (r *repair) mark(ctx context.Context) error {
	return inStep(ctx, "pull_request", r.mender.Mark(ctx, r.Repo, r.Number, r.pr.Marker))
}

func (r *repair) comment(ctx context.Context, text string) (err error) {
	if err = r.site.mayPublish(ctx); err == nil {
		r.result.CommentURL, err = r.mender.Comment(ctx, r.Repo, r.Number, text)
	}
	return inStep(ctx, "comment", err)
}

func (r *repair) explain(ctx context.Context, text string) error {
	if err := r.comment(ctx, text); err != nil {
		return err
	}
	r.pr.Marker.Explained = r.Commit
	return r.mark(ctx)
}

// mend works on the branch's tip, and proves the whole branch against the fix's own base.
func (r *repair) mend(ctx context.Context, s *Source) error {
	f := s.fixer
	destination, err := s.destination(ctx)
	if err != nil {
		return err
	}
	tip, _ := s.git.Tip(r.pr.Head.Branch)
	if tip.ID != r.Commit {
		r.result.Declined = someoneElses
		return nil
	}
	head := revision{git: s.git.At(tip)}
	defer head.git.Close()
	if head.files, err = s.git.Tree(ctx, tip.ID, f.reads); err != nil {
		return err
	}
	branch, err := s.git.Patch(ctx, tip.ID, f.opts.Gate.MaxFiles, f.opts.Gate.MaxBytes)
	if err != nil {
		return inStep(ctx, "fetch", err)
	}
	was, err := s.Verify(ctx, &Proposal{Group: r.Group, BaseCommit: r.base, Patch: branch, ByAgent: true})
	if err != nil {
		return err
	}
	var now *Proof
	r.job.on, r.job.start = head, Proposal{Group: r.Group, BaseCommit: tip.ID}
	r.job.prove = func(ctx context.Context, p *Proposal) (err error) {
		whole := *p
		whole.BaseCommit, whole.Patch = r.base, maps.Clone(branch)
		maps.Copy(whole.Patch, p.Patch)
		maps.DeleteFunc(whole.Patch, func(name string, file tree.File) bool { return file.Mode == tree.Deleted && s.files[name].Mode == "" })
		if now, err = s.Verify(ctx, &whole); err == nil && (now.left > was.left || now.Result.Status == Unverified && was.Result.Status == Fixed) {
			err = inStep(ctx, "verify", errors.New("the repair undoes a part of the fix: "+now.Result.Detail))
		}
		return err
	}

	p, err := r.propose(ctx, s)
	if p == nil || err != nil {
		return err
	}
	return r.publish(ctx, s, destination, p, was, now)
}

// publish pushes a repair and comments on it. was and now are the proofs of the branch without it and with it.
func (r *repair) publish(ctx context.Context, s *Source, destination repository, p *Proposal, was, now *Proof) error {
	notes, err := s.weakenedTests(ctx, r.job.on, r.job.on.files.Apply(p.Patch), p.Patch.Paths())
	if err != nil {
		return err
	}
	notes = append(notes, slices.DeleteFunc(slices.Clone(now.Result.Notes), func(note string) bool {
		return slices.Contains(was.Result.Notes, note) || strings.HasPrefix(note, weakened)
	})...)
	// The notes go in the commit too, so that a comment that fails cannot lose them.
	message := []string{disarm.Line("Fix CI failures for the "+r.Group.Package+" update", 200), ""}
	for _, note := range notes[:min(len(notes), 25)] {
		message = append(message, disarm.Line(note, 500))
	}
	commit, err := s.commit(ctx, r.job.on, gitrepo.Draft{Patch: p.Patch, Subject: strings.TrimSpace(strings.Join(message, "\n")), Key: s.branches.key(r.Group)})
	if err != nil {
		return err
	}
	// The commit's parent is the lease, so this is a fast-forward or nothing.
	s.log(r.Group).InfoContext(ctx, "pushing the repair")
	if err := s.push(ctx, destination, commit.ID, r.pr.Head.Branch, r.Commit); err != nil {
		return err
	}
	s.notePublished(ctx, r.job.memo.key)
	r.result.Commit, r.result.Notes, r.result.Declined = commit.ID, notes, ""

	text := strings.Join(slices.Concat([]string{"A coding agent added a commit to mend the failing checks."}, notes, []string{"Its own account:\n" + now.Result.AgentReport}), "\n\n")
	if err = r.comment(ctx, text); !slices.Equal(now.marker.Holds, was.marker.Holds) {
		r.pr.Marker.Holds, r.pr.Marker.Left, r.pr.Marker.Moved = now.marker.Holds, now.marker.Left, now.marker.Moved
		err = errors.Join(err, r.mark(ctx))
	}
	return err
}

// propose returns a proved repair: one that was kept, or a new one. It is nil if there is nothing to push.
func (r *repair) propose(ctx context.Context, s *Source) (*Proposal, error) {
	if kept, err := s.reuse(ctx, &r.job); kept != nil || err != nil || r.isOutOfAttempts(s.fixer) {
		return kept, err
	}
	// Counted first, so that no crash can make an attempt free.
	r.pr.Marker.Repairs++
	if err := r.mark(ctx); err != nil {
		return nil, err
	}
	p, paid, err := s.engage(ctx, &r.job)
	if p != nil {
		r.result.Usage = p.Usage
	}
	if err != nil && !paid {
		// The attempt is given back even after a cancel.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		r.pr.Marker.Repairs--
		return nil, errors.Join(err, r.mark(ctx))
	}
	if p == nil || err != nil && !errors.Is(err, errUnchanged) {
		return nil, err
	}
	// New files alone, beside such a verdict, are what the agent left lying about.
	_, text, unrelated := strings.Cut(p.Report, unrelatedMark)
	if !unrelated || slices.ContainsFunc(p.Patch.Paths(), func(name string) bool { return r.job.on.files[name].Mode != "" }) {
		return p, err
	}
	m := r.job.memo
	m.Kept, m.Explanation, m.Explains = nil, s.fixer.quiet(text), r.Commit
	s.rememberOrWarn(ctx, m)
	return nil, r.explain(ctx, m.Explanation)
}
