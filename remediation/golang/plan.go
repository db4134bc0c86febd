package golang

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// move is a use and the version that it goes to.
type move struct {
	use
	to module.Version
}

// Plan implements [ecosystem.Driver].
func (d *Driver) Plan(ctx context.Context, files tree.Tree, v ecosystem.Vulnerability) (plan ecosystem.Plan, err error) {
	uses, err := d.survey(ctx, files, v)
	if uses = slices.DeleteFunc(uses, func(u use) bool { return !v.Affects(u.Version) }); err != nil || len(uses) == 0 {
		return plan, err
	}
	p, err := d.connect(ctx)
	if err != nil {
		return plan, err
	}
	var moves []move
	for _, u := range uses {
		if u.obstacle != "" {
			plan.Obstacles = append(plan.Obstacles, ecosystem.Obstacle{Reason: u.obstacle})
		}
		if u.in == nil {
			continue
		}
		to, obstacle, err := choose(ctx, p, u, v)
		if err != nil {
			return plan, err
		} else if to == "" {
			plan.Obstacles = append(plan.Obstacles, obstacle)
			continue
		}
		moves = append(moves, move{u, module.Version{Path: v.Package, Version: to}})
		plan.Changes = append(plan.Changes, ecosystem.Change{File: u.File, Package: v.Package, From: u.Version, To: to, Strategy: ecosystem.Direct})
		if module.IsPseudoVersion(to) {
			plan.Notes = append(plan.Notes, fmt.Sprintf("%s: no release has the fix, so %s is the commit that the advisory names", u.File, to))
		}
	}
	if len(moves)+len(plan.Obstacles) == 0 {
		plan.Obstacles = []ecosystem.Obstacle{{Reason: uses[0].File + " disagrees with go.mod; run go mod vendor"}}
	}
	plan.Checkout, plan.RunsNoCode = true, true
	// Vendoring copies files of any kind, and a link may lead to one.
	if len(files.Paths(func(name string) bool { return isVendorList(name) || files[name].Mode == tree.Symlink && isRead(name) })) == 0 {
		plan.Only = isRead
	}
	plan.Apply = func(ctx context.Context, w ecosystem.Workspace) (tree.Patch, error) {
		return nil, newUpgrade(p, w, files, v, moves).run(ctx)
	}
	return plan, nil
}

// isRead reports whether the go command reads a file to work out a module's requirements.
func isRead(name string) bool {
	return strings.HasSuffix(name, ".go") || strings.HasPrefix(path.Base(name), "go.")
}

// choose returns the version that a use should move to, or why there is none.
func choose(ctx context.Context, p *proxy, u use, v ecosystem.Vulnerability) (to string, obstacle ecosystem.Obstacle, err error) {
	listed, err := p.versions(ctx, v.Package)
	if err != nil {
		return "", obstacle, err
	}
	retracted, err := p.retractions(ctx, v.Package, listed)
	if err != nil {
		return "", obstacle, err
	}
	available := slices.Clone(listed)
	for _, patched := range v.Patched {
		if version, ok := spell(v.Package, patched); ok {
			available = append(available, version)
		}
	}
	available = slices.DeleteFunc(available, func(version string) bool {
		return slices.Contains(u.in.excludes, module.Version{Path: v.Package, Version: version}) ||
			slices.ContainsFunc(retracted, func(r *modfile.Retract) bool {
				return semver.Compare(r.Low, version) <= 0 && semver.Compare(version, r.High) <= 0
			})
	})
	// Lists can be incomplete, so a version that only the findings name counts once it resolves.
	for candidates := v.Candidates(u.Version, available); len(candidates) > 0; candidates = v.Candidates(u.Version, available) {
		to = candidates[0]
		if slices.Contains(listed, to) {
			return to, obstacle, nil
		}
		if exists, err := p.exists(ctx, module.Version{Path: v.Package, Version: to}); exists || err != nil {
			return to, obstacle, err
		}
		available = slices.DeleteFunc(available, func(version string) bool { return version == to })
	}

	if fix, err := fixInLaterMajor(ctx, p, u.Version, v); err != nil || fix.Path != "" {
		reason := fmt.Sprintf("%s: the fix is in %s %s, which has another import path, so this needs a code change", u.File, fix.Path, fix.Version)
		return "", ecosystem.Obstacle{Reason: reason, ForAgent: true}, err
	}
	if len(listed) == 0 {
		if _, err := p.file(ctx, module.Version{Path: v.Package, Version: u.Version}, ".info"); err != nil {
			return "", obstacle, fmt.Errorf("the module proxy does not know %s: %w", v.Package, err)
		}
	}
	return "", v.NoRelease(u.Copy, available), nil
}

// spell writes an advisory's version as the go command needs it for a module path.
func spell(modulePath, version string) (string, bool) {
	version = semver.Canonical("v" + strings.TrimPrefix(version, "v"))
	for _, spelling := range []string{version, version + "+incompatible"} {
		if module.Check(modulePath, spelling) == nil {
			return spelling, true
		}
	}
	return "", false
}

// fixInLaterMajor looks for a clear release under the next major's path, and
// under those of the majors that the findings name.
func fixInLaterMajor(ctx context.Context, p *proxy, installed string, v ecosystem.Vulnerability) (module.Version, error) {
	major := func(version string) int {
		n, _ := strconv.Atoi(strings.TrimPrefix(versions.Major(version), "v"))
		return n
	}
	majors := []int{max(2, major(installed)+1)}
	for _, patched := range v.Patched {
		if major(patched) > majors[len(majors)-1] {
			majors = append(majors, major(patched))
		}
	}
	prefix, suffix, _ := module.SplitPathVersion(v.Package)
	separator := "/v"
	if strings.HasPrefix(suffix, ".") {
		separator = ".v"
	}
	for _, n := range majors {
		later := prefix + separator + strconv.Itoa(n)
		listed, err := p.versions(ctx, later)
		if err != nil {
			return module.Version{}, err
		}
		if candidates := v.Candidates(installed, listed); len(candidates) > 0 {
			return module.Version{Path: later, Version: candidates[0]}, nil
		}
	}
	return module.Version{}, nil
}
