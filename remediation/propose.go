package remediation

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

// Proposal is a patch that nobody has checked yet. It is plain data, so it can
// be stored, and verified later against a Source pinned to its BaseCommit.
type Proposal struct {
	Group findings.Group `json:"group"`
	// BaseCommit is what Patch applies to. For an agent's patch that an
	// earlier run could not publish, it may be older than the Source's.
	BaseCommit string `json:"base"`
	// Patch is empty if there is nothing to do, or nothing can be done.
	Patch tree.Patch `json:"patch"`
	// Changes, Obstacles and Notes are the plan, as in [ecosystem.Plan].
	Changes   []ecosystem.Change   `json:"changes"`
	Obstacles []ecosystem.Obstacle `json:"obstacles"`
	Notes     []string             `json:"notes"`

	// HeldBack says why the policy allows no patch now.
	HeldBack string `json:"held_back,omitempty"`

	// ByAgent says that a coding agent worked on the patch, and Report is its own account.
	ByAgent bool   `json:"by_agent,omitempty"`
	Report  string `json:"report,omitempty"`
	// Usage is what making the proposal cost.
	keyproxy.Usage

	// bundled says that the patch has other fixes too, each of which has been vetted.
	bundled bool
}

// Propose plans the least change for a group, and has the package manager make
// it in a work sandbox, or the agent where that is not enough. No sandbox is
// opened if there is nothing to change. With an error, the proposal is nil or
// is good only for its Usage.
func (s *Source) Propose(ctx context.Context, group findings.Group) (*Proposal, error) {
	p, job, err := s.attempt(ctx, group)
	if job == nil {
		return p, err
	}
	done, err := await(ctx, s.fixer.agentSlots)
	if err != nil {
		return nil, err
	}
	defer done()
	return s.delegate(ctx, job)
}

// attempt does all that costs nothing. It returns a proposal, or else the job that only the agent can do.
func (s *Source) attempt(ctx context.Context, group findings.Group) (*Proposal, *assignment, error) {
	defer s.spares.expect(ctx, -1)
	f := s.fixer
	t, err := s.target(group)
	var plan ecosystem.Plan
	var held string
	if err == nil {
		err = s.avoidOthers(ctx, &t)
	}
	if err == nil {
		plan, err = t.driver.Plan(ctx, s.files, t.Vulnerability)
	}
	if err == nil {
		held, err = f.opts.Policy.holdsBack(ctx, t, plan.Changes)
	}
	if err != nil {
		return nil, nil, inStep(ctx, "plan", err)
	} else if held != "" {
		return &Proposal{Group: group, BaseCommit: s.git.Base, Patch: tree.Patch{}, HeldBack: held}, nil, nil
	}
	p := &Proposal{Group: group, BaseCommit: s.git.Base, Patch: tree.Patch{}, Changes: plan.Changes, Obstacles: plan.Obstacles, Notes: plan.Notes}
	needsAgent := f.opts.Agent != nil && slices.ContainsFunc(plan.Obstacles, func(o ecosystem.Obstacle) bool { return o.ForAgent })
	if len(plan.Changes) == 0 && !needsAgent {
		return p, nil, nil
	} else if f.opts.Agent == nil {
		return p, nil, s.upgrade(ctx, t, plan, p)
	}

	job := &assignment{target: t, on: s.revision, start: *p, brief: briefFor(p), prove: func(ctx context.Context, p *Proposal) error {
		_, err := s.Verify(ctx, p)
		return err
	}}
	if job.memo, err = s.recall(ctx, s.memoKey(group, "fix")); err != nil {
		return nil, nil, err
	}
	kept, err := s.reuse(ctx, job)
	if kept == nil && err == nil {
		kept, err = s.onOldBase(ctx, job.memo.Kept)
	}
	if kept != nil || err != nil {
		return kept, nil, err
	}
	if len(plan.Changes) > 0 && !f.opts.AlwaysAgent {
		err := s.upgrade(ctx, t, plan, p)
		switch failure, ok := errors.AsType[*setback](err); {
		case ok:
			job.brief.Failure = failure
		case err != nil || !needsAgent:
			return p, nil, err
		default:
			job.fallback = p
		}
	}
	if job.start.Patch, job.brief.Done = p.Patch, len(p.Patch) > 0; !job.brief.Done {
		job.start.Notes = nil // they tell of what the package manager would have done
	}
	if err := job.memo.rested(); err != nil {
		p, err = job.orFallback(nil, err)
		return p, nil, err
	}
	return nil, job, nil
}

// setback is a command's failure that an agent may be able to mend.
type setback struct {
	error `json:"-"`
	// Of is what failed, and Output is the end of what it printed.
	Of     string `json:"of"`
	Output string `json:"output"`
}

// outage is how package managers say that a registry is down or, where a driver cannot name the hosts that it blocks, out of reach.
var outage = regexp.MustCompile(`: (429|50[0-4]) [A-Z]|code (E429|E50\d|ETIMEDOUT|ECONNRESET|ENOTFOUND|EAI_AGAIN)\b|cofferdam: cannot reach .*(refused|timeout)` +
	`|@v\S+: .*Get "https?://[^"]+": .*(EOF|reset by peer|dial tcp|timeout|Bad Gateway)`)

func (s *setback) Unwrap() error { return s.error }

// upgrade has the package manager carry a plan out, and runs the check command on the result.
func (s *Source) upgrade(ctx context.Context, t target, plan ecosystem.Plan, p *Proposal) error {
	s.log(p.Group).InfoContext(ctx, "upgrading in a work sandbox")
	patch, err := s.applyPlan(ctx, t, plan)
	// An agent would find the same hosts out of reach.
	if exit, ok := errors.AsType[*sandbox.ExitError](err); ok && len(exit.Blocked) == 0 && !outage.MatchString(exit.Detail) && stepOf(err) == "upgrade" {
		return &setback{err, "the package manager", exit.Detail}
	} else if err != nil {
		return err
	}
	if s.fixer.opts.Agent != nil {
		c, err := t.census(ctx, s.files, s.files.Apply(patch), true, ecosystem.Evidence{})
		if err == nil && len(c.left) >= len(c.affected) {
			return &setback{inStep(ctx, "verify", errors.New(stillVulnerable(c.left))), "the package manager", stillVulnerable(c.left)}
		}
	}
	p.Patch = patch
	err = s.check(ctx, t, s.revision, p)
	if exit, ok := errors.AsType[*sandbox.ExitError](err); ok && len(exit.Blocked) > 0 && s.fixer.opts.Agent != nil && s.check(ctx, t, s.revision, &Proposal{Group: p.Group}) != nil {
		// It fails with no upgrade too, so the blocked host is the likely cause.
		return &sandbox.PhaseError{Step: "check", Err: exit}
	}
	return err
}

func stepOf(err error) string {
	if failed, ok := errors.AsType[*sandbox.PhaseError](err); ok {
		return failed.Step
	}
	return ""
}
