package golang

import (
	"archive/zip"
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/module"

	"github.com/cofferdam/cofferdam/remediation/tree"
)

// vendorsWorkspace reports whether the vendor directory in dir was made by go work vendor.
func vendorsWorkspace(files tree.Tree, dir string) bool {
	return bytes.HasPrefix(files[path.Join(dir, "vendor/modules.txt")].Data, []byte("## workspace"))
}

// checkVendor compares with its source each vendored file that changed, and
// each file of a module whose version did: modules.txt alone proves nothing.
func checkVendor(ctx context.Context, p *proxy, before, after tree.Tree, list string, changed []string) (vouched []string, err error) {
	dir := path.Dir(list) + "/"
	if !slices.ContainsFunc(changed, func(name string) bool { return strings.HasPrefix(name, dir) }) {
		return nil, nil
	}
	was, now := parseVendorList(before[list].Data), parseVendorList(after[list].Data)
	slices.SortStableFunc(now, func(a, b vendored) int { return len(b.path) - len(a.path) })
	archives := map[module.Version]*zip.Reader{}
	matches := func(name string, v vendored) (bool, error) {
		inside := strings.TrimPrefix(name, dir+v.path)
		if v.source.Version == "" {
			return after[name].Same(after[path.Join(dir, "..", v.source.Path, inside)]), nil
		}
		if archives[v.source] == nil {
			if archives[v.source], err = p.archive(ctx, v.source); err != nil {
				return false, err
			}
		}
		content, readErr := fs.ReadFile(archives[v.source], v.source.String()+inside)
		return readErr == nil && after[name].IsRegular() && after[name].Holds(content), nil
	}

	for _, name := range after.Paths(func(name string) bool { return strings.HasPrefix(name, dir) && name != list }) {
		// Modules nest, so a file may be from any whose path begins its own. The longest is first.
		sources := slices.DeleteFunc(slices.Clone(now), func(v vendored) bool { return !strings.HasPrefix(name[len(dir):], v.path+"/") })
		_, edited := slices.BinarySearch(changed, name)
		if !edited && (len(sources) == 0 && !within(was, name[len(dir):]) || len(sources) > 0 && slices.Contains(was, sources[0])) {
			continue
		}
		genuine := false
		for i := 0; i < len(sources) && !genuine; i++ {
			if genuine, err = matches(name, sources[i]); err != nil {
				return nil, err
			}
		}
		if !genuine {
			return nil, fmt.Errorf("%s is not the file of the module that %s lists", name, list)
		}
	}
	return slices.DeleteFunc(slices.Clone(changed), func(name string) bool { return !strings.HasPrefix(name, dir) }), nil
}

func within(modules []vendored, name string) bool {
	return slices.ContainsFunc(modules, func(v vendored) bool { return strings.HasPrefix(name, v.path+"/") })
}
