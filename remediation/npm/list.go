package npm

import (
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// List implements [ecosystem.Driver].
func (d *Driver) List(_ context.Context, files tree.Tree) (packages []ecosystem.Package, faults error) {
	names := files.Paths(func(name string) bool {
		return d.Role(name) == ecosystem.Manifest && files[name].IsRegular() && ecosystem.IsOwn(name)
	})
	locked := map[string]bool{}
	for _, name := range names {
		if !isLockfile(files, name) {
			continue
		}
		locked[path.Join(path.Dir(name), "package.json")] = true
		p, err := load(files, name)
		if faults = errors.Join(faults, err); err != nil {
			continue
		}
		seen := map[string]bool{}
		for _, n := range p.sorted() {
			if locked[n.manifest] = true; n.isPackage() && order.Valid(n.version) && packageName.MatchString(n.name) && !seen[n.id()] {
				seen[n.id()], packages = true, append(packages, ecosystem.Package{Ecosystem: d.Name(), File: name, Name: n.name, Version: n.version})
			}
		}
	}
	for _, name := range names {
		isUnlocked := path.Base(name) == "package.json" && !locked[name] && len(needsOf(membersOf(string(files[name].Data)), true)) > 0
		if isUnlocked || slices.Contains(foreignLocks, path.Base(name)) {
			packages = append(packages, ecosystem.Package{Ecosystem: d.Name(), File: name})
		}
	}
	return packages, faults
}

// Released implements [ecosystem.Dater].
func (d *Driver) Released(ctx context.Context, pkg, version string) (time.Time, error) {
	x, err := d.connect(ctx)
	if err != nil {
		return time.Time{}, err
	}
	body, err := x.document(ctx, x.whole, pkg)
	released, _ := time.Parse(time.RFC3339, membersOf(body).object("time").get(version).Str)
	return released, err
}
