package remediation

import (
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

var (
	// otherManifests are the manifests and lockfiles of ecosystems that may have no driver, in lower case.
	otherManifests = map[string][]string{
		"pip":      {"*requirements*.txt", "*requirements*.in", "constraints*.txt", "pyproject.toml", "setup.py", "setup.cfg", "pipfile", "pipfile.lock", "poetry.lock", "uv.lock", "pdm.lock", "pylock*.toml"},
		"rust":     {"cargo.toml", "cargo.lock"},
		"rubygems": {"gemfile", "gemfile.lock", "*.gemspec"},
		"composer": {"composer.json", "composer.lock"},
		"maven":    {"pom.xml", "*.gradle", "*.gradle.kts", "gradle.lockfile", "*.versions.toml", "build.sbt"},
		"nuget":    {"*.csproj", "*.fsproj", "directory.packages.props", "packages.config", "packages.lock.json"},
		"erlang":   {"mix.exs", "mix.lock"},
		"pub":      {"pubspec.yaml", "pubspec.lock"},
		"swift":    {"package.swift", "package.resolved"},
	}
	anyManifest = slices.Concat(slices.Collect(maps.Values(otherManifests))...)
	// otherConfig matches any one part of a path.
	otherConfig = []string{"pip.conf", "pip.ini", "uv.toml", "poetry.toml", "pdm.toml", ".pypirc", ".cargo", ".bundle", ".gemrc", ".mvn", "nuget.config", "gradle-wrapper.*"}

	// redirection is how manifests and lockfiles take a package from somewhere else than the registry.
	redirection = regexp.MustCompile(`(?m)^\s*\[(patch|replace)\b|\b(path|git|github|portal|link)"?\s*(=|:|=>)|\bfile:|"repositories"|<repository>|^\s*(-[eif]\b|--(extra-index|index|find-links|editable))`)
	versionLike = regexp.MustCompile(`\d+(\.\d+)+|@v\d+`)
	hostInURL   = regexp.MustCompile(`(?i)(?::\\?/\\?/(?:[^/\s"'<]*@)?|\bgit@)([a-z0-9][a-z0-9.-]*)`)
)

// driverless stands in for the driver of an ecosystem that has none, and leaves everything to the agent.
type driverless struct {
	name string
	// named are the files that the findings point to.
	named []string
}

func (d driverless) Name() string { return d.name }

func (driverless) Toolchain(context.Context) (ecosystem.Toolchain, error) {
	return ecosystem.Toolchain{}, nil
}

func (driverless) List(context.Context, tree.Tree) ([]ecosystem.Package, error) { return nil, nil }

func (d driverless) Role(name string) ecosystem.Role {
	if slices.Contains(d.named, name) || matchesAny(otherManifests[d.name], strings.ToLower(path.Base(name))) {
		return ecosystem.Manifest
	}
	return ecosystem.Unrelated
}

// Installed takes each manifest to hold the package, at a version that cannot be known.
func (d driverless) Installed(_ context.Context, files tree.Tree, v ecosystem.Vulnerability) (copies []ecosystem.Copy, err error) {
	for _, name := range files.Paths(func(name string) bool { return d.Role(name) == ecosystem.Manifest && v.Covers(name) }) {
		copies = append(copies, ecosystem.Copy{File: name})
	}
	if len(copies) == 0 {
		err = fmt.Errorf("there is no driver for the ecosystem %q, and no manifest of it was found for an agent to change; give manifest_path", d.name)
	}
	return copies, err
}

func (d driverless) Plan(ctx context.Context, files tree.Tree, v ecosystem.Vulnerability) (ecosystem.Plan, error) {
	_, err := d.Installed(ctx, files, v)
	obstacle := ecosystem.Obstacle{Reason: fmt.Sprintf("there is no driver for the ecosystem %q", d.name), ForAgent: true}
	return ecosystem.Plan{Obstacles: []ecosystem.Obstacle{obstacle}}, err
}

func (d driverless) Verify(_ context.Context, claim ecosystem.Claim) (ecosystem.Evidence, error) {
	unread := slices.DeleteFunc(claim.Before.Changed(claim.After), func(name string) bool {
		return d.Role(name) != ecosystem.Manifest || !claim.Before[name].IsRegular()
	})
	return ecosystem.Evidence{Unread: unread}, nil
}

// checkUnread holds the files that no driver reads to the rules that need no
// reader: no manifest is removed, gutted or given a new source, no configuration
// changes, and those that stand for the fix gain a version that is not vulnerable.
func (s *Source) checkUnread(ctx context.Context, t target, after tree.Tree, changed []string, evidence ecosystem.Evidence) error {
	unread := evidence.Unread
	manifests := slices.Clone(unread)
	for _, name := range changed {
		if slices.Contains(evidence.Vouched, name) || s.fixer.isVendored(name) {
			continue
		}
		role, parts := ecosystem.Unrelated, strings.Split(strings.ToLower(name), "/")
		if slices.ContainsFunc(parts, func(part string) bool { return matchesAny(otherConfig, part) }) {
			role = ecosystem.Config
		} else if matchesAny(anyManifest, parts[len(parts)-1]) {
			role, manifests = ecosystem.Manifest, append(manifests, name)
		}
		if err := s.checkRole(after, name, role); err != nil {
			return err
		}
	}
	if len(manifests) == 0 {
		return nil
	}
	before, err := s.git.Load(ctx, s.files, manifests)
	if err != nil {
		return err
	}
	tools, err := t.driver.Toolchain(ctx)
	allowed := strings.Join(tools.Network.Registries, " ") + " ://" + strings.Join(s.fixer.opts.AllowHosts, " ://")
	gained := len(unread) == 0
	for _, name := range manifests {
		was, now := string(before[name].Data), string(after[name].Data)
		known := hostsIn(allowed + " " + was)
		for _, host := range hostsIn(now) {
			if !slices.Contains(known, host) {
				return fmt.Errorf("%s names a new host, %.100s, which may be a new download source", name, host)
			}
		}
		if len(redirection.FindAllStringIndex(now, -1)) > len(redirection.FindAllStringIndex(was, -1)) {
			return fmt.Errorf("%s takes a package from a new place", name)
		} else if 2*len(now) < len(was) {
			return fmt.Errorf("the patch removes most of %s", name)
		}
		gained = gained || slices.Contains(unread, name) && gainsVersion(t, was, now)
	}
	if err == nil && !gained {
		err = fmt.Errorf("%s gains no version that is outside the vulnerable ranges", strings.Join(unread, ", "))
	}
	return err
}

func gainsVersion(t target, was, now string) bool {
	counts := map[string]int{}
	for _, version := range versionLike.FindAllString(was, -1) {
		counts[version]++
	}
	return slices.ContainsFunc(versionLike.FindAllString(now, -1), func(version string) bool {
		counts[version]--
		return counts[version] < 0 && !t.Affects(strings.TrimPrefix(version, "@"))
	})
}

func hostsIn(text string) (hosts []string) {
	for _, match := range hostInURL.FindAllStringSubmatch(text, -1) {
		hosts = append(hosts, strings.ToLower(match[1]))
	}
	return slices.Compact(slices.Sorted(slices.Values(hosts)))
}
