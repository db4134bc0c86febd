package golang

import (
	"context"
	"fmt"
	"go/parser"
	"go/token"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
)

// checkMigration accepts a module that no longer requires the package only if it
// has moved to a later major version's path, imports and all. It returns the copies at such paths.
func checkMigration(ctx context.Context, claim ecosystem.Claim, m *manifest) (successors []ecosystem.Copy, err error) {
	pkg := claim.Package
	prefix, major, _ := module.SplitPathVersion(pkg)
	for _, required := range slices.Sorted(maps.Keys(m.requires)) {
		mod := module.Version{Path: required, Version: m.requires[required]}
		other, otherMajor, _ := module.SplitPathVersion(required)
		if other == prefix && semver.Compare(module.PathMajorPrefix(otherMajor), module.PathMajorPrefix(major)) > 0 && m.source(mod) == mod {
			successors = append(successors, ecosystem.Copy{File: m.name, Version: mod.Version})
		}
	}
	if len(successors) == 0 || claim.After[sumsOf(m.name)].IsRegular() && mayBuild(claim.After, m.name, pkg) {
		return nil, fmt.Errorf("%s was taken out, which does not show that the build no longer needs it", pkg)
	}
	mentions, err := claim.Mentions(ctx, pkg)
	if err != nil {
		return nil, err
	}
	for _, name := range mentions.Paths(func(name string) bool { return path.Ext(name) == ".go" && m.holds(claim, name) }) {
		file, err := parser.ParseFile(token.NewFileSet(), name, mentions[name].Data, parser.ImportsOnly)
		if err != nil {
			return nil, err
		}
		for _, spec := range file.Imports {
			if imported, _ := strconv.Unquote(spec.Path.Value); isWithin(imported, pkg) && !m.providedByAnother(imported, pkg) {
				return nil, fmt.Errorf("%s was taken out, but %s still imports %s", pkg, name, imported)
			}
		}
	}
	return successors, nil
}

// holds reports whether the go command counts a file as part of m's module.
func (m *manifest) holds(claim ecosystem.Claim, name string) bool {
	for dir := path.Dir(name); dir != m.dir; dir = path.Dir(dir) {
		base := path.Base(dir)
		if base == "testdata" || base[0] == '.' || base[0] == '_' || claim.Before[dir+"/go.mod"].IsRegular() && claim.After[dir+"/go.mod"].IsRegular() {
			return false
		}
	}
	return true
}

// providedByAnother reports whether an import belongs to a required module whose path lies below pkg's.
func (m *manifest) providedByAnother(imported, pkg string) bool {
	for required := range m.requires {
		if len(required) > len(pkg) && isWithin(imported, required) {
			return true
		}
	}
	return isWithin(imported, m.modulePath) && len(m.modulePath) > len(pkg)
}

func isWithin(importPath, modulePath string) bool {
	return strings.HasPrefix(importPath+"/", modulePath+"/")
}
