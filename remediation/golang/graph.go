package golang

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"
	"golang.org/x/sync/errgroup"

	"github.com/cofferdam/cofferdam/remediation/tree"
)

const parallelReads = 16

// selected returns the version of pkg that a module from before Go 1.17 builds
// with, or "". Its go.mod need not say, so this walks the requirement graph for
// the highest, as the go command does.
func (d *Driver) selected(ctx context.Context, files tree.Tree, m *manifest, pkg string) (highest string, err error) {
	p, err := d.connect(ctx)
	if err != nil {
		return "", err
	}
	seen := map[module.Version]bool{}
	var level []module.Version
	for path, version := range m.requires {
		level = append(level, module.Version{Path: path, Version: version})
	}
	for len(level) > 0 {
		level = slices.DeleteFunc(level, func(mod module.Version) bool {
			known := seen[mod] || slices.Contains(m.excludes, mod)
			seen[mod] = true
			return known
		})
		next := make([][]module.Version, len(level))
		reads, ctx := errgroup.WithContext(ctx)
		reads.SetLimit(parallelReads)
		for i, mod := range level {
			if mod.Path == pkg && semver.Compare(mod.Version, highest) > 0 {
				highest = mod.Version
			}
			reads.Go(func() (err error) {
				next[i], err = requirements(ctx, p, files, m, m.source(mod))
				return err
			})
		}
		if err := reads.Wait(); err != nil {
			return "", err
		}
		level = slices.Concat(next...)
	}
	return highest, nil
}

func requirements(ctx context.Context, p *proxy, files tree.Tree, m *manifest, mod module.Version) (required []module.Version, err error) {
	name, isLocal := m.local(mod)
	data := files[name].Data
	if !isLocal {
		data, err = p.file(ctx, mod, ".mod")
	} else if !files[name].IsRegular() {
		err = fmt.Errorf("the replacement %s is not in the repository", mod.Path)
	}
	if err != nil {
		return nil, err
	}
	f, err := modfile.ParseLax(mod.String(), data, nil)
	if err != nil {
		return nil, err
	}
	for _, r := range f.Require {
		required = append(required, r.Mod)
	}
	return required, nil
}
