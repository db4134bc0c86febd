package npm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/cofferdam/cofferdam/sandbox"
)

type pnpmImporter struct {
	Dependencies mapping[struct{ Version string }]
	Optional     mapping[struct{ Version string }] `yaml:"optionalDependencies"`
	Dev          mapping[struct{ Version string }] `yaml:"devDependencies"`
}

// pnpmEntry is one of "packages", or of "snapshots", which has its dependencies from version 9 on.
type pnpmEntry struct {
	Name, Version string
	Resolution    map[string]any
	Dependencies  mapping[string]
	Optional      mapping[string] `yaml:"optionalDependencies"`
	Peers         mapping[string] `yaml:"peerDependencies"`
	Patched       bool
}

type pnpmDocument struct {
	Version             string `yaml:"lockfileVersion"`
	Importers           mapping[pnpmImporter]
	Packages, Snapshots mapping[pnpmEntry]
	Root                pnpmImporter `yaml:",inline"`
	Overrides, Catalogs any
	Time                any
	Settings            map[string]any `yaml:",inline"`
}

// readPNPM returns the project's document, and all that configures pnpm. A document before it is about pnpm itself.
func readPNPM(text string) (lock pnpmDocument, settings string, err error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var next pnpmDocument
		if err := decoder.Decode(&next); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return lock, "", err
		} else if lock.Version != "" {
			settings += fmt.Sprint(lock)
		}
		lock = next
	}
	if major, _, _ := strings.Cut(lock.Version, "."); major != "6" && major != "9" {
		return lock, "", fmt.Errorf("it has lockfileVersion %.20q; those of pnpm 8 and later can be read", lock.Version)
	}
	return lock, settings + fmt.Sprint(lock.Settings), nil
}

func loadPNPM(read reader, p *project, text string) error {
	lock, settings, err := readPNPM(text)
	if err != nil {
		return fmt.Errorf("%s cannot be read: %w", p.lockfile, err)
	}
	if p.manager, p.settings, p.format = isPNPM, settings, int64(lock.Version[0]-'0'); p.format == 6 {
		lock.Snapshots = lock.Packages
	}
	if lock.Importers == nil {
		lock.Importers = mapping[pnpmImporter]{".": lock.Root}
	}
	// One package has a snapshot for each set of peers, in brackets. All are one node here.
	byKey, keys := map[string]*node{}, slices.Sorted(maps.Keys(lock.Snapshots))
	for _, key := range keys {
		id, _, _ := strings.Cut(key, "(")
		entry := lock.Packages[id]
		if p.format == 6 {
			entry = lock.Packages[key]
		}
		byKey[key] = p.stored(fmt.Sprint(id, entry.Resolution), pnpmNode(strings.TrimPrefix(id, "/"), entry))
		byKey[key].patched = byKey[key].patched || entry.Patched || strings.HasPrefix(key[len(id):], "(patch_hash=")
	}
	find := func(name, ref string) *node {
		return cmp.Or(byKey[name+"@"+ref], byKey["/"+name+"@"+ref], byKey[ref])
	}
	for _, key := range keys {
		n, entry := byKey[key], lock.Snapshots[key]
		for i, section := range []mapping[string]{entry.Dependencies, entry.Optional} {
			for _, name := range slices.Sorted(maps.Keys(section)) {
				to, wanted := find(name, section[name]), need{"*", "dependencies", i == 1}
				if peer, isPeer := n.peers[name]; isPeer {
					wanted = need{spec(peer), "peerDependencies", true}
				} else if to != nil {
					wanted.spec = spec(strings.TrimPrefix("npm:"+to.id(), "npm:"+name+"@")) // until the registry is asked for its range
				}
				if !slices.ContainsFunc(n.out, func(e *edge) bool { return e.name == name && e.to == to }) {
					link(n, name, wanted, to).optional = wanted.optional || strings.HasPrefix(section[name], "link:")
				}
			}
		}
	}
	return p.loadImporters(read, lock.Importers, find)
}

func pnpmNode(id string, entry pnpmEntry) *node {
	name, version := id, spec("")
	if at := strings.Index(id[min(1, len(id)):], "@"); at >= 0 {
		name, version = id[:at+1], spec(id[at+2:])
	}
	n := &node{name: cmp.Or(entry.Name, name), version: cmp.Or(entry.Version, string(version)), peers: entry.Peers}
	rest := maps.Clone(entry.Resolution)
	n.integrity, _ = rest["integrity"].(string)
	n.resolved, _ = rest["tarball"].(string)
	if maps.DeleteFunc(rest, func(key string, _ any) bool { return key == "integrity" || key == "tarball" }); len(rest) > 0 || n.version != string(version) {
		n.resolved = fmt.Sprint("other:", id, entry.Resolution)
	}
	return n
}

func (p *project) loadImporters(read reader, importers mapping[pnpmImporter], find func(name, ref string) *node) error {
	var workspace struct {
		Overrides, Catalog mapping[string]
		Catalogs           mapping[mapping[string]]
	}
	file := path.Join(p.dir, pnpmWorkspace)
	text, _ := read(file)
	root, err := p.workspace(read, ".")
	if err != nil {
		return err
	} else if err := yaml.Unmarshal([]byte(text), &workspace); err != nil {
		return fmt.Errorf("%s cannot be read: %w", file, err)
	}
	for _, dir := range slices.Sorted(maps.Keys(importers)) {
		n := root
		if _, exists := read(path.Join(p.dir, dir, "package.json")); !exists {
			n = p.stored(dir, &node{name: dir, resolved: "other:"}) // it is gone, and the lockfile is behind
			n.needs = map[string]need{}
		} else if dir != "." {
			if n, err = p.workspace(read, dir); err != nil {
				return err
			}
		}
		for _, name := range slices.Sorted(maps.Keys(n.needs)) {
			i := importers[dir]
			ref, wanted := cmp.Or(i.Dependencies[name], i.Optional[name], i.Dev[name]).Version, n.needs[name]
			wanted.optional = wanted.optional || wanted.isPeer() || strings.HasPrefix(ref, "link:")
			e := link(n, name, wanted, find(name, ref))
			if catalog, ok := strings.CutPrefix(string(wanted.spec), "catalog:"); ok {
				catalog = cmp.Or(catalog, "default")
				e.override = &override{file: file, spec: spec(workspace.Catalogs[catalog][name]), path: []string{"catalogs", catalog, name}, isReference: true}
				if listed, ok := workspace.Catalog[name]; ok && catalog == "default" {
					e.override.spec, e.override.path = spec(listed), []string{"catalog", name}
				}
			}
		}
	}

	text, _ = read(root.manifest)
	manifest := membersOf(text)
	p.overridesAt = override{file: root.manifest, path: []string{"pnpm", "overrides"}}
	if major := p.pnpmMajor(read); workspace.Overrides != nil || order.Compare(major, "11") >= 0 {
		p.overridesAt = override{file: file, path: []string{"overrides"}}
	} else if manifest.get("resolutions").Exists() && !manifest.object("pnpm").get("overrides").Exists() {
		p.overridesAt.path = []string{"resolutions"}
	}
	for _, key := range slices.Sorted(maps.Keys(workspace.Overrides)) {
		p.addRule(file, []string{"overrides", key}, pnpmKeys(key), workspace.Overrides[key])
	}
	for _, m := range manifest.object("pnpm").object("overrides") {
		p.addRule(root.manifest, []string{"pnpm", "overrides", m.key}, pnpmKeys(m.key), m.Str)
	}
	for _, m := range manifest.object("resolutions") {
		p.addRule(root.manifest, []string{"resolutions", m.key}, pnpmKeys(m.key), m.Str)
	}
	p.govern()
	return nil
}

var pnpmParent = regexp.MustCompile(`^(.*?[^ |@])>(.*)$`)

func pnpmKeys(key string) []string {
	if match := pnpmParent.FindStringSubmatch(key); match != nil {
		return match[1:]
	}
	return []string{key}
}

// pnpmMajor is the version that the project declares, or else the major that its lockfile calls for.
func (p *project) pnpmMajor(read reader) string {
	text, _ := read(p.nodes[""].manifest)
	version := map[int64]string{6: "8", 9: "10"}[p.format]
	if wanted := spec(membersOf(text).object("engines").get("pnpm").Str); p.format == 9 {
		version, _, _ = strings.Cut(cmp.Or(wanted.least([]string{"10.999.0", "9.999.0", "11.999.0", "12.999.0"}), version), ".")
	}
	return cmp.Or(p.declared(read, "pnpm"), version)
}

// learn gives the edges of a package in pnpm's lockfile the ranges that it leaves out.
func (p *project) learn(n *node, published releases) {
	if p.manager != isPNPM || n.manifest != "" || published[n.version] == "" {
		return
	}
	n.needs = published.needs(n.version)
	for _, e := range n.out {
		if wanted, ok := n.needs[e.name]; ok && !e.isPeer() && e.to != nil {
			e.spec = wanted.spec
			e.override = governing(p.overrides, e)
		}
	}
}

// withPNPM pins each move for one run, and then has pnpm take the ranges back. It keeps a locked version that fits.
func (u *upgrade) withPNPM(ctx context.Context, r *recipe) (lock string, err error) {
	p, pins := r.original, heldTags(r)
	for _, m := range r.moves {
		at := override{file: p.overridesAt.file, path: append(slices.Clone(p.overridesAt.path), m.dependent+">"+m.name)}
		if m.override != nil {
			at = *m.override
		} else if m.from.manifest != "" {
			at = override{file: m.from.manifest, path: []string{m.section, m.name}}
		}
		pins[at.file] = append(pins[at.file], edit{at.path, quote(string(m.asks.with(m.to)))})
	}
	pnpm, err := u.furnish(ctx, "pnpm@"+p.pnpmMajor(u.read), "pnpm")
	if err != nil {
		return "", err
	}
	install := sandbox.Command{Dir: p.dir, Network: u.index.network(), Args: append(pnpm,
		"install", "--lockfile-only", "--no-frozen-lockfile", "--ignore-scripts", "--registry="+u.index.fallback+"/", "--config.engine-strict=false", "--config.update-notifier=false",
		"--config.fetch-retry-mintimeout=500", "--config.fetch-retry-maxtimeout=5000",
	)}
	for _, temporary := range []map[string][]edit{pins, heldTags(r)} {
		var data []byte
		if err = u.prepare(ctx, p, temporary); err == nil {
			err = u.w.Run(ctx, install)
		}
		if err == nil {
			data, err = u.w.Read(ctx, p.lockfile)
		}
		if u.changed[p.lockfile] = string(data); err != nil {
			return "", err
		}
	}
	return heldTag.ReplaceAllString(u.changed[p.lockfile], "$1"), nil
}

var heldTag = regexp.MustCompile(`\d[\w.-]*\+held-tag\.([\w.-]+)`)

// heldTags asks for the locked version in place of each tag such as "latest", which pnpm would look up again.
func heldTags(r *recipe) map[string][]edit {
	edits := map[string][]edit{}
	for _, n := range r.original.sorted() {
		for _, e := range n.out {
			_, tag := e.spec.split()
			moves := slices.ContainsFunc(r.moves, func(m move) bool { return m.from == n && m.name == e.name })
			if n.manifest != "" && e.override == nil && e.to != nil && e.to.fromRegistry() && e.spec.isTag() && !moves {
				edits[n.manifest] = append(edits[n.manifest], edit{[]string{e.section, e.name}, quote(string(e.spec.with(e.to.version + "+held-tag." + tag)))})
			}
		}
	}
	return edits
}
