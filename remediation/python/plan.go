package python

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// move is a use, and the versions that it may take, the least first.
type move struct {
	use
	options []string
	// barred are those above the first that it may not.
	barred []string
}

// Plan implements [ecosystem.Driver].
func (d *Driver) Plan(ctx context.Context, files tree.Tree, v ecosystem.Vulnerability) (plan ecosystem.Plan, err error) {
	var x *index
	var moves []move
	for _, u := range survey(files, v) {
		if !v.Affects(u.Version) {
			continue
		}
		m := move{use: u}
		if m.obstacle.Reason == "" {
			if x, err = d.connect(ctx); err == nil {
				err = m.choose(ctx, x, files, v)
			}
		}
		change := ecosystem.Change{File: u.File, Package: v.Package, From: u.Version, Strategy: ecosystem.Direct}
		if err != nil {
			return plan, err
		} else if m.obstacle.Reason != "" {
			plan.Obstacles = append(plan.Obstacles, m.obstacle)
			continue
		} else if change.To = m.options[0]; kindOf(u.File) == isUVLock && len(widen(files, u.File, v.Package, change.To)) == 0 {
			change.Strategy = ecosystem.Lockfile
		}
		moves, plan.Changes = append(moves, m), append(plan.Changes, change)
		plan.Checkout = plan.Checkout || kindOf(u.File) == isUVLock
	}
	plan.Apply = func(ctx context.Context, w ecosystem.Workspace) (tree.Patch, error) {
		return (&upgrade{index: x, w: w, files: files, pkg: v.Package, patch: tree.Patch{}}).run(ctx, moves)
	}
	return plan, nil
}

var indexOption = regexp.MustCompile(`^(?:-i|--index-url|--extra-index-url)[= ]*(\S+)`)

// choose finds the options, or sets the obstacle.
func (m *move) choose(ctx context.Context, x *index, files tree.Tree, v ecosystem.Vulnerability) error {
	stuck := func(format string, args ...any) error {
		m.obstacle.Reason = m.File + ": " + fmt.Sprintf(format, args...)
		return nil
	}
	if !m.FromRegistry() {
		return stuck("%s is not installed from an index", m.Name)
	} else if !utf8.Valid(files[m.File].Data) {
		return stuck("it is not in UTF-8; save it so")
	}
	published, from, err := x.files(ctx, m.Name)
	if errors.Is(err, registry.ErrNotFound) {
		return stuck("%s is not in the index at %s", m.Name, from)
	} else if err != nil {
		return err
	}
	// The project may take it from elsewhere. That is a mirror if a hash agrees; if not, ours has a stranger's package of the same name.
	sources := strings.Fields(m.Source)
	for _, line := range parseRequirements(string(files[m.File].Data)).others {
		if match := indexOption.FindStringSubmatch(line); match != nil {
			sources = append(sources, match[1])
		}
	}
	isConfirmed := slices.ContainsFunc(published, func(f file) bool { return slices.Contains(m.Checksums, f.hash) })
	for _, source := range sources {
		if source, _ = registry.CleanURL(source); !slices.Contains(x.urls, source) && !isConfirmed {
			return stuck("its packages come from %s; set pip to that index", source)
		}
	}
	var available, all []string
	for _, f := range published {
		if all = append(all, f.version); !f.isYanked {
			available = append(available, f.version)
		}
	}
	if m.options = v.Candidates(m.Version, available); len(m.options) == 0 {
		m.obstacle = v.NoRelease(m.Copy, available)
		return nil
	} else if kindOf(m.File) == isPoetryLock {
		m.obstacle.ForAgent = true
		return stuck("only a coding agent can move %s to %s", m.Name, m.options[0])
	}
	m.barred = slices.DeleteFunc(v.Sorted(all), func(version string) bool {
		return !order.Stable(version) || v.Compare(version, m.options[0]) <= 0 || slices.Contains(m.options, version)
	})
	return nil
}

// widen returns the manifests behind a lockfile whose ranges have to change to allow a version, as they then are.
func widen(files tree.Tree, lockfile, pkg, version string) tree.Patch {
	patch := tree.Patch{}
	for _, name := range files.Paths(func(name string) bool { return feeds(files, name, lockfile) }) {
		text := string(files[name].Data)
		listed := parseRequirements(text).requirements
		if kindOf(name) == isProject {
			p, _ := parseProject(text)
			listed = p.requirements
		}
		for _, r := range slices.Backward(listed) {
			// A range for another platform may be about another copy.
			if e := r.entry(); r.name == pkg && !admits(r.specifier, version) && order.Compare(cmp.Or(e.Version, e.floor, "0"), version) < 0 {
				text = text[:r.start] + r.rewrite(text, raise(r.specifier, version), nil) + text[r.end:]
				patch[name] = tree.File{Mode: files[name].Mode, Data: []byte(text)}
			}
		}
	}
	return patch
}

// feeds reports whether a lockfile is made from a manifest.
func feeds(files tree.Tree, name, lockfile string) bool {
	switch kind := kindOf(name); {
	case !files[name].IsRegular():
		return false
	case kindOf(lockfile) == isUVLock:
		return kind == isProject && lockAbove(files, name) == lockfile
	default:
		return path.Dir(name) == path.Dir(lockfile) && name != lockfile && (kind == isInput || kind == isProject && isLocked(files, name, ""))
	}
}
