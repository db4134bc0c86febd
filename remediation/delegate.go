package remediation

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/internal/plaintext"
	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/remediation/agent"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/internal/gitrepo"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// assignment is one job for the agent: a fix, or a repair of one.
type assignment struct {
	target
	// on is the commit to work on, and start has the patch that is already made for it.
	on    revision
	start Proposal
	brief brief
	// prove passes a proposal for on through the gate and the proof.
	prove func(context.Context, *Proposal) error
	memo  *memo
	// fallback is what the package manager managed alone, if that is worth publishing.
	fallback *Proposal
}

// errUnchanged is an agent that left the tree as it found it.
var errUnchanged = errors.New("the agent changed nothing")

// delegate is [Source.engage] for a fix.
func (s *Source) delegate(ctx context.Context, job *assignment) (*Proposal, error) {
	p, _, err := s.engage(ctx, job)
	if err != nil && ctx.Err() == nil {
		return job.orFallback(p, err)
	}
	return p, err
}

func (job *assignment) orFallback(failed *Proposal, err error) (*Proposal, error) {
	p := job.fallback
	if p == nil {
		return failed, err
	}
	if p.Obstacles = append(p.Obstacles, ecosystem.Obstacle{Reason: err.Error()}); failed != nil {
		p.Usage = failed.Usage
	}
	return p, nil
}

// engage runs the agent, and returns a proposal that has been checked and
// proved. Whatever comes of a paid run is remembered, from before it begins.
func (s *Source) engage(ctx context.Context, job *assignment) (_ *Proposal, paid bool, err error) {
	m, before := job.memo, *job.memo
	if err := s.claim(ctx, m); err != nil {
		return nil, false, err
	}
	p, paid, err := s.runAgent(ctx, job)
	if err == nil {
		m.keep(p, job.on)
		s.rememberOrWarn(ctx, m)
		err = s.finish(ctx, job, p)
	}
	if err != nil {
		if m.Error = s.fixer.show(err.Error()); !paid && m.Kept == nil {
			*m = before
		}
		s.rememberOrWarn(ctx, m)
	}
	return p, paid, err
}

// finish checks and proves the agent's patch, and remembers that it passed.
func (s *Source) finish(ctx context.Context, job *assignment, p *Proposal) error {
	if job.memo.Kept.Passed != s.checkID(p.BaseCommit) {
		if err := s.check(ctx, job.target, job.on, p); err != nil {
			return err
		}
	}
	if err := job.prove(ctx, p); err != nil {
		return err
	}
	job.memo.keep(p, job.on)
	job.memo.Failures, job.memo.Error, job.memo.Kept.Passed = 0, "", s.checkID(p.BaseCommit)
	s.rememberOrWarn(ctx, job.memo)
	return nil
}

// checkID stands for the check command on a commit.
func (s *Source) checkID(commit string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(commit+s.fixer.opts.CheckCommand)))
}

// reuse returns the patch of an earlier run, if the files that it changes are
// still as they were, and it passes. An error says that this could not be told.
func (s *Source) reuse(ctx context.Context, job *assignment) (*Proposal, error) {
	k := job.memo.Kept
	if k == nil || !k.fits(job.on.files) {
		return nil, nil
	}
	p := k.Proposal
	p.Group, p.BaseCommit = job.start.Group, job.on.git.Base
	err := s.finish(ctx, job, &p)
	if err == nil {
		s.log(p.Group).InfoContext(ctx, "using the patch that was kept from an earlier run of the agent")
		return &p, nil
	}
	_, failedCheck := errors.AsType[*setback](err)
	refused := slices.Contains([]string{"gate", "verify"}, stepOf(err)) && !errors.Is(err, registry.ErrUnavailable) && ctx.Err() == nil
	if failedCheck || refused {
		return nil, nil
	}
	return nil, err
}

// onOldBase returns a proved patch that was never published and no longer fits,
// for the commit that it was made on, unless that has left the branch.
func (s *Source) onOldBase(ctx context.Context, k *kept) (*Proposal, error) {
	if k == nil || k.Published || k.Passed != s.checkID(k.Proposal.BaseCommit) || k.fits(s.files) || !names.IsCommit(k.Proposal.BaseCommit) {
		return nil, nil
	}
	if descends, err := s.descends(ctx, k.Proposal.BaseCommit); !descends {
		return nil, err
	}
	p := k.Proposal
	p.Notes = append(p.Notes, fmt.Sprintf("the patch was made on commit %.12s, and the base has since changed the same files", p.BaseCommit))
	return &p, nil
}

// runAgent returns the agent's patch, which holds no secret. With an error, the proposal has only the cost and the report.
func (s *Source) runAgent(ctx context.Context, job *assignment) (_ *Proposal, paid bool, err error) {
	f, p := s.fixer, job.start
	report, patch, err := s.sandboxAgent(ctx, job)
	secrets := s.secretSet()
	for _, key := range report.Keys {
		secrets = secrets.With(key.Reveal())
	}
	// Masked on both sides of the cleaning, which can join the parts of a secret.
	mask := func(text string) string { return f.show(secrets.String(plaintext.Clean(secrets.String(text)))) }
	p.Patch, p.ByAgent, p.Usage, p.Report = nil, true, report.Usage, mask(report.Text)
	said := mask(cmp.Or(report.Failure, report.Text))

	switch shape := f.opts.Gate.checkShape(job.on.files, patch, secrets); {
	case err != nil && len(patch) == 0:
	case shape != nil:
		err = inStep(ctx, "gate", shape)
	case secrets.In([]byte(report.Text)) || secrets.In([]byte(plaintext.Clean(report.Text))):
		err = inStep(ctx, "gate", errors.New("the agent's report holds one of the run's secrets"))
	case len(patch) > 0 && len(job.on.files.Apply(job.start.Patch).Changed(job.on.files.Apply(patch))) > 0:
		if p.Patch = patch; err != nil {
			// Only the teardown failed, and the patch is paid for.
			s.log(p.Group).WarnContext(ctx, "after the agent's run", "error", err)
		}
		if report.Failure != "" {
			p.Notes = append(slices.Clone(p.Notes), fmt.Sprintf("the agent stopped early, so its work may be unfinished: %.300s", said))
		}
		return &p, report.Paid, nil
	case report.Failure != "":
		err = inStep(ctx, "agent", errors.New(said))
	default:
		err = inStep(ctx, "agent", fmt.Errorf("%w, and said: %s", errUnchanged, cmp.Or(said, "nothing")))
	}
	return &p, report.Paid, err
}

// sandboxAgent has the agent work in a new sandbox, where none of the repository's code has run.
func (s *Source) sandboxAgent(ctx context.Context, job *assignment) (report agent.Report, patch tree.Patch, err error) {
	f, log := s.fixer, s.log(job.start.Group)
	tools, err := s.toolchain(ctx, job.target)
	if err != nil {
		return report, nil, err
	}
	job.brief.CheckCommand = f.opts.CheckCommand
	prompt, err := job.brief.prompt()
	if err != nil {
		return report, nil, inStep(ctx, "agent", err)
	}
	spec := f.opts.Agent.Sandbox(f.sandboxes)
	spec.Tools, spec.OptionalTools = append(spec.Tools, tools.Tools...), tools.OptionalTools
	err = s.inWorkSandbox(ctx, spec, func(box *sandbox.Sandbox) (err error) {
		log.InfoContext(ctx, "installing the coding agent")
		if err := f.opts.Agent.Install(ctx, f.sandboxes, box); err != nil {
			return err
		}
		if err := furnish(ctx, box, tools, job.on, job.start.Patch); err != nil {
			return err
		}
		// No switch keeps every CLI from loading or running these.
		if err := gitrepo.Hide(ctx, box, f.agentRoots(job.on.files.Apply(job.start.Patch))); err != nil {
			return err
		}
		log.InfoContext(ctx, "running the coding agent")
		report, err = f.opts.Agent.Run(ctx, f.sandboxes, box, agent.Task{Prompt: s.secretSet().String(prompt), Env: tools.Env, Network: tools.Network})
		if err != nil && stepOf(err) != "proxy_sandbox_teardown" {
			return err
		}
		extracted, extractErr := s.extract(ctx, box, job.on)
		if extractErr == nil {
			patch = extracted
		}
		return cmp.Or(extractErr, err)
	})
	maps.DeleteFunc(patch, func(name string, file tree.File) bool { return file.Mode == tree.Deleted && f.agentRoot(name) != "" })
	return report, patch, err
}

// agentRoot returns the first part of a path that instructs or configures coding agents, with all
// before it. Vendored files are let be: they must match their packages, which the agent can download anyway.
func (f *Fixer) agentRoot(name string) string {
	if f.isVendored(name) {
		return ""
	}
	parts := strings.Split(name, "/")
	i := slices.IndexFunc(parts, func(part string) bool { return matchesAny(agentFiles, strings.ToLower(part)) })
	return strings.Join(parts[:i+1], "/")
}

func (f *Fixer) agentRoots(files tree.Tree) (roots []string) {
	for name := range files {
		if root := f.agentRoot(name); root != "" {
			roots = append(roots, root)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(roots)))
}
