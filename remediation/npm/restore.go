package npm

import (
	"cmp"
	"slices"
	"strings"
)

// flagKeys say how a package is reached, so they can change when its dependents do.
var flagKeys = []string{"dev", "optional", "devOptional", "peer", "extraneous"}

// restorer writes npm's result into the original lockfile. Versions of npm
// differ in what they record, and none of that drift is part of a fix: an entry
// whose package did not change keeps its bytes.
type restorer struct {
	layout
	was, now *project
	// touched are the packages beneath a changed one.
	touched map[string]bool
}

func restore(wasText, nowText string, was, now *project) string {
	r := &restorer{layout: layoutOf(wasText), was: was, now: now, touched: map[string]bool{}}
	r.touch(was, now.ids())
	r.touch(now, was.ids())
	old, next := membersOf(wasText), membersOf(nowText)
	var edits []edit
	if old.get("packages").Exists() {
		edits = append(edits, edit{[]string{"packages"}, r.merge(1, old.object("packages"), next.object("packages"), r.entry)})
	}
	if was.format < 3 && old.get("dependencies").Exists() {
		edits = append(edits, edit{[]string{"dependencies"}, r.legacy(1, old.object("dependencies"), next.object("dependencies"))})
	}
	return applyEdits(wasText, edits)
}

// touch marks what p's packages need, for those that the other side lacks.
func (r *restorer) touch(p *project, other map[string]bool) {
	seen := map[*node]bool{}
	var visit func(n *node)
	visit = func(n *node) {
		if n != nil && !seen[n] {
			seen[n], r.touched[n.id()] = true, true
			for _, e := range n.out {
				visit(e.to)
			}
		}
	}
	for _, n := range p.nodes {
		if n.isPackage() && !other[n.id()] {
			visit(n)
		}
	}
}

// entry merges one member of "packages".
func (r *restorer) entry(location, was, now string) string {
	const depth = 2
	n, old := r.now.nodes[location], r.was.nodes[location]
	switch {
	case now == "":
		return ""
	case was == "" || old.id() != n.id():
		return r.fresh(depth, n, now)
	}
	return r.update(depth, was, now, func(key string) bool {
		return !n.installed() && slices.Contains(sections, key) || r.touched[n.id()] && slices.Contains(flagKeys, key)
	}, nil)
}

// legacy merges one level of the nested "dependencies" of lockfile versions 1 and 2.
func (r *restorer) legacy(depth int, was, now object) string {
	return r.merge(depth, was, now, func(name, was, now string) string {
		if now == "" {
			return ""
		}
		old, next := membersOf(was), membersOf(now)
		n := &node{location: "node_modules/" + name, name: name, version: next.get("version").Str, resolved: next.get("resolved").Str}
		if alias, version := spec(n.version).split(); alias != "" {
			n.name, n.version = alias, version
		}
		isLink := strings.HasPrefix(n.version, "file:")
		// npm versions spell a git source differently, and no fix changes one.
		same := old.get("version").Str == next.get("version").Str || was != "" && !order.Valid(n.version)
		if !same {
			was = r.fresh(depth+1, n, now)
		}
		return r.update(depth+1, was, now, func(key string) bool {
			return isLink && key == "requires" || r.touched[n.id()] && slices.Contains(flagKeys, key)
		}, func() string {
			return strings.TrimPrefix(r.legacy(depth+2, old.object("dependencies"), next.object("dependencies")), "{}")
		})
	})
}

// update returns the entry was, with the keys that follow taken from now, and
// with "dependencies" from nested if that is given. If nothing differs, nor does a byte.
func (r *restorer) update(depth int, was, now string, follow func(key string) bool, nested func() string) string {
	differs := false
	merged := r.merge(depth, membersOf(was), membersOf(now), func(key, old, next string) string {
		value := old
		switch {
		case key == "dependencies" && nested != nil:
			value = nested()
		case follow(key) && (old == "" || next == "" || r.reformat(0, old) != r.reformat(0, next)):
			value = r.reformat(depth+1, next)
		}
		differs = differs || value != old
		return value
	})
	if differs {
		return merged
	}
	return was
}

// fresh lays out a new entry, with its download address written as the
// lockfile writes its others: left out, or at the same registry. The operator's
// mirror is not the project's business.
func (r *restorer) fresh(depth int, n *node, entry string) string {
	return r.merge(depth, nil, membersOf(entry), func(key, _, value string) string {
		if _, usual := n.base(); key == "resolved" && n.link == "" && strings.HasPrefix(n.resolved, "http") {
			model := r.model(n.name)
			if base, modelUsual := model.base(); model.resolved == "" {
				return ""
			} else if usual && modelUsual && (scopeOf(model.name) == "" || scopeOf(model.name) == scopeOf(n.name)) {
				return quote(base + tarballPath(n.name, n.version))
			}
		}
		return r.reformat(depth+1, value)
	})
}

// model returns the original entry that is most like a package: of the same
// name, else of the same scope, else of none.
func (r *restorer) model(name string) *node {
	var byName, byScope, unscoped, first *node
	for _, n := range r.was.sorted() {
		if n.bundled || !n.fromRegistry() {
			continue
		}
		switch first = cmp.Or(first, n); {
		case n.name == name:
			byName = cmp.Or(byName, n)
		case scopeOf(n.name) == scopeOf(name):
			byScope = cmp.Or(byScope, n)
		case scopeOf(n.name) == "":
			unscoped = cmp.Or(unscoped, n)
		}
	}
	return cmp.Or(byName, byScope, unscoped, first, &node{})
}
