package python

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/cofferdam/cofferdam/remediation/internal/locked"
)

// table is TOML by key. A struct would also take keys in another case, which the tools do not.
type table = map[string]any

func within(t table, keys ...string) table {
	for _, key := range keys {
		t, _ = t[key].(table)
	}
	return t
}

func textOf(t table, key string) string {
	text, _ := t[key].(string)
	return text
}

func tables(value any) (found []table) {
	switch v := value.(type) {
	case table:
		return []table{v}
	case []table:
		return v
	case []any:
		for _, item := range v {
			found = append(found, tables(item)...)
		}
	}
	return found
}

// parseLock reads uv's or Poetry's. A checksum is a file's name or address, and its hash.
// own has the names and places of the packages that are in directories of the project.
func parseLock(text string) (found []entry, own []string, err error) {
	var lock table
	if err := toml.Unmarshal([]byte(text), &lock); err != nil {
		return nil, nil, err
	} else if lock["version"] == nil && lock["metadata"] == nil {
		return nil, nil, errors.New("it has no version")
	}
	for _, p := range tables(lock["package"]) {
		e, source := locked.Entry{Name: normal(textOf(p, "name")), Version: textOf(p, "version")}, within(p, "source")
		switch {
		case source["virtual"] != nil || source["editable"] != nil || source["directory"] != nil || source["type"] == "directory":
			own = append(own, fmt.Sprint(e.Name, source))
			continue
		case source == nil || source["registry"] != nil && len(source) == 1 || source["type"] == "legacy":
			e.Source = cmp.Or(textOf(source, "registry"), textOf(source, "url"))
		default:
			e.Source = locked.Elsewhere + fmt.Sprint(source)
		}
		for _, file := range tables([]any{p["sdist"], p["wheels"], p["files"], within(lock, "metadata", "files")[textOf(p, "name")]}) {
			e.Checksums = append(e.Checksums, cmp.Or(textOf(file, "url"), textOf(file, "path"), textOf(file, "file"))+" "+textOf(file, "hash"))
		}
		found = append(found, entry{Entry: e})
	}
	return found, own, nil
}

// project is a pyproject.toml.
type project struct {
	name         string
	requirements []requirement
	// uv is the version of that which it asks for.
	uv string
	// settings is all that configures an install, and rest is all else but the requirements.
	settings, rest string
}

var quotedText = regexp.MustCompile(`#.*|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'`)

func parseProject(text string) (p project, err error) {
	var file table
	if err := toml.Unmarshal([]byte(text), &file); err != nil {
		return p, err
	}
	own, uv, poetry := within(file, "project"), within(file, "tool", "uv"), within(file, "tool", "poetry")
	p.name, p.uv = cmp.Or(textOf(own, "name"), textOf(poetry, "name")), textOf(uv, "required-version")
	listed := map[string]bool{}
	take := func(t table, keys ...string) {
		for _, key := range keys {
			items, _ := t[key].([]any)
			for _, item := range items {
				if line, ok := item.(string); ok {
					listed[line] = true
				}
			}
			delete(t, key)
		}
	}
	take(own, "dependencies")
	take(uv, "dev-dependencies", "constraint-dependencies", "override-dependencies")
	for _, groups := range []table{within(own, "optional-dependencies"), within(file, "dependency-groups")} {
		take(groups, slices.Collect(maps.Keys(groups))...)
	}
	// Found again in the text, for their places.
	unplaced := maps.Clone(listed)
	for _, span := range quotedText.FindAllStringIndex(text, -1) {
		if line := text[span[0]+1 : max(span[1]-1, span[0]+1)]; text[span[0]] != '#' && listed[strings.ReplaceAll(line, `\"`, `"`)] {
			if r, ok := parseRequirement(line, span[0]+1); ok {
				p.requirements = append(p.requirements, r)
				delete(unplaced, strings.ReplaceAll(line, `\"`, `"`))
			}
		}
	}
	for _, line := range slices.Sorted(maps.Keys(unplaced)) {
		r, _ := parseRequirement(line, 0)
		p.requirements = append(p.requirements, requirement{name: r.name, url: line})
	}
	ofPoetry := slices.AppendSeq(slices.Collect(maps.Keys(within(poetry, "dependencies"))), maps.Keys(within(poetry, "dev-dependencies")))
	for group := range within(poetry, "group") {
		ofPoetry = slices.AppendSeq(ofPoetry, maps.Keys(within(poetry, "group", group, "dependencies")))
	}
	for _, name := range slices.Sorted(slices.Values(ofPoetry)) {
		if name != "python" {
			p.requirements = append(p.requirements, requirement{name: normal(name)})
		}
	}
	p.settings, p.rest = fmt.Sprint(uv, file["build-system"], poetry["source"], within(file, "tool", "pdm")), fmt.Sprint(file)
	return p, nil
}
