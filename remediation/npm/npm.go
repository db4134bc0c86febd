// Package npm is the ecosystem driver for the npm registry's packages: with npm
// (lockfile versions 1 to 3), pnpm (8 and later) and Yarn (1 and later), and their workspaces.
//
// It moves a transitive copy in the lockfile alone if the parent's range allows,
// else by the smallest bump of the parent within its major, else by an override.
// No install script is run.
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

	"github.com/cofferdam/cofferdam/internal/wait"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Options say where packages come from. If Registry is empty, it and Scopes are
// taken from the operator's npm configuration on first use, and its cafile and
// credentials are added to CA and Credentials.
type Options struct {
	// Registry is the URL of the default registry.
	Registry string
	// Scopes maps a scope, such as "@acme", to the URL of its own registry.
	Scopes map[string]string
	// Credentials are for those registries, besides any in their URLs.
	Credentials []sandbox.Credential
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
}

// Driver implements [ecosystem.Driver].
type Driver struct {
	opts  Options
	index wait.Lazy[index]
}

// New returns a driver. A nil *Options means the operator's npm configuration.
func New(opts *Options) *Driver { return &Driver{opts: *cmp.Or(opts, &Options{})} }

// Toolchain implements [ecosystem.Driver].
func (d *Driver) Toolchain(ctx context.Context) (ecosystem.Toolchain, error) {
	x, err := d.connect(ctx)
	if err != nil {
		return ecosystem.Toolchain{}, err
	}
	return ecosystem.Toolchain{
		Tools: []string{"node", "npm"}, Network: x.network(),
		// The variable wins over a project's .npmrc, and the file holds the scopes, which no variable can name.
		Env: map[string]string{"npm_config_registry": x.fallback}, Home: map[string]string{".npmrc": x.npmrc()},
	}, nil
}

var (
	lockNames = []string{"package-lock.json", "npm-shrinkwrap.json", pnpmLock, yarnLock}
	// foreignLocks belong to other package managers, and are not read.
	foreignLocks = []string{"bun.lock", "bun.lockb"}
	configNames  = []string{".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", ".pnpmfile.mjs", "bunfig.toml"}
)

// Name implements [ecosystem.Driver].
func (*Driver) Name() string { return "npm" }

// Role implements [ecosystem.Driver].
func (*Driver) Role(name string) ecosystem.Role {
	switch base := path.Base(name); {
	case slices.Contains(configNames, base):
		return ecosystem.Config
	case strings.Contains("/"+name, "/node_modules/"):
	case strings.Contains("/"+name, "/.yarn/") || strings.HasPrefix(base, ".pnp."):
		return ecosystem.Vendored
	case base == "package.json" || base == pnpmWorkspace || slices.Contains(lockNames, base) || slices.Contains(foreignLocks, base):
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

// survey loads the projects that may involve the package.
func (d *Driver) survey(files tree.Tree, v ecosystem.Vulnerability) (projects []*project, gaps []gap) {
	names := files.Paths(func(name string) bool {
		return d.Role(name) == ecosystem.Manifest && files[name].IsRegular() && v.Covers(name)
	})
	involved := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !v.Names(name) && !mayMention(name, files[name].Data, v.Package) })
	mention := regexp.MustCompile(`(^|[\s"':])/?` + regexp.QuoteMeta(v.Package) + `[@/]`)
	locked, anyLockfile := map[string]bool{}, false
	for _, name := range names {
		isForeign := slices.Contains(foreignLocks, path.Base(name))
		if !isForeign && !isLockfile(files, name) {
			continue
		}
		locked[path.Join(path.Dir(name), "package.json")], anyLockfile = true, true
		if isForeign && (mention.Match(files[name].Data) || path.Base(name) == "bun.lockb" && slices.Contains(involved, name)) {
			gaps = append(gaps, gap{name, name + " belongs to a package manager that has no driver"})
		}
		if isForeign || !slices.ContainsFunc(involved, func(other string) bool { return isBelow(other, name) }) {
			continue
		}
		p, err := load(files, name)
		if err != nil {
			if slices.Contains(involved, name) {
				gaps = append(gaps, gap{name, err.Error()})
			}
			continue
		}
		for _, manifest := range p.manifests() {
			locked[manifest] = true
		}
		projects, gaps = append(projects, p), append(gaps, p.doubts(v.Package)...)
	}
	// With no lockfile, any dependency may bring the package in. That counts where
	// a finding points or there is nothing else, and so does a vulnerable pin.
	for _, name := range names {
		if path.Base(name) != "package.json" || locked[name] {
			continue
		}
		needs := needsOf(membersOf(string(files[name].Data)), true)
		pinned := string(needs[v.Package].spec)
		if len(needs) > 0 && (!anyLockfile || v.Names(name)) || strings.Count(pinned, ".") >= 2 && order.Valid(pinned) && v.Affects(pinned) {
			gaps = append(gaps, gap{name, name + " has no committed lockfile; run npm install, or your package manager's, and commit the lockfile"})
		}
	}
	return projects, gaps
}

// doubts says why the lockfile may not tell the truth about pkg.
func (p *project) doubts(pkg string) (gaps []gap) {
	nodes := p.sorted()
	for _, n := range nodes {
		if n.manifest != "" && slices.ContainsFunc(n.out, func(e *edge) bool { return e.name == pkg && !e.isPeer() && !e.met() }) {
			gaps = append(gaps, gap{p.lockfile, fmt.Sprintf("%s does not have the %s that %s asks for; run %s install", p.lockfile, pkg, n.manifest, [...]string{"npm", "pnpm", "yarn", "yarn"}[p.manager])})
		}
	}
	alike := slices.DeleteFunc(nodes, func(n *node) bool { return !n.isPackage() || !strings.EqualFold(n.name, pkg) })
	if len(alike) > 0 && !slices.ContainsFunc(alike, func(n *node) bool { return n.name == pkg }) {
		gaps = append(gaps, gap{p.lockfile, fmt.Sprintf("%s has %s, and the findings say %s; they must spell it as npm does", p.lockfile, alike[0].name, pkg)})
	}
	return gaps
}

// mayMention spares parsing most files. An escape could spell the name another
// way, and what is no lockfile at all, such as a Git LFS pointer, could stand for anything.
func mayMention(name string, data []byte, pkg string) bool {
	has := func(text string) bool { return bytes.Contains(data, []byte(text)) }
	return has(pkg) || has(`\`) || slices.Contains(lockNames, path.Base(name)) && !has("{") && !has("yarn") ||
		bytes.Contains(bytes.ToLower(data), []byte(strings.ToLower(pkg)))
}

// isBelow reports whether name is in the lockfile's directory or beneath it, where its workspaces are.
func isBelow(name, lockfile string) bool {
	return path.Dir(lockfile) == "." || strings.HasPrefix(name, path.Dir(lockfile)+"/")
}

// isLockfile reports whether npm goes by name: a shrinkwrap puts a package-lock.json out of use.
func isLockfile(files tree.Tree, name string) bool {
	shadowed := path.Base(name) == "package-lock.json" && files[path.Join(path.Dir(name), "npm-shrinkwrap.json")].IsRegular()
	return slices.Contains(lockNames, path.Base(name)) && !shadowed
}

func readerOf(files tree.Tree) reader {
	return func(name string) (string, bool) { return string(files[name].Data), files[name].IsRegular() }
}
