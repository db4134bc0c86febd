// Package python is the ecosystem driver for PyPI's packages: in requirements
// files, with or without hashes, in uv.lock, and in a pyproject.toml with no lockfile.
//
// uv resolves each upgrade. A poetry.lock is read and proved, but only an agent changes it.
package python

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/internal/plaintext"
	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/internal/locked"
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
	index registry.Lazy[index]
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
	isListed := names.Matches([]string{"*requirements*", "*constraints*"}, base) || path.Base(path.Dir(name)) == "requirements"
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

// lockAbove returns the lockfile beside a manifest or above it, or "".
func lockAbove(files tree.Tree, name string) string {
	dir := path.Dir(name)
	for _, lock := range []string{"uv.lock", "poetry.lock", "pdm.lock"} {
		if files[path.Join(dir, lock)].IsRegular() {
			return path.Join(dir, lock)
		}
	}
	if dir == "." {
		return ""
	}
	return lockAbove(files, dir)
}

// entry is a release that a file holds. floor is set in place of its version if the file gives only the least.
type entry struct {
	locked.Entry
	floor string
}

// entries returns what a file says is installed. A manifest that has a lockfile says nothing.
func entries(files tree.Tree, name string) (found []entry, err error) {
	text, err := plaintext.Read(bytes.NewReader(files[name].Data), 1<<30)
	switch kindOf(name) {
	case isUVLock, isPoetryLock:
		found, err = parseLock(string(text))
	case isRequirements:
		for _, r := range parseRequirements(string(text)).requirements {
			found = append(found, r.entry())
		}
		if bytes.HasPrefix(text, []byte("version https://git-lfs")) {
			err = errors.New("it is a pointer of Git LFS")
		}
	case isProject:
		var p project
		if p, err = parseProject(string(text)); !isLocked(files, name, p.name) {
			for _, r := range p.requirements {
				found = append(found, r.entry())
			}
		}
	}
	if err != nil {
		err = fmt.Errorf("%s cannot be read: %w", name, err)
	}
	return found, err
}

// isLocked reports whether a project is in a lockfile: its own, its workspace's, or requirements that were compiled from it.
func isLocked(files tree.Tree, name, projectName string) bool {
	lock := lockAbove(files, name)
	return lock != "" && (path.Dir(lock) == path.Dir(name) || bytes.Contains(files[lock].Data, []byte(`name = "`+normal(projectName)+`"`))) ||
		bytes.Contains(files[path.Join(path.Dir(name), "requirements.txt")].Data, []byte("pyproject.toml"))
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
		}
	}
	return slices.Compact(packages), faults
}

// use is a copy, and the entry that holds it.
type use struct {
	ecosystem.Copy
	entry
	// obstacle is why it cannot be moved, if it cannot.
	obstacle ecosystem.Obstacle
}

func survey(files tree.Tree, v ecosystem.Vulnerability) (uses []use) {
	mention := regexp.MustCompile(`(?i)(^|[^\w.-])` + strings.ReplaceAll(regexp.QuoteMeta(v.Package), "-", `[-_.]+`) + `($|[^\w.-])`)
	for _, name := range files.Paths(func(name string) bool { return kindOf(name) != isOther && files[name].IsRegular() && v.Covers(name) }) {
		unknown := func(reason string, forAgent bool) {
			uses = append(uses, use{Copy: ecosystem.Copy{File: name}, obstacle: ecosystem.Obstacle{Reason: reason, ForAgent: forAgent}})
		}
		found, err := entries(files, name)
		switch isInvolved := mention.Match(files[name].Data); {
		case err != nil && (isInvolved || v.Names(name) || kindOf(name) != isProject):
			unknown(err.Error(), false)
		case kindOf(name) == isUnread && isInvolved && hasNoLock(files, name):
			unknown(name+" belongs to a tool that has no driver", true)
		}
		for _, e := range found {
			// A range counts as its least version, if that is vulnerable or nothing above it is.
			isAllClear := !v.Affects("999999") && len(v.Patched) > 0 && v.Compare(v.Patched[len(v.Patched)-1], e.floor) <= 0
			switch {
			case e.Name != v.Package:
			case e.Version != "":
				uses = append(uses, use{Copy: ecosystem.Copy{File: name, Version: e.Version}, entry: e})
			case e.floor != "" && (v.Affects(e.floor) || isAllClear):
				uses = append(uses, use{Copy: ecosystem.Copy{File: name, Version: e.floor}, entry: e})
			case !isPinnedBeside(files, name, v.Package):
				unknown(fmt.Sprintf("%s does not pin %s, so its version cannot be known; pin it, or commit a lockfile", name, v.Package), false)
			}
		}
	}
	return uses
}

// hasNoLock is false of a manifest such as setup.py, if a lockfile says what it comes to.
func hasNoLock(files tree.Tree, name string) bool {
	return strings.Contains(path.Base(name), "lock") || lockAbove(files, name) == "" && !files[path.Join(path.Dir(name), "Pipfile.lock")].IsRegular() &&
		!files[path.Join(path.Dir(name), "requirements.txt")].IsRegular()
}

// isPinnedBeside reports whether another file of the directory, such as one of constraints, has the package's version.
func isPinnedBeside(files tree.Tree, name, pkg string) bool {
	return slices.ContainsFunc(files.Paths(func(other string) bool { return path.Dir(other) == path.Dir(name) && kindOf(other) != isOther }), func(other string) bool {
		found, _ := entries(files, other)
		return slices.ContainsFunc(found, func(e entry) bool { return e.Name == pkg && e.Version != "" })
	})
}

// Installed implements [ecosystem.Driver].
func (*Driver) Installed(_ context.Context, files tree.Tree, v ecosystem.Vulnerability) (copies []ecosystem.Copy, err error) {
	for _, u := range survey(files, v) {
		copies = append(copies, u.Copy)
	}
	return copies, nil
}
