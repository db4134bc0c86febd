package remediation

import (
	"cmp"
	"context"
	"errors"

	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/forge"
	"github.com/cofferdam/cofferdam/remediation/internal/gitrepo"
)

const someoneElses = "the branch has commits by someone else, and was left alone"

// Publish pushes a proved fix as one commit on the base and, on a forge, opens
// its pull request. It replaces an earlier commit of its own on that branch,
// never anyone else's. It is safe to call again after a failure, on a Source
// that is fetched anew. A proof with no patch publishes nothing.
func (s *Source) Publish(ctx context.Context, proof *Proof) (Result, error) {
	return s.publish(ctx, proof, false)
}

func (s *Source) publish(ctx context.Context, proof *Proof, dryRun bool) (Result, error) {
	result, err := s.offer(ctx, proof, dryRun)
	if err == nil && proof.byAgent && !dryRun && result.Status == proof.Result.Status {
		s.notePublished(ctx, s.memoKey(proof.group, "fix"))
	}
	result.Usage = proof.Result.Usage
	return result, err
}

func (s *Source) offer(ctx context.Context, proof *Proof, dryRun bool) (Result, error) {
	if proof.source != s {
		return Result{}, inStep(ctx, "push", errors.New("the proof was not made by this source"))
	}
	result, group := proof.Result, proof.group
	if len(proof.patch) == 0 {
		return result, nil
	}
	// Asked again, because an upgrade is long enough for a person or another run to act.
	pulls, err := s.pullRequests(ctx, group)
	if err != nil {
		return Result{}, err
	}
	st, err := s.stand(ctx, pulls, group)
	switch {
	case err != nil:
		return Result{}, err
	case st.status != "":
		return s.settle(ctx, st, group, dryRun), nil
	case s.addsOne(st) && s.openCount(pulls) >= s.fixer.opts.MaxOpen:
		result = s.result(group)
		s.fixer.overCap(&result)
		return result, nil
	}
	destination := s.repo
	if !dryRun {
		if destination, err = s.destination(ctx); err != nil {
			return Result{}, err
		}
	}
	if result.Branch = s.branches.name(group); st.current != nil {
		result.Branch = st.current.Head.Branch
	}
	tip, exists := s.git.Tip(result.Branch)
	if exists && !s.isOurs(tip, group) {
		return s.skipped(group, someoneElses), nil
	}

	commit, err := s.commit(ctx, s.revision, gitrepo.Draft{Patch: proof.patch, Subject: proof.subject, Key: s.branches.key(group)})
	switch {
	case err != nil:
		return Result{}, err
	case dryRun:
		diff, err := s.git.Diff(ctx, commit.ID)
		result.Diff = s.secretSet().String(diff)
		return result, err
	case tip.Parent == commit.Parent && tip.Tree == commit.Tree:
		result.Commit = tip.ID
	default:
		s.log(group).InfoContext(ctx, "pushing", "branch", result.Branch)
		if err := s.push(ctx, destination, commit.ID, result.Branch, tip.ID); err != nil {
			return Result{}, err
		}
		result.Commit = commit.ID
	}
	if !s.repo.takesPullRequests() {
		return result, nil
	}
	return s.submit(ctx, result, proof, st, destination)
}

// submit opens the pull request for a branch that is pushed, and closes those that it supersedes.
func (s *Source) submit(ctx context.Context, result Result, proof *Proof, st standing, from repository) (Result, error) {
	opts := s.fixer.opts
	if err := s.mayPublish(ctx); err != nil {
		return Result{}, inStep(ctx, "pull_request", err)
	}
	s.log(proof.group).InfoContext(ctx, "submitting the pull request")
	pr, err := opts.Forge.Submit(ctx, s.repo.slug, forge.Draft{
		Existing: st.current, Title: proof.subject, Body: pullRequestBody(result, proof.about, opts.NameAdvisories),
		From: from.slug, Branch: result.Branch, Base: s.base,
		Marker: proof.marker,
	})
	if pr.Number == 0 {
		return Result{}, inStep(ctx, "pull_request", err)
	}
	result.PRURL, result.PRNumber, pr.Marker = pr.URL, pr.Number, proof.marker
	if err = inStep(ctx, "pull_request", errors.Join(err, s.supersede(ctx, st.outdated, pr))); err != nil {
		result.Error = s.fixer.show(err.Error())
	}
	return result, nil
}

func (s *Source) commit(ctx context.Context, on revision, draft gitrepo.Draft) (gitrepo.Commit, error) {
	opts := s.fixer.opts
	draft.Name, draft.Email, draft.SigningKey = opts.AuthorName, opts.AuthorEmail, opts.SigningKey
	commit, err := on.git.Commit(ctx, draft)
	return commit, inStep(ctx, "commit", err)
}

func (s *Source) push(ctx context.Context, to repository, commit, branch, lease string) error {
	origin, err := s.origin(ctx, to)
	if err = cmp.Or(err, s.mayPublish(ctx)); err == nil {
		err = s.git.Push(ctx, origin, commit, branch, lease)
	}
	return inStep(ctx, "push", err)
}

// destination returns where branches go: the repository, or a fork that is made on first use.
func (s *Source) destination(ctx context.Context) (repository, error) {
	if !s.viaFork {
		return s.repo, nil
	}
	s.forking.Lock()
	defer s.forking.Unlock()
	if s.fork.slug != "" {
		return s.fork, nil
	}
	if err := s.mayPublish(ctx); err != nil {
		return repository{}, inStep(ctx, "fork", err)
	}
	name, err := s.fixer.opts.Forge.Fork(ctx, s.repo.slug, forge.Ref{Branch: s.base, Commit: s.git.Base})
	if err != nil {
		return repository{}, inStep(ctx, "fork", err)
	}
	origin, err := s.origin(ctx, hosted(name))
	if err == nil {
		err = s.git.FetchBranches(ctx, origin, s.base, s.fixer.branchPatterns())
	}
	if err != nil {
		return repository{}, inStep(ctx, "fork", err)
	}
	s.claimBranches()
	s.fork = hosted(name)
	return s.fork, nil
}

// checkBranch returns a skipped result if the group's branch makes the work needless.
func (s *Source) checkBranch(ctx context.Context, group findings.Group) (Result, error) {
	proceed := s.result(group)
	tip, exists := s.git.Tip(s.branches.name(group))
	if !exists {
		return proceed, nil
	}
	t, err := s.target(group)
	if err != nil {
		return proceed, err
	}
	_, affected, err := t.copies(ctx, s.files)
	switch {
	case err != nil || len(affected) == 0:
		return proceed, err
	case !s.isOurs(tip, group):
		return s.skipped(group, someoneElses), nil
	case tip.Parent != s.git.Base || s.repo.takesPullRequests():
		// On a forge, a branch with no pull request is what an interrupted run leaves.
		return proceed, nil
	}
	// The name is only a label, so ask the branch's lockfiles whether it answers today's findings.
	files, err := s.git.Tree(ctx, tip.ID, s.fixer.reads)
	if err == nil {
		_, affected, err = t.copies(ctx, files)
	}
	// With no driver there is no asking, and trying again would be paid for.
	if _, unreadable := t.driver.(driverless); err != nil || len(affected) > 0 && !unreadable {
		return proceed, err
	}
	return s.skipped(group, "the branch already holds this fix"), nil
}

func (s *Source) skipped(group findings.Group, why string) Result {
	result := s.result(group)
	result.Status, result.Detail, result.Branch = Skipped, why, s.branches.name(group)
	tip, _ := s.git.Tip(result.Branch)
	result.Commit = tip.ID
	return result
}
