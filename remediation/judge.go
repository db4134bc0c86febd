package remediation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// census is the copies of a package on both sides of a patch.
type census struct {
	// affected are the vulnerable ones among before, and left those among now.
	before, affected []ecosystem.Copy
	now, left        []ecosystem.Copy
	changed          bool
	// unread are the changed lockfiles that have no reader.
	unread      []string
	unconfirmed string
}

func (t target) census(ctx context.Context, before, after tree.Tree, changed bool, evidence ecosystem.Evidence) (c census, err error) {
	c.changed, c.unread, c.unconfirmed = changed, evidence.Unread, evidence.Unconfirmed
	c.before, c.affected, err = t.copies(ctx, before)
	if c.now, c.left = c.before, c.affected; err != nil || !changed {
		return c, err
	}
	for _, name := range c.unread {
		if !inFile(c.affected, name) {
			return c, fmt.Errorf("the patch changes %s, which there is no reader for", name)
		}
	}
	c.now, _, err = t.copies(ctx, after)
	c.now = append(c.now, evidence.Successors...)
	c.left = slices.DeleteFunc(slices.Clone(c.now), func(held ecosystem.Copy) bool {
		_, standsIn := t.driver.(driverless)
		// Without a driver, nothing says which of the project's files had to change.
		return !t.Affects(held.Version) || slices.Contains(c.unread, held.File) || standsIn && len(c.unread) > 0
	})
	return c, err
}

// judge sets the status and the versions.
func (s *Source) judge(ctx context.Context, t target, p *Proposal, c census, result *Result) error {
	for _, held := range c.before {
		result.Lockfiles = append(result.Lockfiles, held.File)
	}
	result.Lockfiles = append([]string{}, slices.Compact(slices.Sorted(slices.Values(result.Lockfiles)))...)
	for _, named := range t.Manifests {
		if !s.files[named].IsRegular() || t.driver.Role(named) == ecosystem.Unrelated {
			note := fmt.Sprintf("the findings name %s, which is not a manifest or lockfile in this commit", named)
			if len(c.before) == 0 {
				return errors.New(note)
			}
			result.Notes = append(result.Notes, note)
		}
	}
	if len(c.before) == 0 {
		for _, link := range s.files.Paths(func(name string) bool { return s.files[name].Mode == tree.Symlink }) {
			if t.driver.Role(link) == ecosystem.Manifest && t.Covers(link) {
				return fmt.Errorf("%s is a link, which is not followed, so the package may be installed there", link)
			}
		}
	}
	var reasons []string
	for _, obstacle := range p.Obstacles {
		reasons = append(reasons, obstacle.Reason)
	}
	result.VersionsBefore, result.VersionsAfter = t.versions(c.affected), t.versions(c.replacements())

	switch {
	case len(c.affected) == 0 && c.changed:
		return errors.New("no copy was vulnerable, so there is nothing for the patch to fix")
	case len(c.affected) == 0:
		result.Status, result.VersionsBefore, result.VersionsAfter = NotAffected, t.versions(c.before), t.versions(c.before)
	case len(c.left) == 0 && len(c.unread) > 0:
		result.Status, result.Detail = Unverified, "there is no reader for "+strings.Join(c.unread, ", ")+", so the fix is not proved"
	case len(c.left) == 0 && c.unconfirmed != "":
		result.Status, result.Detail = Unverified, c.unconfirmed
	case len(c.left) == 0:
		result.Status = Fixed
	case len(c.left) < len(c.affected):
		result.Status, result.Detail = Partial, strings.Join(append([]string{stillVulnerable(c.left)}, reasons...), "; ")
	case c.changed || len(reasons) == 0:
		return errors.New(strings.Join(append([]string{stillVulnerable(c.left)}, reasons...), "; "))
	case slices.ContainsFunc(p.Obstacles, func(o ecosystem.Obstacle) bool { return !o.NoRelease }):
		return inStep(ctx, "plan", errors.New(strings.Join(reasons, "; ")))
	default:
		result.Status, result.Detail = NoFix, strings.Join(reasons, "; ")
	}
	return nil
}

func inFile(copies []ecosystem.Copy, file string) bool {
	return slices.ContainsFunc(copies, func(c ecosystem.Copy) bool { return c.File == file })
}

// replacements picks the copies that stand where the affected ones stood: those
// that are left, those that are new, and those that a copy was merged into.
func (c census) replacements() []ecosystem.Copy {
	picked := slices.Concat(c.left, slices.DeleteFunc(slices.Clone(c.now), func(held ecosystem.Copy) bool { return slices.Contains(c.before, held) }))
	merged := slices.DeleteFunc(slices.Clone(c.now), func(held ecosystem.Copy) bool { return !inFile(c.affected, held.File) || inFile(picked, held.File) })
	return append(picked, merged...)
}

// moves says what an agent changed, as a plan would have: each copy that is gone, and the nearest above it.
func (c census) moves(t target) (changes []ecosystem.Change) {
	for _, gone := range c.affected {
		change := ecosystem.Change{File: gone.File, Package: t.Package, From: gone.Version, Strategy: ecosystem.Agent}
		above := slices.DeleteFunc(c.replacements(), func(held ecosystem.Copy) bool {
			return held.File != gone.File || t.Affects(held.Version) || t.Compare(held.Version, gone.Version) < 0
		})
		change.To = cmp.Or(t.versions(above)...)
		if (!slices.Contains(c.now, gone) || slices.Contains(c.unread, gone.File)) && !slices.Contains(changes, change) {
			changes = append(changes, change)
		}
	}
	return changes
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
