package remediation

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/forge"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// Proof is a proposal that has passed the gate and the proof. Only
// [Source.Verify] makes one, so nothing unchecked can be published.
type Proof struct {
	// Result is what was proved. It has no branch yet.
	Result Result

	source  *Source
	group   findings.Group
	patch   tree.Patch
	subject string
	marker  forge.Marker
}

// Verify passes a proposal through the gate, and then reads the lockfiles of
// the patched tree to learn what it achieves. It runs in the worker, and
// believes nothing that the proposal says of itself.
func (s *Source) Verify(ctx context.Context, p *Proposal) (*Proof, error) {
	f := s.fixer
	t, err := f.target(p.Group)
	if err == nil && p.Base != s.git.Base {
		err = fmt.Errorf("the proposal was made on commit %.64s, not on %s", p.Base, s.git.Base)
	}
	if err != nil {
		return nil, inStep(ctx, "verify", err)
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

	result := s.result(p.Group)
	now, err := s.judge(ctx, t, p, after, len(changed) > 0, &result)
	if err != nil {
		return nil, inStep(ctx, "verify", err)
	}
	proof := &Proof{source: s, group: p.Group}
	if len(changed) > 0 {
		result.Changes, result.Strategy = append(result.Changes, p.Changes...), mostInvasive(p.Changes)
		result.Notes = slices.Concat(result.Notes, majorJumps(p.Changes), belowPatched(p), p.Notes, evidence.Notes, s.otherFiles(changed))
		proof.patch, proof.subject = patch, subject(result, t.Vulnerability)
		holds := t.versions(now)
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

// checkManifests has every ecosystem whose files changed check them, not only the group's own.
func (s *Source) checkManifests(ctx context.Context, t target, after tree.Tree, changed []string) (all ecosystem.Evidence, err error) {
	for _, driver := range s.fixer.opts.Ecosystems {
		touched := false
		for _, path := range changed {
			role := driver.Role(path)
			switch touched = touched || role != ecosystem.Unrelated; {
			case role == ecosystem.Config:
				return all, fmt.Errorf("the patch changes %s, which configures the package manager", path)
			case role == ecosystem.Manifest && (!after[path].IsRegular() || s.files[path].Mode == tree.Symlink):
				return all, fmt.Errorf("the patch removes %s, or changes what kind of file it is", path)
			}
		}
		if !touched {
			continue
		}
		pkg := ""
		if driver.Name() == t.driver.Name() {
			pkg = t.Package
		}
		evidence, err := driver.Verify(ctx, s.files, after, pkg)
		if err != nil {
			return all, err
		}
		all.Vouched, all.Notes = append(all.Vouched, evidence.Vouched...), append(all.Notes, evidence.Notes...)
	}
	return all, nil
}

// judge sets the status and the versions from the copies before and after, and returns the latter.
func (s *Source) judge(ctx context.Context, t target, p *Proposal, after tree.Tree, changed bool, result *Result) ([]ecosystem.Copy, error) {
	before, affected, err := t.copies(ctx, s.files)
	now, left := before, affected
	if err == nil && changed {
		now, left, err = t.copies(ctx, after)
	}
	if err != nil {
		return nil, err
	}
	for _, c := range before {
		result.Lockfiles = append(result.Lockfiles, c.File)
	}
	result.Lockfiles = append([]string{}, slices.Compact(slices.Sorted(slices.Values(result.Lockfiles)))...)
	for _, named := range t.Manifests {
		if !s.files[named].IsRegular() || t.driver.Role(named) == ecosystem.Unrelated {
			note := fmt.Sprintf("the findings name %s, which is not a manifest or lockfile in this commit", named)
			if len(before) == 0 {
				return nil, errors.New(note)
			}
			result.Notes = append(result.Notes, note)
		}
	}
	if len(before) == 0 {
		for _, link := range s.files.Paths(func(name string) bool { return s.files[name].Mode == tree.Symlink }) {
			if t.driver.Role(link) == ecosystem.Manifest && t.Covers(link) {
				return nil, fmt.Errorf("%s is a link, which is not followed, so the package may be installed there", link)
			}
		}
	}
	var reasons []string
	for _, obstacle := range p.Obstacles {
		reasons = append(reasons, obstacle.Reason)
	}
	result.VersionsBefore, result.VersionsAfter = t.versions(affected), t.versions(replacements(before, affected, now, left))

	switch {
	case len(affected) == 0 && changed:
		return nil, errors.New("no copy was vulnerable, so there is nothing for the patch to fix")
	case len(affected) == 0:
		result.Status, result.VersionsBefore, result.VersionsAfter = NotAffected, t.versions(before), t.versions(before)
	case len(left) == 0:
		result.Status = Fixed
	case len(left) < len(affected):
		result.Status, result.Detail = Partial, strings.Join(append([]string{stillVulnerable(left)}, reasons...), "; ")
	case changed || len(reasons) == 0:
		return nil, errors.New(strings.Join(append([]string{stillVulnerable(left)}, reasons...), "; "))
	case slices.ContainsFunc(p.Obstacles, func(o ecosystem.Obstacle) bool { return !o.NoRelease }):
		return nil, inStep(ctx, "plan", errors.New(strings.Join(reasons, "; ")))
	default:
		result.Status, result.Detail = NoFix, strings.Join(reasons, "; ")
	}
	return now, nil
}

// replacements picks the copies that stand where the affected ones stood: those
// that are left, those that are new, and those that a copy was merged into.
func replacements(before, affected, now, left []ecosystem.Copy) []ecosystem.Copy {
	inFile := func(copies []ecosystem.Copy, file string) bool {
		return slices.ContainsFunc(copies, func(c ecosystem.Copy) bool { return c.File == file })
	}
	picked := slices.Concat(left, slices.DeleteFunc(slices.Clone(now), func(c ecosystem.Copy) bool { return slices.Contains(before, c) }))
	merged := slices.DeleteFunc(slices.Clone(now), func(c ecosystem.Copy) bool { return !inFile(affected, c.File) || inFile(picked, c.File) })
	return append(picked, merged...)
}

// versions lists the distinct known versions of copies.
func (t target) versions(copies []ecosystem.Copy) []string {
	var list []string
	for _, c := range copies {
		if versions.Plausible(c.Version) {
			list = append(list, c.Version)
		}
	}
	return append([]string{}, t.Sorted(list)...)
}

func stillVulnerable(left []ecosystem.Copy) string {
	var places []string
	for _, c := range left {
		places = append(places, cmp.Or(c.Version, "an unknown version")+" in "+c.File)
	}
	return "still vulnerable: " + strings.Join(slices.Compact(places), ", ")
}
