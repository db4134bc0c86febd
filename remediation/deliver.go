package remediation

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/cofferdam/cofferdam/internal/names"
)

// Delivery is a fix that was held, to be published.
type Delivery struct {
	// Repo and Base are as they were in the [Request].
	Repo, Base string
	// Proposal is [Result.Held]. It is checked and proved again.
	Proposal *Proposal
	// Proceed, if set, is asked just before each write to the forge. An error from it stops that.
	Proceed func(context.Context) error
}

// Deliver publishes a fix that [Request.Hold] held back, here or in another
// process. It is safe to call again after an error.
func (f *Fixer) Deliver(ctx context.Context, d Delivery) (result Result, err error) {
	ctx, cancel := f.withDeadline(ctx, 0)
	defer cancel()
	p := d.Proposal
	jobs, err := f.jobs(ctx, Request{Repo: d.Repo, Base: d.Base, Findings: p.Group.Findings})
	if err == nil && (len(jobs) != 1 || !f.allows(jobs[0].repo) || !names.IsCommit(p.BaseCommit)) {
		err = errors.New("the proposal is not for a commit of one repository that is allowed")
	}
	if err != nil {
		return result, inStep(ctx, "guard", err)
	}
	site, err := f.site(ctx, jobs[0].repo, jobs[0].base)
	if err != nil {
		return result, err
	}
	site.proceed = d.Proceed
	s, err := f.fetch(ctx, site, "", f.opts.Timeout)
	if err != nil {
		return result, err
	}
	defer s.closeInto(ctx, &result)
	if descends, err := s.descends(ctx, p.BaseCommit); !descends {
		return result, inStep(ctx, "guard", cmp.Or(err, fmt.Errorf("the fix was made on commit %.12s, which has left the branch", p.BaseCommit)))
	}
	return s.deliver(ctx, p, false)
}

// descends reports whether a commit is in the history of the base. A branch on one that is not would bring it back.
func (s *Source) descends(ctx context.Context, commit string) (bool, error) {
	if commit == s.git.Base {
		return true, nil
	}
	origin, err := s.origin(ctx, s.repo)
	if err != nil {
		return false, inStep(ctx, "fetch", err)
	}
	descends, err := s.git.Descends(ctx, origin, commit)
	return descends, inStep(ctx, "fetch", err)
}

func (s *Source) closeInto(ctx context.Context, result *Result) {
	if err := s.Close(ctx); err != nil {
		result.Error = cmp.Or(result.Error, s.fixer.show(err.Error()))
	}
}

// deliver proves and publishes a proposal, on the commit that it was made for.
func (s *Source) deliver(ctx context.Context, p *Proposal, dryRun bool) (result Result, err error) {
	if p.BaseCommit != s.git.Base {
		if s, err = s.fixer.fetch(ctx, s.site, p.BaseCommit, s.fixer.opts.Timeout); err != nil {
			return result, err
		}
		defer s.closeInto(ctx, &result)
	}
	proof, err := s.Verify(ctx, p)
	if err != nil {
		return result, err
	}
	return s.publish(ctx, proof, dryRun)
}
