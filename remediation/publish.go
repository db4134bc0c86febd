package remediation

import (
	"context"
	"errors"

	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/internal/gitrepo"
)

const someoneElses = "the branch has commits by someone else, and was left alone"

// Publish pushes a proved fix as one commit on the base. It replaces an earlier
// commit of its own on that branch, never anyone else's, and fails if the branch
// has moved since it was fetched. A proof with no patch publishes nothing.
func (s *Source) Publish(ctx context.Context, proof *Proof) (Result, error) {
	return s.publish(ctx, proof, false)
}

func (s *Source) publish(ctx context.Context, proof *Proof, dryRun bool) (Result, error) {
	if proof.source != s {
		return Result{}, inStep(ctx, "push", errors.New("the proof was not made by this source"))
	}
	result, opts := proof.Result, s.fixer.opts
	if len(proof.patch) == 0 {
		return result, nil
	}
	result.Branch = s.branches.name(proof.group)
	tip, exists := s.git.Branches[result.Branch]
	if exists && !s.isOurs(tip, proof.group) {
		return s.skipped(proof.group, someoneElses), nil
	}
	commit, err := s.git.Commit(ctx, gitrepo.Draft{
		Patch: proof.patch, Subject: proof.subject, Key: packageKey(proof.group), Name: opts.AuthorName, Email: opts.AuthorEmail,
	})
	switch {
	case err != nil:
		return Result{}, inStep(ctx, "commit", err)
	case dryRun:
		diff, err := s.git.Diff(ctx, commit.ID)
		result.Diff = s.fixer.secrets.String(diff)
		return result, err
	case tip.Parent == commit.Parent && tip.Tree == commit.Tree:
		result.Commit = tip.ID
		return result, nil
	}
	s.log(proof.group).InfoContext(ctx, "pushing", "branch", result.Branch)
	if err := s.git.Push(ctx, commit.ID, result.Branch); err != nil {
		return Result{}, inStep(ctx, "push", err)
	}
	result.Commit = commit.ID
	return result, nil
}

// guard returns a skipped result if the group's branch makes the work needless.
func (s *Source) guard(ctx context.Context, group findings.Group) (Result, error) {
	proceed := s.result(group)
	tip, exists := s.git.Branches[s.branches.name(group)]
	if !exists {
		return proceed, nil
	}
	t, err := s.fixer.target(group)
	if err != nil {
		return proceed, err
	}
	_, affected, err := t.copies(ctx, s.files)
	switch {
	case err != nil || len(affected) == 0:
		return proceed, err
	case !s.isOurs(tip, group):
		return s.skipped(group, someoneElses), nil
	case tip.Parent != s.git.Base:
		return proceed, nil
	}
	// The name is only a label, so ask the branch's lockfiles whether it answers today's findings.
	files, err := s.git.Tree(ctx, tip.ID, s.fixer.reads)
	if err == nil {
		_, affected, err = t.copies(ctx, files)
	}
	if err != nil || len(affected) > 0 {
		return proceed, err
	}
	return s.skipped(group, "the branch already holds this fix"), nil
}

func (s *Source) isOurs(tip gitrepo.Commit, group findings.Group) bool {
	return tip.Sealed && tip.Key == packageKey(group) && tip.Committer == s.fixer.opts.AuthorEmail
}

func (s *Source) skipped(group findings.Group, why string) Result {
	result := s.result(group)
	result.Status, result.Detail, result.Branch = Skipped, why, s.branches.name(group)
	result.Commit = s.git.Branches[result.Branch].ID
	return result
}
