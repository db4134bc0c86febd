package npm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// Plan implements [ecosystem.Driver].
func (d *Driver) Plan(ctx context.Context, files tree.Tree, v ecosystem.Vulnerability) (plan ecosystem.Plan, err error) {
	projects, gaps := d.survey(files, v)
	for _, g := range gaps {
		plan.Obstacles = append(plan.Obstacles, ecosystem.Obstacle{Reason: g.reason, ForAgent: slices.Contains(foreignLocks, path.Base(g.file))})
	}
	var x *index
	var recipes []*recipe
	for _, p := range projects {
		affected := slices.DeleteFunc(p.sorted(), func(n *node) bool { return !n.isPackage() || n.name != v.Package || !v.Affects(n.version) })
		if len(affected) == 0 {
			continue
		}
		if x, err = d.connect(ctx); err != nil {
			return plan, err
		}
		s := &solver{index: x, project: p, npmrc: readNpmrc(readerOf(files), p.dir), known: map[string]releases{}, options: map[*node][]string{}, forced: map[*edge]bool{}}
		for _, n := range affected {
			obstacle, err := s.move(ctx, n, v)
			if err != nil {
				return plan, err
			} else if obstacle.Reason != "" && !slices.Contains(plan.Obstacles, obstacle) {
				plan.Obstacles = append(plan.Obstacles, obstacle)
			}
		}
		if r := s.write(readerOf(files), v.Package); len(r.changes) > 0 {
			if plan.Checkout = plan.Checkout || p.manager != isNPM; p.manager == isYarnBerry && files[path.Join(p.dir, ".pnp.cjs")].IsRegular() {
				r.notes = append(r.notes, p.lockfile+": run yarn install, as Yarn's committed cache and .pnp.cjs are not brought up to date")
			}
			recipes, plan.Changes, plan.Notes = append(recipes, r), append(plan.Changes, r.changes...), append(plan.Notes, r.notes...)
		}
	}
	// npm gets the manifests alone. The others load the repository's plug-ins and hooks.
	plan.RunsNoCode = !plan.Checkout
	plan.Apply = func(ctx context.Context, w ecosystem.Workspace) (tree.Patch, error) {
		u := &upgrade{index: x, w: w, files: files, before: v.Before, changed: map[string]string{}}
		return u.run(ctx, recipes)
	}
	return plan, nil
}

// solver works out which of a project's packages have to move, and what each may move to.
type solver struct {
	index   *index
	project *project
	npmrc   map[string]string
	known   map[string]releases
	// options are the versions that a node may take, the least change first.
	options map[*node][]string
	// forced are the edges that need a new override.
	forced map[*edge]bool
}

// move finds a way for one vulnerable copy, or says why there is none.
func (s *solver) move(ctx context.Context, n *node, v ecosystem.Vulnerability) (ecosystem.Obstacle, error) {
	if why, err := s.stuck(ctx, n); why != "" || err != nil {
		return ecosystem.Obstacle{Reason: fmt.Sprintf("%s: %s %s", s.project.lockfile, n.place(), why)}, err
	}
	published := s.known[n.name].versions()
	options := v.Candidates(n.version, published)
	start := maps.Clone(s.options)
	s.options[n] = append([]string{}, options...)
	for _, e := range n.in {
		attempt := maps.Clone(s.options)
		switch ok, err := s.admit(ctx, e, options); {
		case err != nil:
			return ecosystem.Obstacle{}, err
		case len(options) == 0 && (!ok || e.editable()):
			// With no fixed release, only parents that no longer need it can help.
			s.options = start
			return v.NoRelease(ecosystem.Copy{File: s.project.lockfile, Version: n.version}, published), nil
		case !ok:
			s.options, s.forced[e] = attempt, true
		}
	}
	return ecosystem.Obstacle{}, nil
}

// editable reports whether the spec that governs e is the repository's to change.
func (e *edge) editable() bool { return e.from.manifest != "" || e.override != nil }

// admit makes e take one of the options, raising its parent within that parent's
// major if it must, and so on upwards. It reports whether that is possible.
func (s *solver) admit(ctx context.Context, e *edge, options []string) (bool, error) {
	parent := e.from
	if s.project.manager == isPNPM && parent.manifest == "" {
		if _, err := s.stuck(ctx, parent); err != nil {
			return false, err
		}
		s.project.learn(parent, s.known[parent.name])
	}
	candidates, moving := s.options[parent]
	if e.editable() || !moving && e.spec.least(options) != "" {
		return true, nil
	}
	if why, err := s.stuck(ctx, parent); why != "" || err != nil {
		return false, err
	}
	published := s.known[parent.name]
	if !moving {
		compatible := spec("^" + parent.version).matcher()
		candidates = slices.DeleteFunc(published.versions(), func(version string) bool {
			return order.Compare(version, parent.version) <= 0 || !order.Stable(version) || !compatible(version)
		})
	}
	narrowed := slices.DeleteFunc(slices.Clone(candidates), func(version string) bool {
		need, needed := published.needs(version)[e.name]
		return needed && need.spec.least(options) == ""
	})
	if len(narrowed) == 0 || moving && len(narrowed) == len(candidates) {
		return len(narrowed) > 0, nil
	}
	s.options[parent] = narrowed
	for _, above := range parent.in {
		if ok, err := s.admit(ctx, above, s.options[parent]); !ok || err != nil {
			return false, err
		}
	}
	return true, nil
}

// stuck says why a node cannot be swapped for another release, or loads its releases.
func (s *solver) stuck(ctx context.Context, n *node) (why string, err error) {
	switch {
	case n.bundled:
		return "is bundled inside its parent's tarball, which no lockfile or override can change", nil
	case !n.fromRegistry() && !n.patched:
		return "is not installed from a registry", nil
	}
	ours := s.index.registryOf(n.name)
	if s.known[n.name] == nil {
		if s.known[n.name], err = s.index.releases(ctx, n.name); errors.Is(err, registry.ErrNotFound) {
			return "is not in the registry at " + ours, nil
		} else if err != nil {
			return "", err
		}
	}
	// The project may take the package from elsewhere. That is a mirror if the
	// checksums agree; if not, ours has a stranger's package of the same name.
	base, _ := n.base()
	configured, _ := registry.CleanURL(cmp.Or(s.npmrc[scopeOf(n.name)+":registry"], s.npmrc["registry"], ours))
	elsewhere := configured != ours || n.resolved != "" && base != ours
	if n.patched {
		return "has a patch of the project's own, which has to be made again by hand", nil
	} else if confirmed, _, contradicted := s.known[n.name].checksums(n.version, n.integrity); contradicted || elsewhere && confirmed == 0 {
		return "is not the package of that name in the registry at " + ours + "; set npm to the registry that it comes from", nil
	}
	return "", nil
}
