package npm

import (
	"cmp"
	"fmt"
	"slices"
)

// pinning is the temporary edits for one run of npm.
type pinning struct {
	edits map[string][]edit
	// ranges maps each pin, as JSON, to the range that it stands for.
	ranges map[string]string
	// pending are the names of the packages that are not yet at their pins.
	pending []string
}

// pinsFor pins p as it is now. existing holds the packages that it began with.
func (r *recipe) pinsFor(p *project, existing map[string]bool) *pinning {
	pins := &pinning{edits: map[string][]edit{}, ranges: map[string]string{}}
	wanted := func(e *edge) string {
		// A dependent that has landed on a copy which was there all along, and is staying, is fine.
		if existing[e.to.id()] && !r.leaving[e.to.id()] {
			return e.to.version
		}
		return cmp.Or(r.pins[pinKey{e.from.id(), e.name}], e.to.version)
	}
	nodes := slices.DeleteFunc(p.sorted(), func(n *node) bool { return n.bundled || !n.fromRegistry() || !packageName.MatchString(n.folder()) })
	for _, n := range nodes {
		if slices.ContainsFunc(n.in, func(e *edge) bool { return wanted(e) != n.version }) && !slices.Contains(pins.pending, n.folder()) {
			pins.pending = append(pins.pending, n.folder())
		}
	}
	for _, n := range nodes {
		// npm update moves every copy of a name, so those that stay need pins too.
		if !slices.Contains(pins.pending, n.folder()) {
			continue
		}
		for _, e := range n.in {
			if e.from.manifest != "" {
				pins.add(e.from.manifest, e.spec, wanted(e), e.section, e.name)
			} else {
				pins.add(p.lockfile, e.spec, wanted(e), "packages", e.from.location, e.section, e.name)
			}
			if e.override != nil {
				pins.add(p.nodes[""].manifest, e.override.spec, wanted(e), e.override.path...)
			}
		}
		// npm replaces a package in place only with a newer one, and nests an older.
		if len(n.in) > 0 && !slices.ContainsFunc(n.in, func(e *edge) bool { return order.Compare(wanted(e), n.version) >= 0 }) {
			pins.edits[p.lockfile] = append(pins.edits[p.lockfile], edit{[]string{"packages", n.location, "version"}, `"0.0.0-0"`})
		}
	}
	return pins
}

// add pins a range. The alternative that it tacks on matches nothing, and makes
// the pin easy to find again wherever npm copies it.
func (p *pinning) add(file string, was spec, version string, keys ...string) {
	pin := quote(string(was.with(fmt.Sprintf("%s || 0.0.0-pinned.x%x", version, string(was)))))
	p.edits[file], p.ranges[pin] = append(p.edits[file], edit{keys, pin}), quote(string(was))
}
