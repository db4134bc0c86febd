package golang

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"
	"golang.org/x/sync/errgroup"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
)

// Verify implements [ecosystem.Driver].
func (d *Driver) Verify(ctx context.Context, claim ecosystem.Claim) (evidence ecosystem.Evidence, err error) {
	before, after := claim.Before, claim.After
	p, err := d.connect(ctx)
	if err != nil {
		return evidence, err
	}
	changed := before.Changed(after)
	var manifests []string
	for _, name := range changed {
		if d.Role(name) != ecosystem.Manifest || isVendorList(name) {
			continue
		}
		evidence.Vouched = append(evidence.Vouched, name)
		if strings.HasSuffix(name, ".sum") {
			if err := checkSums(ctx, p, name, parseSums(before[name].Data), parseSums(after[name].Data)); err != nil {
				return evidence, err
			}
			name = path.Join(path.Dir(name), map[string]string{"go.sum": "go.mod", "go.work.sum": "go.work"}[path.Base(name)])
		}
		manifests = append(manifests, name)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(manifests))) {
		notes, err := d.checkManifest(ctx, p, claim, name, &evidence.Successors)
		if err != nil {
			return evidence, fmt.Errorf("%s: %w", name, err)
		}
		evidence.Notes = append(evidence.Notes, notes...)
	}
	for _, list := range after.Paths(isVendorList) {
		vouched, err := checkVendor(ctx, p, before, after, list, changed)
		if err != nil {
			return evidence, err
		}
		evidence.Vouched = append(evidence.Vouched, vouched...)
	}
	return evidence, nil
}

// checkSums compares each new line of a go.sum with the registry.
func checkSums(ctx context.Context, p *proxy, name string, before, after sums) error {
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(parallelReads)
	for line := range after {
		if before[line] {
			continue
		}
		checks.Go(func() error {
			mod := subject(line)
			hash, err := p.checksum(ctx, mod)
			if err != nil {
				return fmt.Errorf("%s: checking %s: %w", name, mod, err)
			} else if line != mod.Path+" "+mod.Version+" "+hash {
				return fmt.Errorf("%s: the checksum of %s is not the registry's", name, mod)
			}
			return nil
		})
	}
	return checks.Wait()
}

func (d *Driver) checkManifest(ctx context.Context, p *proxy, claim ecosystem.Claim, name string, successors *[]ecosystem.Copy) (notes []string, err error) {
	before, after, pkg := claim.Before, claim.After, claim.Package
	was, err := parseManifest(before, name)
	if err != nil {
		return nil, err
	}
	now, err := parseManifest(after, name)
	if err != nil {
		return nil, err
	}
	sameSource := func(a, b *modfile.Replace) bool {
		return a.Old == b.Old && a.New.Path == b.New.Path && semver.Compare(a.New.Version, b.New.Version) <= 0
	}
	switch {
	case !slices.EqualFunc(sortedReplaces(was), sortedReplaces(now), sameSource):
		return nil, errors.New("a replace directive was added, removed or redirected")
	case was.modulePath != now.modulePath || !slices.Equal(was.members, now.members):
		return nil, errors.New("the module's path or the workspace's members changed")
	case now.toolchain != was.toolchain && now.toolchain != "":
		return nil, errors.New("the toolchain directive changed")
	case was.goVersion != now.goVersion:
		notes = append(notes, fmt.Sprintf("%s: the go directive moves from %s to %s", name, was.goVersion, now.goVersion))
	}
	if pkg != "" {
		had, hadErr := d.usesIn(ctx, before, was, pkg)
		has, hasErr := d.usesIn(ctx, after, now, pkg)
		if err := cmp.Or(hadErr, hasErr); err != nil {
			return nil, err
		} else if len(has) < len(had) {
			successor, err := checkMigration(ctx, claim, now)
			if err != nil {
				return nil, err
			}
			*successors = append(*successors, successor...)
		}
		for _, u := range has {
			if u.obstacle != "" && !slices.ContainsFunc(had, func(old use) bool { return old.Copy == u.Copy }) {
				return nil, errors.New(u.obstacle)
			}
		}
	}

	oldSums, newSums := parseSums(before[sumsOf(name)].Data).subjects(), parseSums(after[sumsOf(name)].Data).subjects()
	var others []string
	for _, modulePath := range slices.Sorted(maps.Keys(now.requires)) {
		from, to := was.requires[modulePath], now.requires[modulePath]
		old, source := was.source(module.Version{Path: modulePath, Version: from}), now.source(module.Version{Path: modulePath, Version: to})
		switch {
		case semver.Compare(to, from) < 0:
			return nil, fmt.Errorf("%s is downgraded from %s to %s", modulePath, from, to)
		case from != to && modulePath != pkg:
			others = append(others, versions.Moved(modulePath, from, to))
		}
		if source == old || source.Version == "" {
			continue
		}
		if !after[sumsOf(name)].IsRegular() {
			// The project keeps no go.sum, so all there is to check is that the version is real.
			if _, err := p.file(ctx, source, ".mod"); err != nil {
				return nil, err
			}
		} else if !newSums[module.Version{Path: source.Path, Version: source.Version + "/go.mod"}] || oldSums[old] && !newSums[source] && modulePath == pkg {
			return nil, fmt.Errorf("go.sum has no checksum for %s", source)
		}
	}
	for _, modulePath := range slices.Sorted(maps.Keys(was.requires)) {
		if now.requires[modulePath] == "" {
			others = append(others, versions.Moved(modulePath, was.requires[modulePath], ""))
		}
	}
	return append(notes, versions.AlsoMoved(name, others)...), nil
}

func sortedReplaces(m *manifest) []*modfile.Replace {
	return slices.SortedStableFunc(slices.Values(m.replaces), func(a, b *modfile.Replace) int { return strings.Compare(a.Old.String(), b.Old.String()) })
}
