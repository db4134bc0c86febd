package npm

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/remediation/tree"
)

// project is one lockfile, with the manifests behind it, as a graph.
type project struct {
	lockfile, dir string
	format        int64
	manager       manager
	// settings is all in the lockfile that configures its manager.
	settings string
	// overrides are the root's, and overridesAt is where pnpm and Yarn take new ones.
	overrides   []*override
	overridesAt override
	// nodes are by location, as a lockfile's "packages" has them; "" is the root.
	nodes map[string]*node
	// legacy is the version 1 section of a version 2 lockfile, which npm 6 reads.
	legacy map[string]*node
	// ignoresPeers says that the lockfile was made as with --legacy-peer-deps.
	ignoresPeers bool
}

// node is an installed package, a link, or a directory of the repository.
type node struct {
	location            string
	name, version       string
	resolved, integrity string
	// link is the location that a link leads to.
	link    string
	bundled bool
	// patched says that the project changes it with a patch of its own.
	patched bool
	// peers are its ranges for those, as pnpm records them.
	peers map[string]string
	// ownName is the name of a workspace of pnpm or Yarn.
	ownName string
	// manifest is the node's package.json, if it is a directory of the repository.
	manifest string
	needs    map[string]need
	in, out  []*edge
}

// need is one entry of a dependencies section.
type need struct {
	spec     spec
	section  string
	optional bool
}

func (n need) isPeer() bool { return n.section == "peerDependencies" }

// edge is a need and the node that meets it, if any does.
type edge struct {
	need
	name     string
	from, to *node
	// override is the root's override that governs this edge, if one does.
	override *override
}

// id tells a package from all others across rewrites of the lockfile.
func (n *node) id() string {
	if !n.installed() {
		return "./" + n.location
	}
	return n.name + "@" + n.version
}

// place names a node for people.
func (n *node) place() string {
	if strings.HasPrefix(n.location, "/") {
		return n.id()
	}
	return n.location
}

func (n *node) installed() bool { return strings.Contains("/"+n.location, "/node_modules/") }

// isPackage reports whether n is a copy of a package, and not the repository's own code.
func (n *node) isPackage() bool { return n.installed() && n.link == "" }

// folder is the name that n is installed under, which an alias makes differ from its own.
func (n *node) folder() string {
	return n.location[strings.LastIndex("/"+n.location, "/node_modules/")+len("node_modules/"):]
}

// fromRegistry reports whether n is a registry's release, and not from git, a URL or a file.
func (n *node) fromRegistry() bool {
	return n.isPackage() && order.Valid(n.version) && packageName.MatchString(n.name) &&
		(n.resolved == "" || strings.HasPrefix(n.resolved, "http")) &&
		!slices.ContainsFunc(n.in, func(e *edge) bool { return !e.wants().fromRegistry() })
}

// wants is the spec that npm goes by.
func (e *edge) wants() spec {
	if e.override != nil {
		return e.override.spec
	}
	return e.spec
}

// met reports whether npm would leave the edge as it is.
func (e *edge) met() bool {
	alias, _ := e.wants().split()
	switch {
	case e.to == nil:
		return e.optional
	case !e.to.installed() || !e.wants().fromRegistry():
		return true
	}
	return e.to.name == cmp.Or(alias, e.name) && e.wants().admits(e.to.version)
}

// reader returns the content of a file of the repository.
type reader func(name string) (text string, ok bool)

// load reads the lockfile of any package manager.
func load(files tree.Tree, lockfile string) (*project, error) {
	read, p := readerOf(files), &project{lockfile: lockfile, dir: path.Dir(lockfile), nodes: map[string]*node{}}
	switch text, _ := read(lockfile); path.Base(lockfile) {
	case pnpmLock:
		return p, loadPNPM(read, p, text)
	case yarnLock:
		return p, loadYarn(read, p, text, files.Paths(func(name string) bool {
			return path.Base(name) == "package.json" && !strings.Contains("/"+name, "/node_modules/") && files[name].IsRegular()
		}))
	}
	return loadProject(read, lockfile)
}

// loadProject reads npm's own.
func loadProject(read reader, lockfile string) (*project, error) {
	text, _ := read(lockfile)
	lock, err := parseDocument(text)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read: %w", lockfile, err)
	}
	p := &project{lockfile: lockfile, dir: path.Dir(lockfile), format: cmp.Or(lock.get("lockfileVersion").Int(), 1), nodes: map[string]*node{}, legacy: map[string]*node{}}
	switch packages := lock.object("packages"); {
	case p.format < 1 || p.format > 3:
		return nil, fmt.Errorf("%s has lockfileVersion %d; versions 1 to 3 can be read", lockfile, p.format)
	case packages != nil:
		for _, entry := range packages {
			p.nodes[entry.key] = parseEntry(entry.key, membersOf(entry.Raw))
		}
		flatten(p.legacy, "", lock.object("dependencies"))
	default:
		flatten(p.nodes, "", lock.object("dependencies"))
		p.ignoresPeers = !strings.Contains(text, `"peer":`)
	}
	p.nodes[""] = cmp.Or(p.nodes[""], &node{})

	var root object
	for _, n := range p.sorted() {
		name := path.Join(p.dir, n.location, "package.json")
		if text, ok := read(name); ok && !n.installed() {
			manifest, err := parseDocument(text)
			if err != nil {
				return nil, fmt.Errorf("%s cannot be read: %w", name, err)
			}
			if n.manifest, n.needs = name, needsOf(manifest, true); n.location == "" {
				root = manifest
			}
		}
	}
	if p.nodes[""].manifest == "" {
		return nil, errors.New(lockfile + " has no package.json beside it")
	}
	p.overrides = parseOverrides(root, p.nodes[""])
	p.connect()
	if npmrc := readNpmrc(read, p.dir); p.ignoresPeers || npmrc["legacy-peer-deps"] == "true" || p.hasUnmetPeers() {
		p.dropPeers()
	}
	return p, nil
}

func parseEntry(location string, entry object) *node {
	n := &node{
		location: location, name: entry.get("name").Str, version: entry.get("version").Str,
		resolved: entry.get("resolved").Str, integrity: entry.get("integrity").Str,
		bundled: entry.get("inBundle").Bool(), needs: needsOf(entry, false),
	}
	if n.name == "" && n.installed() {
		n.name = n.folder()
	}
	if entry.get("link").Bool() {
		n.link = cmp.Or(n.resolved, ".")
	}
	return n
}

// flatten turns the nested entries of lockfile version 1 into nodes.
func flatten(nodes map[string]*node, parent string, entries object) {
	for _, m := range entries {
		entry := membersOf(m.Raw)
		n := &node{
			location: strings.TrimPrefix(parent+"/node_modules/"+m.key, "/"), name: m.key, version: entry.get("version").Str,
			resolved: entry.get("resolved").Str, integrity: entry.get("integrity").Str,
			bundled: entry.get("bundled").Bool(), needs: map[string]need{},
		}
		for _, required := range entry.object("requires") {
			n.needs[required.key] = need{spec: spec(required.Str), section: "dependencies"}
		}
		nodes[n.location] = n
		if alias, version := spec(n.version).split(); alias != "" {
			n.name, n.version = alias, version
		} else if dir, ok := strings.CutPrefix(n.version, "file:"); ok && n.integrity == "" {
			n.link = path.Clean(dir)
			n = &node{location: n.link, needs: n.needs}
			nodes[n.location] = n
		}
		flatten(nodes, n.location, entry.object("dependencies"))
	}
}

// sections are in rising priority: a name in two of them counts in the later.
var sections = []string{"peerDependencies", "dependencies", "optionalDependencies", "devDependencies"}

func needsOf(manifest object, withDev bool) map[string]need {
	needs := map[string]need{}
	for _, section := range sections {
		for _, m := range manifest.object(section) {
			n := need{spec(m.Str), section, section == "optionalDependencies"}
			if n.isPeer() {
				n.optional = manifest.object("peerDependenciesMeta").object(m.key).get("optional").Bool()
			}
			if withDev || section != "devDependencies" {
				needs[m.key] = n
			}
		}
	}
	return needs
}

func (p *project) sorted() []*node {
	return slices.SortedFunc(maps.Values(p.nodes), func(a, b *node) int { return strings.Compare(a.location, b.location) })
}

func (p *project) connect() {
	for _, n := range p.sorted() {
		if n.link != "" {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(n.needs)) {
			link(n, name, n.needs[name], p.resolve(n.location, name))
		}
	}
	p.govern()
}

// resolve finds a name as Node.js would from a location.
func (p *project) resolve(from, name string) *node {
	for dir := cmp.Or(from, "."); ; dir = path.Dir(dir) {
		if n := p.nodes[path.Join(dir, "node_modules")+"/"+name]; n != nil {
			return cmp.Or(p.nodes[cmp.Or(n.link, n.location)], n)
		}
		if dir == "." || dir == "/" || path.Base(dir) == ".." {
			return nil
		}
	}
}

func (p *project) hasUnmetPeers() bool {
	for _, n := range p.nodes {
		outside := !n.installed() && strings.HasPrefix(n.location, "..")
		if !outside && !n.bundled && slices.ContainsFunc(n.out, func(e *edge) bool { return e.isPeer() && !e.optional && !e.met() }) {
			return true
		}
	}
	return false
}

func (p *project) dropPeers() {
	p.ignoresPeers = true
	for _, n := range p.nodes {
		n.in, n.out = slices.DeleteFunc(n.in, (*edge).isPeer), slices.DeleteFunc(n.out, (*edge).isPeer)
	}
}

// manifests lists the package.json files that the project is made of.
func (p *project) manifests() (names []string) {
	for _, n := range p.sorted() {
		if n.manifest != "" {
			names = append(names, n.manifest)
		}
	}
	return names
}

// ids returns the identities of the project's packages.
func (p *project) ids() map[string]bool {
	ids := map[string]bool{}
	for _, n := range p.nodes {
		if n.isPackage() {
			ids[n.id()] = true
		}
	}
	return ids
}
