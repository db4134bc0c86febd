// Package npm is the ecosystem driver for npm, with lockfile versions 1 to 3
// and workspaces.
//
// It moves a transitive copy in the lockfile alone if the parent's range allows,
// else by the smallest bump of the parent within its major, else by an override.
// npm sees only manifests and the lockfile, and runs no script.
package npm

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/internal/registry"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// Options say where packages come from. If Registry is empty, it and Scopes are
// taken from the operator's npm configuration on first use, and its cafile is
// added to CA. Credentials are never read.
type Options struct {
	// Registry is the URL of the default registry.
	Registry string
	// Scopes maps a scope, such as "@acme", to the URL of its own registry.
	Scopes map[string]string
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
}

// Driver implements [ecosystem.Driver].
type Driver struct {
	opts  Options
	index registry.Lazy[index]
}

// New returns a driver. A nil *Options means the operator's npm configuration.
func New(opts *Options) *Driver { return &Driver{opts: *cmp.Or(opts, &Options{})} }

// Registries implements [ecosystem.Driver].
func (d *Driver) Registries(ctx context.Context) ([]string, error) {
	x, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	return x.network().Registries, nil
}

var (
	lockNames = []string{"package-lock.json", "npm-shrinkwrap.json"}
	// foreignLocks belong to other package managers, and are not read.
	foreignLocks = []string{"yarn.lock", "pnpm-lock.yaml", "bun.lock", "bun.lockb"}
	configNames  = []string{".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", "pnpm-workspace.yaml", "bunfig.toml"}
)

// Name implements [ecosystem.Driver].
func (*Driver) Name() string { return "npm" }

// Role implements [ecosystem.Driver].
func (*Driver) Role(name string) ecosystem.Role {
	switch base := path.Base(name); {
	case slices.Contains(configNames, base):
		return ecosystem.Config
	case strings.Contains("/"+name, "/node_modules/"):
	case base == "package.json" || slices.Contains(lockNames, base) || slices.Contains(foreignLocks, base):
		return ecosystem.Manifest
	}
	return ecosystem.Unrelated
}

// Installed implements [ecosystem.Driver].
func (d *Driver) Installed(_ context.Context, files tree.Tree, v ecosystem.Vulnerability) (copies []ecosystem.Copy, err error) {
	projects, gaps := d.survey(files, v)
	for _, p := range projects {
		current := p.ids()
		for _, n := range p.sorted() {
			if n.isPackage() && n.name == v.Package {
				copies = append(copies, ecosystem.Copy{File: p.lockfile, Version: n.version})
			}
		}
		for _, location := range slices.Sorted(maps.Keys(p.legacy)) {
			if n := p.legacy[location]; n.isPackage() && n.name == v.Package && order.Valid(n.version) && !current[n.id()] {
				copies = append(copies, ecosystem.Copy{File: p.lockfile, Version: n.version})
			}
		}
	}
	for _, g := range gaps {
		copies = append(copies, ecosystem.Copy{File: g.file})
	}
	return copies, nil
}

// gap is a file that involves the package, at a version that cannot be known.
type gap struct{ file, reason string }

// survey loads the projects that mention the package.
func (d *Driver) survey(files tree.Tree, v ecosystem.Vulnerability) (projects []*project, gaps []gap) {
	mention := regexp.MustCompile(`(^|[\s"':])/?` + regexp.QuoteMeta(v.Package) + `[@/]`)
	names := files.Paths(func(name string) bool {
		return d.Role(name) == ecosystem.Manifest && files[name].IsRegular() && v.Covers(name) && mayMention(files[name].Data, v.Package)
	})
	accounted := map[string]bool{}
	for _, name := range names {
		beside := path.Join(path.Dir(name), "package.json")
		switch base := path.Base(name); {
		case slices.Contains(foreignLocks, base) && (base == "bun.lockb" || mention.Match(files[name].Data)):
			gaps, accounted[beside] = append(gaps, gap{name, fmt.Sprintf("%s belongs to a package manager that has no driver", name)}), true
		case isLockfile(files, name):
			p, err := loadProject(readerOf(files), name)
			if err != nil {
				gaps, accounted[beside] = append(gaps, gap{name, err.Error()}), true
				continue
			}
			for _, manifest := range p.manifests() {
				accounted[manifest] = true
			}
			projects = append(projects, p)
		}
	}
	// A manifest with no lockfile counts if a finding names it, or if it is all there is.
	alone := len(projects)+len(gaps) == 0
	for _, name := range names {
		if path.Base(name) == "package.json" && !accounted[name] && (alone || v.Names(name)) {
			if n, declared := needsOf(membersOf(string(files[name].Data)), true)[v.Package]; declared && !n.isPeer() {
				gaps = append(gaps, gap{name, fmt.Sprintf("%s asks for %s, but no committed lockfile holds it; run npm install and commit the lockfile", name, v.Package)})
			}
		}
	}
	return projects, gaps
}

// mayMention spares parsing most files. An escape could spell the name another way.
func mayMention(data []byte, pkg string) bool {
	return bytes.Contains(data, []byte(pkg)) || bytes.Contains(data, []byte(`\u`)) || bytes.Contains(data, []byte(`\/`))
}

// isLockfile reports whether npm goes by name: a shrinkwrap puts a package-lock.json out of use.
func isLockfile(files tree.Tree, name string) bool {
	shadowed := path.Base(name) == "package-lock.json" && files[path.Join(path.Dir(name), "npm-shrinkwrap.json")].IsRegular()
	return slices.Contains(lockNames, path.Base(name)) && !shadowed
}

func readerOf(files tree.Tree) reader {
	return func(name string) (string, bool) { return string(files[name].Data), files[name].IsRegular() }
}
