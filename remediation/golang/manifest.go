package golang

import (
	"bytes"
	"go/version"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"

	"github.com/cofferdam/cofferdam/remediation/tree"
)

// manifest is a go.mod or a go.work.
type manifest struct {
	name, dir  string
	modulePath string
	goVersion  string
	toolchain  string
	requires   map[string]string
	excludes   []module.Version
	replaces   []*modfile.Replace
	// members are a workspace's directories, from the top of the repository.
	members []string
}

func isManifest(name string) bool { return path.Base(name) == "go.mod" || path.Base(name) == "go.work" }

func isVendorList(name string) bool { return strings.HasSuffix("/"+name, "/vendor/modules.txt") }

// owner returns the manifest that a vendor list belongs to, or name itself.
func owner(name string) string {
	if isVendorList(name) {
		return path.Join(name, "../../go.mod")
	}
	return name
}

func sumsOf(name string) string { return strings.TrimSuffix(name, ".mod") + ".sum" }

// mentions reports whether a manifest could involve pkg. With no checksums to
// consult, a go.mod could.
func mentions(files tree.Tree, name, pkg string) bool {
	sums, tracked := files[sumsOf(name)]
	return bytes.Contains(files[name].Data, []byte(pkg)) || bytes.Contains(sums.Data, []byte(pkg+" ")) ||
		!tracked && bytes.Contains(files[name].Data, []byte("require"))
}

// mayBuild reports whether a module may compile code of pkg. One that is only in
// the requirement graph has a checksum for its go.mod, and none for its archive.
func mayBuild(files tree.Tree, name, pkg string) bool {
	sums, tracked := files[sumsOf(name)]
	for mod := range parseSums(sums.Data).subjects() {
		if mod.Path == pkg && !strings.HasSuffix(mod.Version, "/go.mod") {
			return true
		}
	}
	return !tracked
}

// parseManifest reads a manifest of the tree. One that is missing is empty.
func parseManifest(files tree.Tree, name string) (*manifest, error) {
	return parseText(name, files[name].Data)
}

func parseText(name string, data []byte) (*manifest, error) {
	m := &manifest{name: name, dir: path.Dir(name), requires: map[string]string{}}
	var goLine *modfile.Go
	var toolchain *modfile.Toolchain
	if m.isWorkspace() {
		f, err := modfile.ParseWork(name, data, nil)
		if err != nil {
			return nil, err
		}
		goLine, toolchain, m.replaces = f.Go, f.Toolchain, f.Replace
		for _, use := range f.Use {
			m.members = append(m.members, path.Join(m.dir, use.Path))
		}
	} else {
		f, err := modfile.Parse(name, data, nil)
		if err != nil {
			return nil, err
		}
		goLine, toolchain, m.replaces = f.Go, f.Toolchain, f.Replace
		if f.Module != nil {
			m.modulePath = f.Module.Mod.Path
		}
		for _, r := range f.Require {
			if semver.Compare(r.Mod.Version, m.requires[r.Mod.Path]) > 0 {
				m.requires[r.Mod.Path] = r.Mod.Version
			}
		}
		for _, x := range f.Exclude {
			m.excludes = append(m.excludes, x.Mod)
		}
	}
	if goLine != nil {
		m.goVersion = goLine.Version
	}
	if toolchain != nil {
		m.toolchain = toolchain.Name
	}
	return m, nil
}

func (m *manifest) isWorkspace() bool { return path.Base(m.name) == "go.work" }

// listsEverything reports whether the manifest names every module that supplies
// a package to the build, as a go.mod does from Go 1.17 on.
func (m *manifest) listsEverything() bool {
	return m.isWorkspace() || version.Compare("go"+m.goVersion, "go1.17") >= 0
}

// source returns what stands in for a module. A directory has no version.
func (m *manifest) source(mod module.Version) module.Version {
	for _, old := range []module.Version{mod, {Path: mod.Path}} {
		if i := slices.IndexFunc(m.replaces, func(r *modfile.Replace) bool { return r.Old == old }); i >= 0 {
			return m.replaces[i].New
		}
	}
	return mod
}

// local returns the go.mod of a replacement that is a directory.
func (m *manifest) local(source module.Version) (name string, ok bool) {
	return path.Join(m.dir, source.Path, "go.mod"), source.Version == "" && !path.IsAbs(source.Path)
}

// fork returns the manifest, m or a workspace of it, that swaps a module for
// other code, whose version says nothing. A directory above m that holds the
// module is no fork: the repository is that module, and has no copy of it.
func (m *manifest) fork(files tree.Tree, mod module.Version) (by *manifest, source module.Version) {
	deciders := []*manifest{m}
	for dir, top := m.dir, false; !top; dir, top = path.Dir(dir), dir == "." {
		if work, err := parseManifest(files, path.Join(dir, "go.work")); err == nil && slices.Contains(work.members, m.dir) {
			deciders = append(deciders, work)
		}
	}
	for _, by := range deciders {
		source := by.source(mod)
		name, isLocal := by.local(source)
		above := path.Dir(name) == "." || strings.HasPrefix(m.dir, path.Dir(name)+"/")
		isOwn := isLocal && above && modfile.ModulePath(files[name].Data) == mod.Path
		if source.Path != mod.Path && !isOwn {
			return by, source
		}
	}
	return nil, mod
}

// vendored is one module of a vendor directory.
type vendored struct {
	path string
	// source is what was copied: the module itself, or its replacement.
	source module.Version
}

func parseVendorList(data []byte) (modules []vendored) {
	for line := range strings.Lines(string(data)) {
		original, replacement, replaced := strings.Cut(line, "=>")
		// A line with no version only records a replace directive.
		if fields := strings.Fields(original); len(fields) == 3 && fields[0] == "#" {
			source := fields[1:]
			if replaced {
				source = append(strings.Fields(replacement), "", "")
			}
			modules = append(modules, vendored{fields[1], module.Version{Path: source[0], Version: source[1]}})
		}
	}
	return modules
}

// sums is the set of lines of a go.sum, each as "path version hash".
type sums map[string]bool

func parseSums(data []byte) sums {
	set := sums{}
	for line := range strings.Lines(string(data)) {
		if fields := strings.Fields(line); len(fields) > 0 {
			set[strings.Join(fields, " ")] = true
		}
	}
	return set
}

// subject returns what a line is the checksum of. Its version may end in "/go.mod".
func subject(line string) module.Version {
	fields := append(strings.Fields(line), "")
	return module.Version{Path: fields[0], Version: fields[1]}
}

func (s sums) subjects() map[module.Version]bool {
	set := map[module.Version]bool{}
	for line := range s {
		set[subject(line)] = true
	}
	return set
}

// format spells the set in the go command's order.
func (s sums) format() []byte {
	lines := map[module.Version][]string{}
	var subjects []module.Version
	for line := range s {
		if lines[subject(line)] == nil {
			subjects = append(subjects, subject(line))
		}
		lines[subject(line)] = append(lines[subject(line)], line+"\n")
	}
	module.Sort(subjects)
	var out []byte
	for _, mod := range subjects {
		out = append(out, strings.Join(slices.Sorted(slices.Values(lines[mod])), "")...)
	}
	return out
}
