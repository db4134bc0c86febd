package remediation

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/forge"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// Proof is a proposal that has passed the gate and the proof. Only
// [Source.Verify] makes one, so nothing unchecked can be published.
type Proof struct {
	// Result is what was proved. It has no branch yet.
	Result Result

	source  *Source
	group   findings.Group
	about   []findings.Finding
	patch   tree.Patch
	subject string
	marker  forge.Marker
	byAgent bool
	// left is how many copies are still vulnerable.
	left int
}

// Verify passes a proposal through the gate, and then reads the lockfiles of
// the patched tree to learn what it achieves. It runs in the worker, and
// believes nothing that the proposal says of itself.
func (s *Source) Verify(ctx context.Context, p *Proposal) (*Proof, error) {
	f := s.fixer
	t, err := s.target(p.Group)
	if err == nil && p.BaseCommit != s.git.Base {
		err = fmt.Errorf("the proposal was made on commit %.64s, not on %s", p.BaseCommit, s.git.Base)
	}
	if err != nil {
		return nil, inStep(ctx, "verify", err)
	}
	if p.HeldBack != "" {
		return s.heldBack(p, p.HeldBack), nil
	}
	// A copy, so that what is published is what was checked.
	patch := tree.Patch{}
	for path, file := range p.Patch {
		patch[path] = tree.File{Mode: file.Mode, Data: bytes.Clone(file.Data)}
	}
	if err := f.opts.Gate.checkShape(s.files, patch, s.secretSet()); err != nil {
		return nil, inStep(ctx, "gate", err)
	}
	after := s.files.Apply(patch)
	changed := s.files.Changed(after)
	if len(changed) > 0 {
		s.log(p.Group).InfoContext(ctx, "proving the fix")
	}
	evidence, err := s.checkManifests(ctx, t, after, changed)
	if err != nil {
		return nil, inStep(ctx, "verify", err)
	}
	if err := f.opts.Gate.checkProtected(after, changed, evidence.Vouched); err != nil {
		return nil, inStep(ctx, "gate", err)
	}

	if err := s.checkUnread(ctx, t, after, changed, evidence); err != nil {
		return nil, inStep(ctx, "verify", err)
	}
	calledOut, err := s.weakenedTests(ctx, s.revision, after, changed)
	if err != nil {
		return nil, inStep(ctx, "verify", err)
	}

	result := s.result(p.Group)
	c, err := t.census(ctx, s.files, after, len(changed) > 0, evidence)
	if err == nil {
		err = s.judge(ctx, t, p, c, &result)
	}
	if err != nil {
		return nil, inStep(ctx, "verify", err)
	}
	proof := &Proof{source: s, group: p.Group, about: p.Group.Findings, byAgent: p.ByAgent, left: len(c.left)}
	if result.Usage = p.Usage; len(changed) > 0 {
		changes := p.Changes
		if p.ByAgent {
			changes, result.AgentReport = c.moves(t), f.show(f.quiet(s.secretSet().String(p.Report)))
		}
		if !p.bundled {
			notes, held, err := s.vet(ctx, t, after, changes)
			if calledOut = append(calledOut, notes...); err != nil {
				return nil, inStep(ctx, "verify", err)
			} else if held != "" {
				return s.heldBack(p, held), nil
			}
		}
		result.Changes, result.Strategy = append(result.Changes, changes...), mostInvasive(changes)
		result.Notes = append([]string{}, slices.Concat(calledOut, result.Notes, offPlan(p, t.versions(c.now)), majorJumps(changes), belowPatched(p.Group, changes), p.Notes, evidence.Notes, s.otherFiles(changed))...) // never null in JSON
		proof.patch, proof.subject = patch, subject(result, t.Vulnerability)
		holds := t.versions(c.now)
		proof.marker = forge.Marker{
			Key: s.branches.key(p.Group), Version: highestPatched(p.Group), Holds: holds,
			Left:  slices.DeleteFunc(slices.Clone(holds), func(version string) bool { return !t.Affects(version) }),
			Moved: slices.DeleteFunc(slices.Clone(result.VersionsBefore), func(version string) bool { return slices.Contains(holds, version) }),
		}
	}
	result.Detail = f.show(result.Detail)
	for i, note := range result.Notes {
		result.Notes[i] = f.show(note)
	}
	proof.Result = result
	return proof, nil
}

// heldBack is a proof with no patch, which publishes nothing.
func (s *Source) heldBack(p *Proposal, why string) *Proof {
	proof := &Proof{Result: s.result(p.Group), source: s, group: p.Group}
	proof.Result.Status, proof.Result.Detail, proof.Result.Usage = Skipped, s.fixer.show(why), p.Usage
	return proof
}

// checkManifests has every ecosystem whose files changed check them, not only the group's own.
func (s *Source) checkManifests(ctx context.Context, t target, after tree.Tree, changed []string) (all ecosystem.Evidence, err error) {
	drivers := s.fixer.opts.Ecosystems
	if _, standsIn := t.driver.(driverless); standsIn {
		drivers = append(slices.Clone(drivers), t.driver)
	}
	mentions := func(ctx context.Context, text string) (tree.Tree, error) {
		paths, err := s.git.Mentions(ctx, text)
		if err != nil {
			return nil, err
		}
		files, err := s.git.Load(ctx, after, append(paths, changed...))
		maps.DeleteFunc(files, func(_ string, file tree.File) bool { return !bytes.Contains(file.Data, []byte(text)) })
		return files, err
	}
	for _, driver := range drivers {
		touched := false
		for _, path := range changed {
			role := driver.Role(path)
			touched = touched || role != ecosystem.Unrelated
			if err := s.checkRole(after, path, role); err != nil {
				return all, err
			}
		}
		if !touched {
			continue
		}
		claim := ecosystem.Claim{Before: s.files, After: after, Mentions: mentions}
		if driver.Name() == t.driver.Name() {
			claim.Package = t.Package
		}
		evidence, err := driver.Verify(ctx, claim)
		if err != nil {
			return all, err
		}
		all = ecosystem.Evidence{
			Vouched: append(all.Vouched, evidence.Vouched...), Successors: append(all.Successors, evidence.Successors...),
			Unread: append(all.Unread, evidence.Unread...), Notes: append(all.Notes, evidence.Notes...), Unconfirmed: cmp.Or(all.Unconfirmed, evidence.Unconfirmed),
		}
	}
	return all, nil
}

// checkRole refuses what no patch may do to a changed file with that role.
func (s *Source) checkRole(after tree.Tree, path string, role ecosystem.Role) error {
	switch {
	case role == ecosystem.Config:
		return fmt.Errorf("the patch changes %s, which configures the package manager", path)
	case role == ecosystem.Manifest && (!after[path].IsRegular() || s.files[path].Mode == tree.Symlink):
		return fmt.Errorf("the patch removes %s, or changes what kind of file it is", path)
	}
	return nil
}
