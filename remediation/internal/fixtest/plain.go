package fixtest

import (
	"context"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// Plain is an ecosystem with no package manager, for tests of what surrounds
// one. Its files are called deps.txt and have lines of "name version". It goes by
// the name of npm, and takes every patched version to be published.
type Plain struct{}

// Name implements [ecosystem.Driver].
func (Plain) Name() string { return "npm" }

// Toolchain implements [ecosystem.Driver].
func (Plain) Toolchain(context.Context) (ecosystem.Toolchain, error) {
	return ecosystem.Toolchain{}, nil
}

// Role implements [ecosystem.Driver].
func (Plain) Role(name string) ecosystem.Role {
	if path.Base(name) == "deps.txt" {
		return ecosystem.Manifest
	}
	return ecosystem.Unrelated
}

func lineOf(pkg string) *regexp.Regexp {
	return regexp.MustCompile(`(?m)^(` + regexp.QuoteMeta(pkg) + `) (.*)$`)
}

// Installed implements [ecosystem.Driver].
func (p Plain) Installed(_ context.Context, files tree.Tree, v ecosystem.Vulnerability) (copies []ecosystem.Copy, err error) {
	for _, name := range files.Paths(func(name string) bool { return p.Role(name) == ecosystem.Manifest }) {
		if match := lineOf(v.Package).FindSubmatch(files[name].Data); match != nil {
			copies = append(copies, ecosystem.Copy{File: name, Version: string(match[2])})
		}
	}
	return copies, nil
}

// Plan implements [ecosystem.Driver].
func (p Plain) Plan(ctx context.Context, files tree.Tree, v ecosystem.Vulnerability) (plan ecosystem.Plan, err error) {
	copies, err := p.Installed(ctx, files, v)
	patch := tree.Patch{}
	for _, c := range copies {
		if to := v.Candidates(c.Version, v.Patched); v.Affects(c.Version) && len(to) > 0 {
			plan.Changes = append(plan.Changes, ecosystem.Change{File: c.File, Package: v.Package, From: c.Version, To: to[0], Strategy: ecosystem.Direct})
			patch[c.File] = tree.File{Mode: tree.Regular, Data: lineOf(v.Package).ReplaceAll(files[c.File].Data, []byte("$1 "+to[0]))}
		}
	}
	plan.Apply = func(context.Context, ecosystem.Workspace) (tree.Patch, error) { return patch, nil }
	return plan, err
}

// Verify implements [ecosystem.Driver]. There is no registry to compare with.
func (Plain) Verify(context.Context, ecosystem.Claim) (ecosystem.Evidence, error) {
	return ecosystem.Evidence{}, nil
}

// List implements [ecosystem.Driver].
func (p Plain) List(_ context.Context, files tree.Tree) (packages []ecosystem.Package, _ error) {
	for line := range strings.Lines(string(files["deps.txt"].Data)) {
		name, version, _ := strings.Cut(strings.TrimSpace(line), " ")
		packages = append(packages, ecosystem.Package{Ecosystem: p.Name(), File: "deps.txt", Name: name, Version: version})
	}
	return packages, nil
}

// Released implements [ecosystem.Dater]. A release is as many days old as its last digit says.
func (Plain) Released(_ context.Context, _, version string) (time.Time, error) {
	return time.Now().AddDate(0, 0, -int(version[len(version)-1]-'0')), nil
}
