package npm

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// yarnEntry is one block of a yarn.lock, in either generation's syntax.
type yarnEntry struct {
	// descriptors are the name@range pairs that it answers.
	descriptors []string
	body        string
	// fields are by their path, such as "version" and "dependencies\x00leaf".
	fields map[string]string
}

const yarnWord = `("(?:[^"\\]|\\.)*"|[^\s"'{\[&*!|>#][^\s"]*?)`

var (
	yarnLine = regexp.MustCompile(`^((?:  )+)` + yarnWord + `(?::|:? ("(?:[^"\\]|\\.)*"|[^\s"'{\[&!|>#].*))$`)
	// longKey is how Yarn writes a key of over 1,024 characters.
	longKey = regexp.MustCompile(`(?m)^\? (".*")\n:`)
)

func unquote(word string) string {
	if strings.HasPrefix(word, `"`) {
		return gjson.Parse(word).Str
	}
	return word
}

// parseYarn takes only what Yarn writes, so that no cleverer YAML can mean one thing here and another there.
func parseYarn(text string) (entries []*yarnEntry, err error) {
	var entry *yarnEntry
	var parents []string
	seen := map[string]*yarnEntry{}
	for n, line := range strings.Split(longKey.ReplaceAllString(strings.NewReplacer("\r\n", "\n", "\uFEFF", "").Replace(text), "$1:"), "\n") {
		header, isHeader := strings.CutSuffix(line, ":")
		switch match := yarnLine.FindStringSubmatch(line); {
		case strings.TrimSpace(line) == "" || line[0] == '#':
		case isHeader && line[0] != ' ':
			entry, parents = &yarnEntry{fields: map[string]string{}}, nil
			for descriptor := range strings.SplitSeq(header, ", ") {
				descriptor = strings.Trim(descriptor, `"`)
				if other := seen[plainDescriptor(descriptor)]; other != nil && other != entry || strings.ContainsAny(descriptor, `\,"`) {
					return nil, fmt.Errorf("line %d repeats a descriptor, or is not as Yarn writes it", n+1)
				}
				seen[plainDescriptor(descriptor)], entry.descriptors = entry, append(entry.descriptors, descriptor)
			}
			entries = append(entries, entry)
		case match == nil || entry == nil || len(match[1])/2 > len(parents)+1:
			return nil, fmt.Errorf("line %d is not as Yarn writes it", n+1)
		default:
			parents = append(parents[:len(match[1])/2-1], unquote(match[2]))
			key := strings.Join(parents, "\x00")
			if _, twice := entry.fields[key]; twice {
				return nil, fmt.Errorf("line %d repeats a key", n+1)
			}
			entry.fields[key], entry.body = unquote(match[3]), entry.body+line+"\n"
		}
	}
	return entries, nil
}

// splitDescriptor splits at the first "@" after a scope's.
func splitDescriptor(descriptor string) (name, wanted string) {
	at := strings.Index(descriptor[min(1, len(descriptor)):], "@") + 1
	if at == 0 {
		return descriptor, ""
	}
	return descriptor[:at], descriptor[at+1:]
}

// plain drops the "npm:" that Yarn 2 puts before a range. An alias keeps it.
func plain(wanted string) spec {
	if rest, ok := strings.CutPrefix(wanted, "npm:"); ok && !strings.Contains(rest, "@") {
		return spec(rest)
	}
	return spec(wanted)
}

func plainDescriptor(descriptor string) string {
	name, wanted := splitDescriptor(descriptor)
	return name + "@" + string(plain(wanted))
}

func (e *yarnEntry) needs() map[string]need {
	needs := map[string]need{}
	for key, wanted := range e.fields {
		if section, name, _ := strings.Cut(key, "\x00"); name != "" && (section == "dependencies" || section == "optionalDependencies") {
			needs[name] = need{plain(wanted), "dependencies", section != "dependencies" || e.fields["dependenciesMeta\x00"+name+"\x00optional"] == "true"}
		}
	}
	return needs
}

// builtInPatch is one of Yarn's own, which follows the package's ordinary entry.
var builtInPatch = regexp.MustCompile(`^((?:@[\w.~-]+/)?[\w.~-]+)@patch:((?:@[\w.~-]+/)?[\w.~-]+)@npm%3A([\w.-]+)#(?:optional!|~)?builtin<compat/\w+>::version=[\w.-]+&hash=\w+$`)

// node returns nil for an entry that is not a package of its own.
func (e *yarnEntry) node(descriptor string, tool manager) *node {
	name, wanted := splitDescriptor(descriptor)
	alias, _ := plain(wanted).split()
	n := &node{name: cmp.Or(alias, name), version: e.fields["version"], integrity: e.fields["integrity"], needs: e.needs()}
	if tool == isYarnClassic {
		var fragment string
		n.resolved, fragment, _ = strings.Cut(cmp.Or(e.fields["resolved"], "other:"+wanted), "#")
		if sha1, err := hex.DecodeString(fragment); !strings.HasSuffix(n.resolved, ".tgz") {
			n.resolved = "other:" + n.resolved + "#" + fragment
		} else if err == nil && len(sha1) > 0 && n.integrity == "" {
			n.integrity = "sha1-" + base64.StdEncoding.EncodeToString(sha1)
		}
		return n
	}
	resolution := e.fields["resolution"]
	resolvedName, reference := splitDescriptor(resolution)
	if match := builtInPatch.FindStringSubmatch(resolution); strings.HasPrefix(reference, "workspace:") || descriptor == "__metadata" ||
		match != nil && match[1] == match[2] && match[3] == n.version && strings.HasPrefix(wanted, "patch:") {
		return nil
	}
	n.name, wanted = resolvedName, reference
	locator, archive, _ := strings.Cut(wanted, "::__archiveUrl=")
	// Its checksum is of Yarn's own zip, which no registry has. A package for some platforms only has none.
	if n.resolved, _ = url.QueryUnescape(archive); locator != "npm:"+n.version {
		n.resolved, n.patched = "other:"+wanted, strings.HasPrefix(wanted, "patch:")
	}
	n.integrity = cmp.Or(e.fields["checksum"], e.fields["conditions"])
	return n
}

func loadYarn(read reader, p *project, text string, manifests []string) error {
	entries, err := parseYarn(text)
	if err != nil {
		return fmt.Errorf("%s cannot be read: %w", p.lockfile, err)
	}
	if p.manager, p.ignoresPeers = isYarnClassic, true; len(entries) > 0 && entries[0].descriptors[0] == "__metadata" {
		p.manager, p.settings = isYarnBerry, entries[0].body
		p.format, _ = strconv.ParseInt(entries[0].fields["version"], 10, 64)
	}
	byDescriptor, patched := map[string]*node{}, map[string]bool{}
	for _, entry := range entries {
		for _, descriptor := range entry.descriptors {
			if n := entry.node(descriptor, p.manager); n != nil {
				byDescriptor[plainDescriptor(descriptor)], patched[n.id()] = p.stored(n.fingerprint(), n), patched[n.id()] || n.patched
			}
		}
	}
	if err := p.loadWorkspaces(read, manifests); err != nil {
		return err
	}
	own := map[string]bool{}
	for _, n := range p.nodes {
		own[n.ownName], n.patched = true, patched[n.id()]
	}
	for _, n := range p.sorted() {
		for _, name := range slices.Sorted(maps.Keys(n.needs)) {
			wanted := n.needs[name]
			if wanted.isPeer() {
				continue
			}
			to, rule := byDescriptor[name+"@"+string(plain(string(wanted.spec)))], p.resolution(n, name, wanted.spec)
			if rule != nil {
				to = byDescriptor[name+"@"+string(rule.spec)]
			}
			// What is not in the lockfile under its range is a workspace, or is bound to its dependent's place.
			wanted.optional = wanted.optional || own[name] || !wanted.spec.fromRegistry() || rule != nil && !rule.spec.fromRegistry()
			link(n, name, wanted, to).override = rule
		}
	}
	if p.manager == isYarnClassic {
		p.govern()
	}
	return nil
}

// resolution returns the first rule that Yarn 2 applies to a dependency. Its lockfile then has the rule's range in place of the dependent's.
func (p *project) resolution(from *node, name string, wanted spec) *override {
	for _, rule := range p.overrides {
		last, selector := splitDescriptor(rule.keys[len(rule.keys)-1])
		parent, version := splitDescriptor(rule.keys[0])
		isBelow := len(rule.keys) == 1 || parent == cmp.Or(from.name, from.ownName) && (version == "" || version == from.version)
		if p.manager == isYarnBerry && last == name && isBelow && (selector == "" || spec(selector) == wanted) {
			return rule
		}
	}
	return nil
}

var resolutionPart = regexp.MustCompile(`(@[^/@]+/)?[^/]+`)

func (p *project) loadWorkspaces(read reader, manifests []string) error {
	root, err := p.workspace(read, ".")
	if err != nil {
		return err
	}
	text, _ := read(root.manifest)
	manifest := membersOf(text)
	p.overridesAt = override{file: root.manifest, path: []string{"resolutions"}}
	for _, m := range manifest.object("resolutions") {
		keys := slices.DeleteFunc(resolutionPart.FindAllString(strings.ReplaceAll(m.key, "@npm:", "@"), -1), func(part string) bool { return part == "**" })
		p.addRule(root.manifest, []string{"resolutions", m.key}, keys, string(plain(m.Str)))
	}
	// Yarn 2 lets a workspace have workspaces.
	for parents := []*node{root}; len(parents) > 0; parents = parents[1:] {
		text, _ := read(parents[0].manifest)
		isMember := workspacesOf(membersOf(text))
		for _, name := range manifests {
			within := strings.TrimPrefix(path.Dir(name), path.Dir(parents[0].manifest)+"/")
			if dir := strings.TrimPrefix(path.Dir(name), p.dir+"/"); isBelow(name, parents[0].manifest) && name != root.manifest && p.nodes[dir] == nil && isMember(within) {
				member, memberErr := p.workspace(read, dir)
				if err = errors.Join(err, memberErr); memberErr == nil {
					parents = append(parents, member)
				}
			}
		}
	}
	return err
}

// workspacesOf returns the test of whether a directory, from the manifest's own, is one of its workspaces.
func workspacesOf(manifest object) func(dir string) bool {
	listed := manifest.get("workspaces")
	if listed.IsObject() {
		listed = listed.Get("packages")
	}
	glob := strings.NewReplacer(`/\*\*`, `(/.*)?`, `\*\*`, `.*`, `\*`, `[^/]*`, `\{`, `(`, `\}`, `)`, `,`, `|`)
	var patterns [2][]string
	for _, item := range listed.Array() {
		pattern, isExcluded := strings.CutPrefix(item.Str, "!")
		which := map[bool]int{true: 1}[isExcluded]
		patterns[which] = append(patterns[which], glob.Replace(regexp.QuoteMeta(path.Clean(pattern))))
	}
	in, inErr := regexp.Compile(`^(` + strings.Join(patterns[0], "|") + `)$`)
	out, outErr := regexp.Compile(`^(` + strings.Join(patterns[1], "|") + `)$`)
	return func(dir string) bool {
		return inErr == nil && outErr == nil && in.MatchString(dir) && !out.MatchString(dir)
	}
}
