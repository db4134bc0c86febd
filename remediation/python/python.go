// Package python is the ecosystem driver for PyPI's packages: in requirements
// files, with or without hashes, in uv.lock, and in a pyproject.toml with no lockfile.
//
// uv resolves each upgrade. A poetry.lock is read and proved, but only an agent changes it.
package python

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/internal/wait"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Options say where packages come from.
type Options struct {
	// Indexes are the URLs of simple APIs, the main one first. With none, they are
	// those of the operator's pip, and their credentials may also be in ~/.netrc.
	Indexes []string
	// Credentials are for those, besides any in their URLs.
	Credentials []sandbox.Credential
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
}

// Driver implements [ecosystem.Driver].
type Driver struct {
	opts  Options
	index wait.Lazy[index]
}

// New returns a driver. A nil *Options means the operator's pip configuration.
func New(opts *Options) *Driver { return &Driver{opts: *cmp.Or(opts, &Options{})} }

// Name implements [ecosystem.Driver].
func (*Driver) Name() string { return "pip" }

// Toolchain implements [ecosystem.Driver].
func (d *Driver) Toolchain(ctx context.Context) (ecosystem.Toolchain, error) {
	x, err := d.connect(ctx)
	if err != nil {
		return ecosystem.Toolchain{}, err
	}
	network, err := x.network(ctx, "pip")
	return ecosystem.Toolchain{Tools: []string{"python3"}, OptionalTools: []string{"uv"}, Env: x.env(), Network: network}, err
}

// kind is what a file is.
type kind int

const (
	isOther kind = iota
	isRequirements
	// isInput is what a requirements file was compiled from.
	isInput
	isProject
	isUVLock
	isPoetryLock
	// isUnread has no reader.
	isUnread
)

var order = versions.For("pip")

func kindOf(name string) kind {
	base := path.Base(name)
	isListed := names.Matches([]string{"*requirements*", "*constraints*"}, base) || names.Matches([]string{"*requirements*", "reqs"}, path.Base(path.Dir(name)))
	switch {
	case isListed && path.Ext(base) == ".txt":
		return isRequirements
	case isListed && path.Ext(base) == ".in":
		return isInput
	case names.Matches([]string{"setup.py", "setup.cfg", "Pipfile", "Pipfile.lock", "pdm.lock", "pylock*.toml"}, base):
		return isUnread
	}
	return map[string]kind{"pyproject.toml": isProject, "uv.lock": isUVLock, "poetry.lock": isPoetryLock}[base]
}

// Role implements [ecosystem.Driver].
func (*Driver) Role(name string) ecosystem.Role {
	if slices.Contains([]string{"uv.toml", "pip.conf", "poetry.toml"}, path.Base(name)) {
		return ecosystem.Config
	} else if kindOf(name) != isOther || path.Base(name) == ".python-version" {
		return ecosystem.Manifest
	}
	return ecosystem.Unrelated
}

func normal(name string) string {
	_, name = findings.Spell("pip", name)
	return name
}

// List implements [ecosystem.Driver].
func (d *Driver) List(_ context.Context, files tree.Tree) (packages []ecosystem.Package, faults error) {
	for _, name := range files.Paths(func(name string) bool {
		return kindOf(name) != isOther && files[name].IsRegular() && ecosystem.IsOwn(name)
	}) {
		found, err := entries(files, name)
		for _, e := range found {
			packages = append(packages, ecosystem.Package{Ecosystem: d.Name(), File: name, Name: e.Name, Version: e.Version})
		}
		if faults = errors.Join(faults, err); kindOf(name) == isUnread && strings.Contains(name, "lock") {
			packages = append(packages, ecosystem.Package{Ecosystem: d.Name(), File: name})
		} else if isOpen(files, name) {
			packages = append(packages, ecosystem.Package{Ecosystem: d.Name(), File: name, Name: "unlisted dependencies"})
		}
		for _, other := range unreadIncludes(files, name) {
			packages = append(packages, ecosystem.Package{Ecosystem: d.Name(), File: name, Name: other})
		}
	}
	return slices.Compact(packages), faults
}

// Installed implements [ecosystem.Driver].
func (*Driver) Installed(_ context.Context, files tree.Tree, v ecosystem.Vulnerability) (copies []ecosystem.Copy, err error) {
	for _, u := range survey(files, v) {
		copies = append(copies, u.Copy)
	}
	return copies, nil
}
