package npm

import (
	"slices"
	"strings"
)

// override is one rule of the root manifest's "overrides".
type override struct {
	// keys name the ancestors, and last the package. Each may carry "@range".
	keys []string
	spec spec
	// path is where the spec is written in file.
	file string
	path []string
	// isReference says that this is a dependency's own range, or a catalog's.
	isReference bool
}

func parseOverrides(manifest object, root *node) (rules []*override) {
	var walk func(o object, keys []string)
	walk = func(o object, keys []string) {
		for _, m := range o {
			path := append(slices.Clone(keys), m.key)
			if m.IsObject() {
				walk(membersOf(m.Raw), path)
				continue
			}
			rule := &override{file: root.manifest, keys: path, spec: spec(m.Str), path: append([]string{"overrides"}, path...)}
			if m.key == "." {
				rule.keys = keys
			}
			if name, isReference := strings.CutPrefix(m.Str, "$"); isReference {
				rule.refer(root, name)
			}
			if len(rule.keys) > 0 && rule.spec != "" && rule.spec != "*" {
				rules = append(rules, rule)
			}
		}
	}
	walk(manifest.object("overrides"), nil)
	return rules
}

func (rule *override) refer(root *node, name string) {
	rule.spec, rule.file, rule.path, rule.isReference = root.needs[name].spec, root.manifest, []string{root.needs[name].section, name}, true
}

// addRule adds one of pnpm's or Yarn's.
func (p *project) addRule(file string, path, keys []string, wanted string) {
	rule := &override{file: file, path: path, keys: keys, spec: spec(wanted)}
	if name, isReference := strings.CutPrefix(wanted, "$"); isReference {
		rule.refer(p.nodes[""], name)
	}
	if len(keys) > 0 && rule.spec != "" {
		p.overrides = append(p.overrides, rule)
	}
}

// governing returns the most specific rule that has put e's node where it is.
// A rule that the node does not satisfy has not.
func governing(rules []*override, e *edge) (found *override) {
	for _, rule := range rules {
		last := len(rule.keys) - 1
		name, selector := splitKey(rule.keys[last])
		if name != e.name || found != nil && len(rule.keys) <= len(found.keys) {
			continue
		}
		selected := selector == "" || selector.overlaps(e.spec)
		satisfied := !rule.spec.fromRegistry() || rule.spec.admits(e.to.version)
		if selected && satisfied && descends(e.from, rule.keys[:last], map[step]bool{}) {
			found = rule
		}
	}
	return found
}

type step struct {
	node *node
	keys int
}

// descends reports whether n and its dependents match keys, from the last to the first.
func descends(n *node, keys []string, seen map[step]bool) bool {
	if len(keys) == 0 {
		return true
	}
	if seen[step{n, len(keys)}] {
		return false
	}
	seen[step{n, len(keys)}] = true
	name, selector := splitKey(keys[len(keys)-1])
	if (n.name == name || n.ownName == name || n.installed() && n.folder() == name) && selector.admits(n.version) {
		keys = keys[:len(keys)-1]
	}
	return len(keys) == 0 || slices.ContainsFunc(n.in, func(e *edge) bool { return descends(e.from, keys, seen) })
}

// splitKey splits "name@range". The range is empty if there is none.
func splitKey(key string) (name string, selector spec) {
	if at := strings.LastIndex(key, "@"); at > 0 {
		return key[:at], spec(key[at+1:])
	}
	return key, ""
}
