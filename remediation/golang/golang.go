// Package golang is the ecosystem driver for Go modules.
//
// It raises the requirement in every module of the repository that needs it,
// and keeps go.sum, go.work and vendor directories consistent.
package golang

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"

	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/internal/wait"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Options say where modules come from. If Proxy is empty, all but CA are taken
// from the operator's go env on first use.
type Options struct {
	// Proxy is GOPROXY. Only its http and https entries are used.
	Proxy string `json:"GOPROXY"`
	// SumDB is GOSUMDB. Empty means "off": checksums are then computed from the proxy's files.
	SumDB string `json:"GOSUMDB"`
	// NoProxy and NoSumDB are GONOPROXY and GONOSUMDB.
	NoProxy string `json:"GONOPROXY"`
	NoSumDB string `json:"GONOSUMDB"`
	// Toolchain is GOTOOLCHAIN. Empty means "local".
	Toolchain string `json:"GOTOOLCHAIN"`
	// Credentials are for the proxies, besides those in their URLs. The operator's are in ~/.netrc.
	Credentials []sandbox.Credential `json:"-"`
	// CA holds PEM certificates to trust besides the system's.
	CA []byte `json:"-"`
}

// Driver implements [ecosystem.Driver].
type Driver struct {
	opts  Options
	proxy wait.Lazy[proxy]
}

// New returns a driver. A nil *Options means the operator's go env.
func New(opts *Options) *Driver { return &Driver{opts: *cmp.Or(opts, &Options{})} }

func (d *Driver) connect(ctx context.Context) (*proxy, error) {
	return d.proxy.Get(ctx, func() (*proxy, error) {
		opts := d.opts
		if opts.Proxy == "" {
			out, err := registry.Ask(ctx, "go", "env", "-json", "GOPROXY", "GOSUMDB", "GONOPROXY", "GONOSUMDB", "GOTOOLCHAIN")
			if err = cmp.Or(err, json.Unmarshal(out, &opts)); err != nil {
				return nil, err
			}
			for _, entry := range proxyEntry.FindAllStringSubmatch(opts.Proxy, -1) {
				opts.Credentials = slices.Concat(opts.Credentials, registry.InNetrc(withScheme(entry[1])))
			}
		}
		return newProxy(opts)
	})
}

// Toolchain implements [ecosystem.Driver].
func (d *Driver) Toolchain(ctx context.Context) (ecosystem.Toolchain, error) {
	p, err := d.connect(ctx)
	if err != nil {
		return ecosystem.Toolchain{}, err
	}
	return ecosystem.Toolchain{Tools: []string{"go"}, Env: p.env(), Network: p.network()}, nil
}

// Name implements [ecosystem.Driver].
func (*Driver) Name() string { return "go" }

// Role implements [ecosystem.Driver].
func (*Driver) Role(name string) ecosystem.Role {
	switch base := path.Base(name); {
	case slices.Contains(strings.Split(path.Dir(name), "/"), "vendor") && !isVendorList(name):
		return ecosystem.Vendored
	case isVendorList(name), slices.Contains([]string{"go.mod", "go.sum", "go.work", "go.work.sum"}, base):
		return ecosystem.Manifest
	}
	return ecosystem.Unrelated
}

// Installed implements [ecosystem.Driver].
func (d *Driver) Installed(ctx context.Context, files tree.Tree, v ecosystem.Vulnerability) ([]ecosystem.Copy, error) {
	uses, err := d.survey(ctx, files, v)
	var copies []ecosystem.Copy
	for _, u := range uses {
		copies = append(copies, u.Copy)
	}
	return copies, err
}

// List implements [ecosystem.Driver]. Before Go 1.17 a go.mod need not list all its modules, so those with code in go.sum are added.
func (d *Driver) List(_ context.Context, files tree.Tree) (packages []ecosystem.Package, faults error) {
	for _, name := range files.Paths(func(name string) bool {
		return path.Base(name) == "go.mod" && files[name].IsRegular() && ecosystem.IsOwn(name)
	}) {
		m, err := parseManifest(files, name)
		if faults = errors.Join(faults, err); err != nil {
			continue
		}
		held := maps.Clone(m.requires)
		for mod := range parseSums(files[sumsOf(name)].Data).subjects() {
			if !m.listsEverything() && m.requires[mod.Path] == "" && !strings.HasSuffix(mod.Version, "/go.mod") && semver.Compare(mod.Version, held[mod.Path]) > 0 {
				held[mod.Path] = mod.Version
			}
		}
		for _, required := range slices.Sorted(maps.Keys(held)) {
			if mod := m.source(module.Version{Path: required, Version: held[required]}); mod.Version != "" {
				packages = append(packages, ecosystem.Package{Ecosystem: d.Name(), File: name, Name: mod.Path, Version: mod.Version})
			}
		}
	}
	return packages, faults
}

// Released implements [ecosystem.Dater]. A proxy knows only the date of the commit, which its author chooses.
func (d *Driver) Released(ctx context.Context, pkg, version string) (time.Time, error) {
	var info struct{ Time time.Time }
	p, err := d.connect(ctx)
	if err != nil {
		return info.Time, err
	}
	data, err := p.file(ctx, module.Version{Path: pkg, Version: version}, ".info")
	if err == nil {
		err = json.Unmarshal(data, &info)
	}
	return info.Time, err
}

// use is a copy, and how it gets into the build.
type use struct {
	ecosystem.Copy
	in *manifest
	// replaces is what a replace directive swaps for this copy, if one does.
	replaces *module.Version
	// obstacle is why the copy cannot be moved, if it cannot.
	obstacle string
}

// survey finds the package in every go.mod, go.work and vendor directory.
func (d *Driver) survey(ctx context.Context, files tree.Tree, v ecosystem.Vulnerability) (uses []use, err error) {
	if err := module.CheckPath(v.Package); err != nil {
		return nil, fmt.Errorf("only modules can be upgraded, not the standard library or the toolchain: %w", err)
	}
	var manifests []*manifest
	for _, name := range files.Paths(func(name string) bool { return d.Role(name) == ecosystem.Manifest && v.Covers(owner(name)) }) {
		if isVendorList(name) {
			for _, vendored := range parseVendorList(files[name].Data) {
				if vendored.source.Path == v.Package {
					uses = append(uses, use{Copy: ecosystem.Copy{File: name, Version: vendored.source.Version}})
				}
			}
		}
		if !isManifest(name) {
			continue
		}
		m, err := parseManifest(files, name)
		if err != nil {
			if v.Names(name) || mentions(files, name, v.Package) {
				uses = append(uses, use{Copy: ecosystem.Copy{File: name}, obstacle: err.Error()})
			}
			continue
		}
		found, err := d.usesIn(ctx, files, m, v.Package)
		if err != nil {
			return nil, err
		}
		manifests, uses = append(manifests, m), append(uses, found...)
	}
	if len(uses) == 0 {
		return nil, d.checkSpelling(ctx, manifests, v.Package)
	}
	return uses, nil
}

// usesIn finds the package in one manifest.
func (d *Driver) usesIn(ctx context.Context, files tree.Tree, m *manifest, pkg string) (uses []use, err error) {
	version, listed := m.requires[pkg]
	if !listed && !m.listsEverything() && mayBuild(files, m.name, pkg) {
		if version, err = d.selected(ctx, files, m, pkg); err != nil {
			return nil, fmt.Errorf("%s: %w", m.name, err)
		}
	}
	required := module.Version{Path: pkg, Version: version}
	if by, fork := m.fork(files, required); version != "" && by != nil {
		uses = append(uses, use{
			Copy:     ecosystem.Copy{File: m.name, Version: version},
			obstacle: fmt.Sprintf("%s replaces %s with %s, which has to be fixed by hand", by.name, pkg, fork),
		})
	} else if version != "" && m.source(required) == required {
		uses = append(uses, use{Copy: ecosystem.Copy{File: m.name, Version: version}, in: m})
	}
	for _, r := range m.replaces {
		inForce := r.Old.Version == "" || m.requires[r.Old.Path] == r.Old.Version || r.Old == required || m.isWorkspace()
		if r.New.Path == pkg && inForce {
			uses = append(uses, use{Copy: ecosystem.Copy{File: m.name, Version: r.New.Version}, in: m, replaces: &r.Old})
		}
	}
	return uses, nil
}

// checkSpelling keeps a finding that misnames its module from reading as "not affected".
func (d *Driver) checkSpelling(ctx context.Context, manifests []*manifest, pkg string) error {
	for _, m := range manifests {
		for required := range m.requires {
			if required == pkg || !strings.HasPrefix(strings.ToLower(pkg)+"/", strings.ToLower(required)+"/") {
				continue
			}
			if prefix, _, _ := module.SplitPathVersion(pkg); prefix == required {
				continue
			}
			p, err := d.connect(ctx)
			if err != nil {
				return err
			}
			if published, err := p.versions(ctx, pkg); err != nil {
				return err
			} else if len(published) == 0 || strings.EqualFold(pkg, required) {
				return fmt.Errorf("%s requires %s, and the findings say %s; they must name the module as go.mod does", m.name, required, pkg)
			}
		}
	}
	return nil
}
