// Package remediation turns findings into proved, least-change pull requests.
//
// Start with [New] and [Fixer.Fix]. To run the steps one by one, call
// [Fixer.Fetch], then [Source.Propose], [Source.Verify] and [Source.Publish].
//
// Each repository is fetched into a trusted sandbox, which holds the token and
// runs only git. Each fix is made in a work sandbox, which never has the
// token. Between the two, the worker gates the patch and proves from the
// lockfiles that no vulnerable copy is left. A coding agent, if [Options] has
// one, works in a work sandbox too, and is held to the same gate and proof.
package remediation

import (
	"cmp"
	"context"
	"errors"

	"github.com/cofferdam/cofferdam/internal/plaintext"
	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/internal/wait"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Fixer fixes repositories. It is safe for concurrent use.
type Fixer struct {
	sandboxes sandbox.Driver
	opts      Options
	secrets   redact.Set
	// slots and agentSlots hold a value for each fix and each agent that is at work.
	slots, agentSlots wait.Slots
}

// New returns a Fixer that opens its sandboxes with driver.
func New(driver sandbox.Driver, opts *Options) (*Fixer, error) {
	o := cmp.Or(opts, &Options{}).withDefaults()
	if driver == nil {
		return nil, errors.New("a sandbox driver is required")
	}
	if err := o.Validate(); err != nil {
		return nil, err
	}
	return &Fixer{
		sandboxes: driver, opts: o, secrets: redact.Set{}.With(o.SigningKey.Reveal()),
		slots: make(wait.Slots, o.Parallel), agentSlots: make(wait.Slots, o.ParallelAgents),
	}, nil
}

// Reap removes the sandboxes of workers that were killed, if the driver can.
func (f *Fixer) Reap(ctx context.Context) error {
	if reaper, ok := f.sandboxes.(sandbox.Reaper); ok {
		return reaper.Reap(ctx)
	}
	return nil
}

func await(ctx context.Context, slots wait.Slots) (giveBack func(), err error) {
	giveBack, err = slots.Take(ctx)
	return giveBack, inStep(ctx, "queue", err)
}

// show makes text that came from a repository or a sandbox fit for a result.
func (f *Fixer) show(text string) string {
	const most = 4000
	return plaintext.Cut(f.secrets.String(plaintext.Clean(text)), most)
}

// inStep names the step of an error that has none yet.
func inStep(ctx context.Context, step string, err error) error {
	if _, named := errors.AsType[*sandbox.PhaseError](err); named || err == nil {
		return err
	}
	return &sandbox.PhaseError{Step: step, Err: cmp.Or(context.Cause(ctx), err)}
}
