package remediation

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/cofferdam/cofferdam/remediation/internal/gitrepo"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Smoke proves that the sandboxes and the credentials work on owner/name. It
// fetches, makes a change in a work sandbox, hands that over, pushes it to a
// scratch branch and deletes the branch. It opens no pull request.
func (f *Fixer) Smoke(ctx context.Context, repo string) (err error) {
	found, err := f.locate(repo)
	if err == nil && !found.takesPullRequests() {
		err = errors.New("the repository must be given as owner/name")
	}
	if err != nil {
		return err
	}
	s, err := f.Fetch(ctx, repo, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close(ctx)) }()
	if _, err := s.pullRequests(ctx); err != nil {
		return err
	}

	log, name := f.opts.Logger.With("repo", found.name), "cofferdam-smoke-"+strings.ToLower(rand.Text()[:10])
	log.InfoContext(ctx, "making a change in a work sandbox")
	var patch tree.Patch
	err = s.inWorkSandbox(ctx, sandbox.Spec{}, func(box *sandbox.Sandbox) (err error) {
		if err = s.git.Checkout(ctx, box); err == nil {
			_, err = box.Run(ctx, sandbox.Command{Step: "upgrade", Args: []string{"sh", "-ec", `echo "A smoke test." >"$1"; git add -f "$1"`, "sh", name}})
		}
		if err == nil {
			patch, err = s.extract(ctx, box, s.revision)
		}
		return inStep(ctx, "extract", err)
	})
	if err != nil {
		return err
	}
	if err := f.opts.Gate.checkShape(s.files, patch, s.secretSet()); err != nil {
		return inStep(ctx, "gate", err)
	}
	if len(patch) != 1 {
		return inStep(ctx, "gate", errors.New("the work sandbox did not hand back the one file that was written"))
	}
	commit, err := s.commit(ctx, s.revision, gitrepo.Draft{Patch: patch, Subject: "Smoke test", Key: "0"})
	if err != nil {
		return err
	}
	destination, err := s.destination(ctx)
	if err != nil {
		return err
	}
	branch := f.opts.BranchPrefix + "/" + name
	log.InfoContext(ctx, "pushing", "branch", branch)
	pushErr := s.push(ctx, destination, commit.ID, branch, "")
	// Even after a cancel or a lost reply, so that no branch is left behind. The push has a deadline of its own.
	log.InfoContext(ctx, "deleting", "branch", branch)
	if err := s.push(context.WithoutCancel(ctx), destination, "", branch, commit.ID); err != nil && pushErr == nil {
		return fmt.Errorf("%w; delete %s by hand", err, branch)
	}
	return pushErr
}
