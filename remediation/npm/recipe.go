package npm

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
)

// recipe is a solved project: exact versions, and the manifest edits that allow them.
type recipe struct {
	original *project
	// pins are the version that each dependent is to get under each name.
	pins map[pinKey]string
	// leaving holds the identities of the packages that are to go.
	leaving map[string]bool
	edits   map[string][]edit
	// moves are the demands that are met anew.
	moves   []move
	changes []ecosystem.Change
	notes   []string
}

// pinKey is a dependent's identity, and a name that it needs.
type pinKey struct{ from, name string }

// writer turns a solver's options into a recipe.
type writer struct {
	*solver
	*recipe
	read   reader
	pkg    string
	chosen map[*node][]string
}

func (s *solver) write(read reader, pkg string) *recipe {
	r := &recipe{original: s.project, pins: map[pinKey]string{}, leaving: map[string]bool{}, edits: map[string][]edit{}}
	w := &writer{solver: s, recipe: r, read: read, pkg: pkg, chosen: map[*node][]string{}}
	for _, n := range s.project.sorted() {
		w.choose(n)
	}
	return r
}

// demand is what a dependent will ask of a node, once that dependent has itself moved.
type demand struct {
	*edge
	dependent string
	asks      spec
	least     string
}

// move is a demand, and the version that it gets.
type move struct {
	demand
	to string
}

// choose settles the versions that n becomes, after those of its dependents. It
// stays one copy if they can agree on the highest that any of them needs.
func (w *writer) choose(n *node) []string {
	options := w.options[n]
	if settled, done := w.chosen[n]; done || options == nil {
		return settled
	}
	w.chosen[n], w.leaving[n.id()] = options[:min(1, len(options))], true // stands in, should the dependents form a cycle
	demands := w.demands(n)
	highest, hasPeer := "", false
	for _, d := range demands {
		highest, hasPeer = slices.MaxFunc([]string{highest, d.least}, order.Compare), hasPeer || d.isPeer()
	}
	var chosen []string
	for _, d := range demands {
		to, ours := d.least, d.editable() || w.forced[d.edge]
		if d.asks.admits(highest) || ours && hasPeer {
			to = highest
		}
		w.pins[pinKey{d.dependent, d.name}], chosen = to, append(chosen, to)
		if d.dependent != d.from.id() {
			// The outgoing parent asks for it too, so as not to hold the old copy in place.
			w.pins[pinKey{d.from.id(), d.name}] = to
		}
		w.moves = append(w.moves, move{d, to})
		w.record(n, to, w.allow(d, to))
	}
	if len(chosen) == 0 {
		w.record(n, "", ecosystem.Lockfile)
	}
	w.chosen[n] = slices.Compact(slices.SortedFunc(slices.Values(chosen), order.Compare))
	return w.chosen[n]
}

func (w *writer) demands(n *node) (demands []demand) {
	options := w.options[n]
	for _, e := range n.in {
		add := func(dependent string, asks spec) {
			if e.override != nil {
				asks = e.override.spec
			}
			if least := asks.least(options); least != "" || e.editable() || w.forced[e] {
				demands = append(demands, demand{e, dependent, asks, cmp.Or(least, options[0])})
			}
		}
		if w.options[e.from] == nil {
			add(e.from.id(), e.spec)
		}
		for _, version := range w.choose(e.from) {
			if need, needed := w.known[e.from.name].needs(version)[e.name]; needed {
				add(e.from.name+"@"+version, need.spec)
			}
		}
	}
	return demands
}

// allow makes the manifest edits that let a demand be met, and says what kind they are.
func (w *writer) allow(d demand, to string) ecosystem.Strategy {
	root := w.project.nodes[""].manifest
	strategy := ecosystem.Lockfile
	set := func(manifest string, was spec, path ...string) {
		if raised := was.raise(to); raised != was {
			w.edits[manifest], strategy = append(w.edits[manifest], edit{path, quote(string(raised))}), ecosystem.Direct
		}
	}
	if d.from.manifest != "" && (d.override == nil || d.spec.admits(d.to.version)) {
		text, _ := w.read(d.from.manifest)
		for _, section := range sections {
			// A peer range is a promise to others, and is left as wide as it is.
			was := membersOf(text).object(section).get(d.name)
			if asked := spec(was.Str); was.Exists() && asked.fromRegistry() && (section != "peerDependencies" || d.isPeer() && !asked.admits(to)) {
				set(d.from.manifest, asked, section, d.name)
			}
		}
	}
	switch {
	case d.override != nil:
		if set(d.override.file, d.override.spec, d.override.path...); strategy == ecosystem.Direct && !d.override.isReference {
			w.note("%s: the existing override of %s is raised to %s", d.override.file, d.name, to)
			return ecosystem.Override
		}
	case w.forced[d.edge] && !d.asks.admits(to):
		if at := w.project.overridesAt; w.project.manager == isNPM {
			w.addOverride(root, d, to)
		} else {
			key := map[manager]string{isPNPM: d.dependent + ">", isYarnClassic: "**/" + d.from.name + "/", isYarnBerry: d.from.name + "@npm:" + d.dependent[len(d.from.name)+1:] + "/"}[w.project.manager]
			root, w.edits[at.file] = at.file, append(w.edits[at.file], edit{append(slices.Clone(at.path), key+d.name), quote(string(d.asks.with(to)))})
		}
		w.note("%s: an override forces %s %s on %s, which asks for %s, because no compatible release of %s allows a fixed one", root, d.name, to, d.dependent, d.asks, d.from.name)
		return ecosystem.Override
	case d.dependent != d.from.id():
		return ecosystem.Parent
	}
	return strategy
}

// addOverride forces a version beneath one parent, and nowhere else.
func (w *writer) addOverride(root string, d demand, to string) {
	parent, key := d.from.name, d.name
	if d.from.installed() {
		parent = d.from.folder()
	}
	// An override reaches every copy beneath the parent, so name the range if there
	// are others. Before npm 11 that range has to take in the new version as well.
	for _, n := range w.project.nodes {
		if n.isPackage() && n.name == d.to.name && n.version != d.to.version && descends(n, []string{parent}, map[step]bool{}) {
			_, wanted := d.asks.split()
			key = d.name + "@" + wanted + " || " + to
		}
	}
	text, _ := w.read(root)
	if own := membersOf(text).object("overrides").get(parent); own.Exists() && !own.IsObject() {
		w.edits[root] = append(w.edits[root], edit{[]string{"overrides", parent, "."}, own.Raw})
	}
	w.edits[root] = append(w.edits[root], edit{[]string{"overrides", parent, key}, quote(string(d.asks.with(to)))})
	if w.project.format == 1 {
		w.note("%s: overrides need npm 8.3 or later", root)
	}
}

func (w *writer) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(w.notes, note) {
		w.notes = append(w.notes, note)
	}
}

func (w *writer) record(n *node, to string, strategy ecosystem.Strategy) {
	if n.name != w.pkg {
		strategy = ecosystem.Parent
	}
	change := ecosystem.Change{File: w.project.lockfile, Package: n.name, From: n.version, To: to, Strategy: strategy}
	if !slices.Contains(w.changes, change) {
		w.changes = append(w.changes, change)
	}
}
