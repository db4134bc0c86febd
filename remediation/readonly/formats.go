package readonly

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"time"

	"github.com/BurntSushi/toml"
	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/remediation/internal/locked"
)

// Cargo returns the driver for Cargo.lock.
func Cargo(opts *Options) *Driver {
	return newDriver(format{name: "rust", lockfile: "Cargo.lock", manifests: []string{"Cargo.toml"}, parse: parseCargo, page: cratePage, releases: crates}, opts)
}

func parseCargo(data []byte) (entries []locked.Entry, err error) {
	// Maps, because fields would also take keys in another case, which Cargo does not.
	var lock map[string]any
	if err := toml.Unmarshal(data, &lock); err != nil {
		return nil, err
	}
	packages, _ := lock["package"].([]map[string]any)
	old, _ := lock["metadata"].(map[string]any)
	for _, p := range packages {
		text := func(value any) string { s, _ := value.(string); return s }
		e := locked.Entry{Name: text(p["name"]), Version: text(p["version"]), Source: text(p["source"])}
		if e.Source == "" {
			continue // the project's own
		} else if !strings.HasPrefix(e.Source, "registry+") && !strings.HasPrefix(e.Source, "sparse+") || p["replace"] != nil {
			e.Source = locked.Elsewhere + e.Source + text(p["replace"])
		}
		e.Checksums = strings.Fields(cmp.Or(text(p["checksum"]), text(old[fmt.Sprintf("checksum %s %s (%s)", e.Name, e.Version, e.Source)])))
		entries = append(entries, e)
	}
	if len(packages) == 0 {
		err = errors.New("it lists no package")
	}
	return entries, err
}

func cratePage(name string) string {
	switch name = strings.ToLower(name); len(name) {
	case 1, 2:
		return fmt.Sprint(len(name), "/", name)
	case 3:
		return "3/" + name[:1] + "/" + name
	}
	return name[:2] + "/" + name[2:4] + "/" + name
}

func crates(_ string, page []byte) (found []release) {
	for line := range strings.Lines(string(page)) {
		if crate := gjson.Parse(line); !crate.Get("yanked").Bool() {
			found = append(found, release{crate.Get("vers").Str, []string{crate.Get("cksum").Str}, crate.Get("pubtime").Time()})
		}
	}
	return found
}

// Bundler returns the driver for Gemfile.lock.
func Bundler(opts *Options) *Driver {
	page := func(name string) string { return "info/" + name }
	return newDriver(format{name: "rubygems", lockfile: "Gemfile.lock", manifests: []string{"Gemfile", "*.gemspec"}, parse: parseGems, page: page, releases: gems}, opts)
}

var (
	gemLine  = regexp.MustCompile(`^( {2}| {4})(\S+) \(([^-)]+)(-[^)]*)?\)(?: (\S+))?$`)
	gemsPage = regexp.MustCompile(`(?m)^([^\s-]+)\S* .*\|(.*)$`)
)

func parseGems(data []byte) (entries []locked.Entry, err error) {
	section, source, places, isWhole := "", "", map[string]int{}, false
	for line := range strings.Lines(string(data)) {
		line = strings.TrimRight(line, "\r\n")
		switch match := gemLine.FindStringSubmatch(line); {
		case line == "":
		case strings.HasPrefix(line, "<<<<<<<"):
			return nil, errors.New("it has the marks of a conflict")
		case line[0] != ' ':
			section, source, isWhole = line, map[bool]string{true: locked.Elsewhere}[line != "GEM"], isWhole || line == "DEPENDENCIES"
		case strings.HasPrefix(line, "  remote: "), strings.HasPrefix(line, "  revision: "):
			source += line
		case match == nil || section == "PATH" && source == locked.Elsewhere+"  remote: .":
		case len(match[1]) == 4:
			places[match[2]+" "+match[3]+match[4]], entries = len(entries), append(entries, locked.Entry{Name: match[2], Version: match[3], Source: source})
		case section == "CHECKSUMS" && match[5] != "":
			if at, ok := places[match[2]+" "+match[3]+match[4]]; ok {
				entries[at].Checksums = strings.Split(match[5], ",")
			}
		}
	}
	if !isWhole {
		err = errors.New("it has no DEPENDENCIES")
	}
	return entries, err
}

func gems(_ string, page []byte) (found []release) {
	for _, match := range gemsPage.FindAllStringSubmatch(string(page), -1) {
		r := release{version: match[1]}
		for field := range strings.SplitSeq(strings.TrimSpace(match[2]), ",") {
			if sum, ok := strings.CutPrefix(field, "checksum:"); ok {
				r.checksums = []string{"sha256=" + sum}
			} else if date, ok := strings.CutPrefix(field, "created_at:"); ok {
				r.date, _ = time.Parse(time.RFC3339, date)
			}
		}
		found = append(found, r)
	}
	return found
}

// Composer returns the driver for composer.lock.
func Composer(opts *Options) *Driver {
	page := func(name string) string { return "p2/" + name + ".json" }
	return newDriver(format{name: "composer", lockfile: "composer.lock", manifests: []string{"composer.json"}, parse: parseComposer, page: page, releases: composerReleases}, opts)
}

// composerPackage is by key, in the one case that PHP takes.
type composerPackage map[string]json.RawMessage

func (p composerPackage) text(key string) string { return gjson.ParseBytes(p[key]).Str }

// addresses stand for checksums, which most of Composer's packages lack: each names a commit.
func (p composerPackage) addresses() (found []string) {
	for _, key := range []string{"dist", "source"} {
		var place map[string]any
		if json.Unmarshal(p[key], &place) == nil && place != nil {
			found = append(found, fmt.Sprintf("%s %q", key, []any{place["url"], place["reference"], cmp.Or(place["shasum"], any("")), place["mirrors"]}))
		}
	}
	return found
}

func parseComposer(data []byte) (entries []locked.Entry, err error) {
	var lock map[string]json.RawMessage
	if err := json.Unmarshal(data, &lock); err != nil {
		return nil, err
	}
	for _, key := range []string{"packages", "packages-dev"} {
		var packages []composerPackage
		if err := json.Unmarshal(lock[key], &packages); err != nil && (lock[key] != nil || key == "packages") {
			return nil, fmt.Errorf("%s is not a list of packages", key)
		}
		for _, p := range packages {
			entries = append(entries, locked.Entry{Name: strings.ToLower(p.text("name")), Version: strings.TrimPrefix(p.text("version"), "v"), Checksums: p.addresses()})
		}
	}
	return entries, nil
}

func composerReleases(name string, page []byte) (found []release) {
	var document struct {
		Minified string
		Packages map[string][]composerPackage
	}
	_ = json.Unmarshal(page, &document) // it then has no releases
	p := composerPackage{}
	for _, next := range document.Packages[name] {
		// A minified release has only what differs from the one before it.
		if document.Minified == "" {
			clear(p)
		}
		maps.Copy(p, next)
		date, _ := time.Parse(time.RFC3339, p.text("time"))
		found = append(found, release{strings.TrimPrefix(p.text("version"), "v"), p.addresses(), date})
	}
	return found
}
