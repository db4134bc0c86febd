// Package readonly has ecosystem drivers that read a lockfile and prove a change
// to it, but leave making that change to a coding agent: [Cargo], [Bundler] and [Composer].
package readonly

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/internal/locked"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Options configure a [Driver]. A nil *Options means no registry.
type Options struct {
	// Registry is the URL of Cargo's sparse index, a gem server or a Composer repository, with any credentials in it.
	// Without it a new entry's checksum cannot be confirmed, and so a fix is unverified.
	Registry string
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
}

// format is all that differs between the ecosystems.
type format struct {
	name, lockfile string
	// manifests are patterns for the names of its other files.
	manifests []string
	parse     func(data []byte) ([]locked.Entry, error)
	// page is the path of a package's releases in the registry, and releases reads that.
	page     func(name string) string
	releases func(name string, page []byte) []release
}

type release struct {
	version   string
	checksums []string
	date      time.Time
}

// Driver implements [ecosystem.Driver].
type Driver struct {
	format
	registry string
	network  sandbox.Network
	client   *registry.Client
}

func newDriver(f format, opts *Options) *Driver {
	opts = cmp.Or(opts, &Options{})
	d := &Driver{format: f, network: sandbox.Network{CA: opts.CA, Credentials: registry.InURL(opts.Registry)}}
	if d.registry, _ = registry.CleanURL(opts.Registry); d.registry != "" {
		d.network.Registries = []string{d.registry}
	}
	d.client = registry.New("*/*", opts.CA).As(d.network.Credentials)
	return d
}

// Name implements [ecosystem.Driver].
func (d *Driver) Name() string { return d.name }

// Toolchain implements [ecosystem.Driver]. It names no program: the operator shows the agent theirs.
func (d *Driver) Toolchain(context.Context) (ecosystem.Toolchain, error) {
	return ecosystem.Toolchain{Network: d.network}, nil
}

// Role implements [ecosystem.Driver].
func (d *Driver) Role(name string) ecosystem.Role {
	if path.Base(name) == d.lockfile || names.Matches(d.manifests, path.Base(name)) {
		return ecosystem.Manifest
	}
	return ecosystem.Unrelated
}

func (d *Driver) read(files tree.Tree, name string) ([]locked.Entry, error) {
	entries, err := d.parse(bytes.TrimPrefix(files[name].Data, []byte("\uFEFF")))
	if err != nil {
		err = fmt.Errorf("%s cannot be read: %w", name, err)
	}
	return entries, err
}

// isLocked reports whether a lockfile stands beside a manifest, or above it.
func (d *Driver) isLocked(files tree.Tree, name string) bool {
	dir := path.Dir(name)
	return files[path.Join(dir, d.lockfile)].IsRegular() || dir != "." && d.name != "composer" && d.isLocked(files, dir)
}

func (d *Driver) survey(files tree.Tree, covers func(string) bool) (packages []ecosystem.Package, faults error) {
	for _, name := range files.Paths(func(name string) bool {
		return d.Role(name) == ecosystem.Manifest && files[name].IsRegular() && covers(name)
	}) {
		if !d.isLocked(files, name) {
			packages = append(packages, ecosystem.Package{Ecosystem: d.name, File: name})
		} else if path.Base(name) == d.lockfile {
			entries, err := d.read(files, name)
			for _, e := range entries {
				packages = append(packages, ecosystem.Package{Ecosystem: d.name, File: name, Name: e.Name, Version: e.Version})
			}
			faults = errors.Join(faults, err)
		}
	}
	return slices.Compact(packages), faults
}

// List implements [ecosystem.Driver].
func (d *Driver) List(_ context.Context, files tree.Tree) ([]ecosystem.Package, error) {
	return d.survey(files, ecosystem.IsOwn)
}

// Installed implements [ecosystem.Driver]. A manifest with no lockfile holds the package, at a version that cannot be known, if it or a finding says so.
func (d *Driver) Installed(_ context.Context, files tree.Tree, v ecosystem.Vulnerability) (copies []ecosystem.Copy, err error) {
	packages, err := d.survey(files, v.Covers)
	for _, p := range packages {
		if p.Name == v.Package || p.Name == "" && (v.Names(p.File) || bytes.Contains(files[p.File].Data, []byte(v.Package))) {
			copies = append(copies, ecosystem.Copy{File: p.File, Version: p.Version})
		}
	}
	return copies, err
}

// Plan implements [ecosystem.Driver].
func (d *Driver) Plan(ctx context.Context, files tree.Tree, v ecosystem.Vulnerability) (plan ecosystem.Plan, err error) {
	copies, err := d.Installed(ctx, files, v)
	for _, c := range copies {
		if !v.Affects(c.Version) {
			continue
		}
		available := v.Patched
		if d.registry != "" && c.Version != "" {
			releases, err := d.published(ctx, v.Package)
			if available = nil; err != nil {
				return plan, err
			}
			for _, r := range releases {
				available = append(available, r.version)
			}
		}
		to := cmp.Or(v.Candidates(c.Version, available)...)
		obstacle := ecosystem.Obstacle{Reason: fmt.Sprintf("%s: only a coding agent can move %s to %s", c.File, v.Package, cmp.Or(to, "a fixed release")), ForAgent: true}
		if to == "" && d.registry != "" && c.Version != "" {
			obstacle = v.NoRelease(c, available)
		}
		plan.Obstacles = append(plan.Obstacles, obstacle)
	}
	return plan, err
}

func (d *Driver) published(ctx context.Context, name string) ([]release, error) {
	if !fs.ValidPath(name) || strings.ContainsAny(name, "?#% ") {
		return nil, fmt.Errorf("%.100q is not a package name", name)
	}
	page, err := d.client.Get(ctx, d.registry+"/"+d.page(name))
	return d.releases(name, page), err
}

func (d *Driver) release(ctx context.Context, name, version string) (all release, err error) {
	if d.registry == "" {
		return all, nil
	}
	releases, err := d.published(ctx, name)
	for _, r := range releases {
		if r.version == version {
			all = release{version, append(all.checksums, r.checksums...), r.date}
		}
	}
	return all, err
}

// Released implements [ecosystem.Dater].
func (d *Driver) Released(ctx context.Context, pkg, version string) (time.Time, error) {
	r, err := d.release(ctx, pkg, version)
	return r.date, err
}

// Verify implements [ecosystem.Driver].
func (d *Driver) Verify(ctx context.Context, claim ecosystem.Claim) (evidence ecosystem.Evidence, err error) {
	for _, name := range claim.Before.Changed(claim.After) {
		switch {
		case d.Role(name) != ecosystem.Manifest:
		case !claim.Before[name].IsRegular():
			return evidence, fmt.Errorf("%s is a new manifest or lockfile", name)
		case !d.isLocked(claim.Before, name):
			evidence.Unread = append(evidence.Unread, name)
		case path.Base(name) == d.lockfile:
			notes, err := d.check(ctx, claim, name)
			if err != nil {
				return evidence, err
			} else if evidence.Notes = append(evidence.Notes, notes...); d.registry != "" {
				evidence.Vouched = append(evidence.Vouched, name)
			} else {
				evidence.Unconfirmed = "no registry is set for " + d.name + ", so the new entries of " + name + " are not confirmed"
			}
		}
	}
	return evidence, nil
}

func (d *Driver) check(ctx context.Context, claim ecosystem.Claim, name string) ([]string, error) {
	was, wasErr := d.read(claim.Before, name)
	now, nowErr := d.read(claim.After, name)
	if err := cmp.Or(wasErr, nowErr); err != nil {
		return nil, err
	}
	return locked.Change{File: name, Was: was, Now: now, Package: claim.Package, Scheme: versions.For(d.name), Published: func(ctx context.Context, e locked.Entry) ([]string, error) {
		if d.registry == "" {
			return append(e.Checksums, "unconfirmed"), nil
		}
		r, err := d.release(ctx, e.Name, e.Version)
		return r.checksums, err
	}}.Check(ctx)
}
