package npm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
)

// settingKeys are the keys of a package.json that configure a package manager.
var settingKeys = []string{"packageManager", "devEngines", "workspaces", "publishConfig", "pnpm", "volta", "dependenciesMeta", "installConfig", "bundleDependencies", "bundledDependencies"}

var installScripts = []string{"preinstall", "install", "postinstall", "prepublish", "preprepare", "prepare", "postprepare", "dependencies"}

// Verify implements [ecosystem.Driver].
func (d *Driver) Verify(ctx context.Context, claim ecosystem.Claim) (evidence ecosystem.Evidence, err error) {
	before, after, pkg := claim.Before, claim.After, claim.Package
	x, err := d.connect(ctx)
	if err != nil {
		return evidence, err
	}
	changed := before.Changed(after)
	if at := slices.IndexFunc(changed, func(name string) bool { return d.Role(name) == ecosystem.Vendored }); at >= 0 {
		return evidence, fmt.Errorf("%s is Yarn's own, and cannot be checked against the registry", changed[at])
	}
	changed = slices.DeleteFunc(changed, func(name string) bool { return d.Role(name) != ecosystem.Manifest })
	for _, name := range changed {
		onlyVersions := true
		switch {
		case path.Base(name) == "package.json":
			onlyVersions, err = checkManifest(string(before[name].Data), string(after[name].Data))
		case path.Base(name) == pnpmWorkspace:
			err = checkPNPMWorkspace(before[name].Data, after[name].Data)
		case before[name].IsRegular() && slices.Contains(foreignLocks, path.Base(name)):
			onlyVersions, evidence.Unread = false, append(evidence.Unread, name)
		case !before[name].IsRegular() || !isLockfile(after, name):
			err = errors.New("it is a new lockfile, or one that npm does not read")
		}
		if err != nil {
			return evidence, fmt.Errorf("%s: %w", name, err)
		} else if onlyVersions {
			evidence.Vouched = append(evidence.Vouched, name)
		}
	}
	for _, lockfile := range after.Paths(func(name string) bool { return d.Role(name) == ecosystem.Manifest && isLockfile(after, name) }) {
		if !slices.ContainsFunc(changed, func(name string) bool { return isBelow(name, lockfile) }) {
			continue
		}
		was, wasErr := load(before, lockfile)
		if wasErr != nil && !slices.Contains(changed, lockfile) {
			continue
		}
		now, err := load(after, lockfile)
		if err = cmp.Or(wasErr, err); err != nil {
			return evidence, err
		}
		if err = checkEntries(ctx, x, was, now, pkg); err == nil && now.manager == isPNPM {
			err = checkSnapshots(ctx, x, was, now)
		}
		if err = cmp.Or(err, checkEdges(was, now, pkg)); err != nil {
			return evidence, fmt.Errorf("%s: %w", lockfile, err)
		}
		evidence.Notes = append(evidence.Notes, versions.AlsoMoved(lockfile, otherMoves(was, now, pkg))...)
	}
	return evidence, nil
}

// checkManifest refuses new settings and sources, and reports whether only ranges changed.
func checkManifest(wasText, nowText string) (onlyVersions bool, err error) {
	was := membersOf(wasText)
	now, err := parseDocument(nowText)
	if err != nil {
		return false, err
	}
	needs := needsOf(now, true)
	for name := range needsOf(was, true) {
		if _, kept := needs[name]; !kept {
			return false, fmt.Errorf("%s was taken out, which does not show that the code no longer needs it", name)
		}
	}
	onlyVersions = true
	for _, m := range slices.Concat(was, now) {
		old, next := was.get(m.key).Raw, now.get(m.key).Raw
		switch {
		case old == next || (layout{}).reformat(0, old) == (layout{}).reformat(0, next):
		case m.key == "pnpm" && withoutOverrides(old) == withoutOverrides(next):
			if err := checkSpecs(membersOf(old).object("overrides"), membersOf(next).object("overrides")); err != nil {
				return false, err
			}
		case slices.Contains(settingKeys, m.key):
			return false, fmt.Errorf("%q configures the package manager, and was changed", m.key)
		case slices.Contains(sections, m.key) || m.key == "overrides" || m.key == "resolutions":
			if err := checkSpecs(membersOf(old), membersOf(next)); err != nil {
				return false, err
			}
		case m.key == "scripts" && slices.ContainsFunc(installScripts, func(key string) bool { return membersOf(old).get(key).Str != membersOf(next).get(key).Str }):
			return false, errors.New("a script that runs on every install was changed")
		default:
			onlyVersions = false
		}
	}
	return onlyVersions, nil
}

func withoutOverrides(text string) (rest string) {
	for _, m := range membersOf(text) {
		if m.key != "overrides" {
			rest += quote(m.key) + (layout{}).reformat(0, m.Raw)
		}
	}
	return rest
}

func checkSpecs(was, now object) error {
	for _, m := range now {
		old, next := spec(was.get(m.key).Str), spec(m.Str)
		oldAlias, _ := old.split()
		newAlias, _ := next.split()
		if m.IsObject() {
			if err := checkSpecs(was.object(m.key), membersOf(m.Raw)); err != nil {
				return err
			}
		} else if next != old && (!next.fromRegistry() || next == "-" || newAlias != oldAlias) {
			return fmt.Errorf("%s has a new download source", m.key)
		}
	}
	return nil
}

// fingerprint is all that decides what an entry installs.
func (n *node) fingerprint() string {
	if n.link != "" {
		return n.location + " -> " + n.link
	}
	place := ""
	if n.bundled {
		place = n.location
	}
	return fmt.Sprintf("%q", []any{n.name, n.version, n.resolved, n.integrity, place, fmt.Sprint(n.needs)})
}

// checkEntries compares every new or changed entry with the registry.
func checkEntries(ctx context.Context, x *index, was, now *project, pkg string) error {
	if was.settings != now.settings {
		return errors.New("the settings that it records have changed; declare the package manager's version in package.json")
	} else if was.manager != now.manager || was.format != now.format || (len(was.legacy) == 0) != (len(now.legacy) == 0) && len(now.ids()) > 0 && len(was.ids()) > 0 {
		return errors.New("the lockfile's format changed")
	}
	known, bases, confirmed := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, n := range slices.Concat(was.sorted(), slices.Collect(maps.Values(was.legacy))) {
		known[n.fingerprint()] = true
		if base, ok := n.base(); ok {
			bases[base] = true
		}
	}
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(16)
	for _, n := range now.sorted() {
		if confirmed[n.id()+n.resolved+n.integrity] = true; n.installed() && !known[n.fingerprint()] {
			checks.Go(func() error {
				if err := checkEntry(ctx, x, was, now, n, bases, pkg); err != nil {
					return fmt.Errorf("%s: %w", n.place(), err)
				}
				return nil
			})
		}
	}
	if err := checks.Wait(); err != nil {
		return err
	}
	for _, n := range now.legacy {
		old := was.legacy[n.location]
		untouched := old != nil && old.version == n.version && old.resolved == n.resolved && old.integrity == n.integrity
		isOurs := n.link != "" && now.nodes[n.link] != nil
		if n.installed() && !untouched && !isOurs && !known[n.fingerprint()] && !confirmed[n.id()+n.resolved+n.integrity] {
			return fmt.Errorf("%s: the entry for npm 6 differs from the one in \"packages\"", n.location)
		}
	}
	return nil
}

func checkEntry(ctx context.Context, x *index, was, now *project, n *node, bases map[string]bool, pkg string) error {
	if n.link != "" {
		// Only a workspace that the lockfile had missed may appear as a link.
		if target := now.nodes[n.link]; n.name == pkg || target == nil || target.manifest == "" || was.nodes[n.location] != nil {
			return errors.New("it has become a link")
		}
		return nil
	}
	if n.bundled {
		return checkBundled(ctx, x, was, now, n, pkg)
	}
	published, err := x.releases(ctx, n.name)
	if err != nil {
		return err
	}
	base, usual := n.base()
	familiar := usual && (bases[base] || base == x.registryOf(n.name))
	confirmed, unconfirmed, _ := published.checksums(n.version, n.integrity)
	switch {
	case published[n.version] == "":
		return fmt.Errorf("the registry has no %s", n.id())
	case n.integrity == "" || now.manager != isYarnBerry && (confirmed == 0 || unconfirmed > 0):
		return fmt.Errorf("the checksum is not the registry's for %s", n.id())
	case n.resolved != "" && n.resolved != membersOf(published[n.version]).object("dist").get("tarball").Str && !familiar:
		return errors.New("it has a new download source")
	}
	needs := published.needs(n.version)
	switch now.manager {
	case isPNPM:
		return nil // see checkSnapshots
	case isYarnClassic, isYarnBerry:
		maps.DeleteFunc(needs, func(_ string, wanted need) bool { return wanted.isPeer() })
		// Yarn 2 adds it for a package that builds with it.
		if n.needs["node-gyp"].spec == "latest" {
			needs["node-gyp"] = n.needs["node-gyp"]
		}
	}
	for name, need := range needs {
		recorded, listed := n.needs[name]
		// Version 1 leaves out peers and absent optional packages, and writes overrides in place of ranges.
		excused := now.format == 1 && (!listed && (need.isPeer() || need.optional) || slices.ContainsFunc(n.out, func(e *edge) bool { return e.name == name && e.override != nil }))
		if !excused && (!listed || recorded.spec != need.spec || recorded.optional && !need.optional) {
			return fmt.Errorf("its dependency on %s is not the registry's", name)
		}
	}
	for name := range n.needs {
		if _, needed := needs[name]; !needed {
			return fmt.Errorf("its dependency on %s is not the registry's", name)
		}
	}
	return nil
}

// checkBundled accepts an entry that describes the inside of a new tarball. It
// has no checksum of its own, so it is no proof about the vulnerable package.
func checkBundled(ctx context.Context, x *index, was, now *project, n *node, pkg string) error {
	owner := n
	for owner != nil && owner.bundled {
		owner = now.nodes[strings.TrimSuffix(strings.TrimSuffix(owner.location, "node_modules/"+owner.folder()), "/")]
	}
	if n.name != pkg && n.resolved == "" && owner != nil && owner.isPackage() && !was.ids()[owner.id()] {
		published, err := x.releases(ctx, owner.name)
		release := membersOf(published[owner.version])
		if err != nil || release.get("bundleDependencies").Exists() || release.get("bundledDependencies").Exists() {
			return err
		}
	}
	return errors.New("it is marked as bundled, and cannot be checked against the registry")
}

// checkEdges refuses a lockfile that npm would not keep: a deleted or mismatched
// entry comes back at the next install.
func checkEdges(was, now *project, pkg string) error {
	before := map[pinKey]*edge{}
	for _, n := range was.sorted() {
		if n.manifest != "" && now.nodes[n.location] == nil {
			return fmt.Errorf("the workspace %s was taken out", n.location)
		}
		for _, e := range n.out {
			// pnpm has an edge for each set of peers. The lowest stands for them.
			if other := before[pinKey{n.location, e.name}]; other == nil || other.to != nil && e.to != nil && order.Compare(e.to.version, other.to.version) < 0 {
				before[pinKey{n.location, e.name}] = e
			}
		}
	}
	if now.ignoresPeers && !was.ignoresPeers {
		return errors.New("a peer dependency is no longer met")
	}
	for _, n := range now.sorted() {
		for _, e := range n.out {
			old := before[pinKey{n.location, e.name}]
			if old != nil && old.from.id() != n.id() {
				old = nil
			}
			switch {
			case was.ignoresPeers && e.isPeer():
			case !e.met() && (old == nil || old.met()) && !n.bundled:
				return fmt.Errorf("%s asks for %s %s, which the lockfile does not give it", n.id(), e.name, e.wants())
			case old == nil || old.to == nil:
			case e.to == nil && !e.isPeer() || e.to != nil && e.to.name != old.to.name:
				return fmt.Errorf("%s still asks for %s, which was taken out", n.id(), e.name)
			case e.to != nil && e.to.name == pkg && order.Compare(e.to.version, old.to.version) < 0:
				return fmt.Errorf("%s is downgraded from %s to %s", pkg, old.to.version, e.to.version)
			}
		}
	}
	return nil
}

// otherMoves lists the packages besides pkg whose versions differ.
func otherMoves(was, now *project, pkg string) (moves []string) {
	only := func(p, other *project) map[string][]string {
		found, shared := map[string][]string{}, other.ids()
		for _, n := range p.sorted() {
			if n.isPackage() && n.name != pkg && !shared[n.id()] && !slices.Contains(found[n.name], n.version) {
				found[n.name] = append(found[n.name], n.version)
			}
		}
		return found
	}
	gone, come := only(was, now), only(now, was)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Keys(gone)), slices.Collect(maps.Keys(come)))))) {
		moves = append(moves, versions.Moved(name, strings.Join(gone[name], " and "), strings.Join(come[name], " and ")))
	}
	return moves
}
