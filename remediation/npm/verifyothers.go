package npm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"
)

// checkPNPMWorkspace lets only the ranges of overrides and catalogs change.
func checkPNPMWorkspace(wasText, nowText []byte) error {
	was, now := map[string]any{}, map[string]any{}
	if err := errors.Join(yaml.Unmarshal(wasText, &was), yaml.Unmarshal(nowText, &now)); err != nil {
		return err
	}
	for _, key := range []string{"overrides", "catalog", "catalogs"} {
		old, oldErr := json.Marshal(was[key])
		next, nextErr := json.Marshal(now[key])
		if err := cmp.Or(oldErr, nextErr, checkSpecs(membersOf(string(old)), membersOf(string(next)))); err != nil {
			return err
		}
		delete(was, key)
		delete(now, key)
	}
	if len(was)+len(now) > 0 && !reflect.DeepEqual(was, now) {
		return errors.New("it configures the package manager, and more than its ranges was changed")
	}
	return nil
}

// checkSnapshots compares with the registry each package of pnpm's whose dependencies are new or have moved.
func checkSnapshots(ctx context.Context, x *index, was, now *project) error {
	targets := func(n *node) (found []string) {
		for _, e := range n.out {
			found = append(found, e.name+" "+cmp.Or(e.to, &node{}).location)
		}
		return slices.Compact(slices.Sorted(slices.Values(found)))
	}
	// Hooks and extensions add dependencies, which a package may keep from one version to the next.
	had := map[pinKey]bool{}
	for _, n := range was.nodes {
		for _, e := range n.out {
			had[pinKey{n.name, e.name}] = true
		}
	}
	for _, n := range now.sorted() {
		old := was.nodes[n.location]
		if !n.isPackage() || old != nil && slices.Equal(targets(old), targets(n)) {
			continue
		}
		var published releases
		if n.fromRegistry() {
			var err error
			if published, err = x.releases(ctx, n.name); err != nil {
				return err
			}
		}
		if now.learn(n, published); old != nil {
			was.learn(old, published)
		}
		for _, e := range n.out {
			if _, listed := n.needs[e.name]; !listed && !had[pinKey{n.name, e.name}] && (!e.isPeer() || !membersOf(published[n.version]).object("peerDependenciesMeta").get(e.name).Exists()) {
				return fmt.Errorf("%s: its dependency on %s is not the registry's", n.id(), e.name)
			}
		}
		var required []string
		for name, wanted := range n.needs {
			if old == nil && !wanted.isPeer() && !wanted.optional && !slices.Contains(published.bundled(n.version), name) && !now.removes(name) {
				required = append(required, name)
			}
		}
		for _, e := range cmp.Or(old, &node{}).out {
			if !e.isPeer() && e.to != nil {
				required = append(required, e.name)
			}
		}
		for _, name := range required {
			if !slices.ContainsFunc(n.out, func(e *edge) bool { return e.name == name && e.to != nil }) {
				return fmt.Errorf("%s still asks for %s, which was taken out", n.id(), name)
			}
		}
	}
	return nil
}

// removes reports whether an override takes a dependency away, or puts a directory in its place.
func (p *project) removes(name string) bool {
	return slices.ContainsFunc(p.overrides, func(rule *override) bool {
		last, _ := splitKey(rule.keys[len(rule.keys)-1])
		return last == name && (rule.spec == "-" || !rule.spec.fromRegistry())
	})
}
