// Package locked proves changes to a lockfile that is a flat list of releases.
package locked

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/cofferdam/cofferdam/remediation/internal/versions"
)

// Entry is one release.
type Entry struct {
	Name, Version string
	// Source is the registry, as the lockfile names it. Any other source begins with [Elsewhere].
	Source string
	// Checksums are all that decides which bytes are installed.
	Checksums []string
}

// Elsewhere begins the source of an entry that is from git, a URL or a directory.
const Elsewhere = "elsewhere:"

// FromRegistry reports whether the entry is a registry's release.
func (e Entry) FromRegistry() bool { return !strings.HasPrefix(e.Source, Elsewhere) }

func (e Entry) fingerprint() string {
	return fmt.Sprintf("%q", []any{e.Name, e.Version, e.Source, slices.Sorted(slices.Values(e.Checksums))})
}

// Change is a lockfile on both sides of a patch.
type Change struct {
	File     string
	Was, Now []Entry
	// Package is the vulnerable one, which may be neither dropped nor downgraded.
	Package string
	Scheme  versions.Scheme
	// Published returns the registry's checksums of a release, as an entry would have them. With none, it has no such release.
	Published func(context.Context, Entry) ([]string, error)
}

// Check refuses an entry that is not the registry's, and returns notes on what else moved.
func (c Change) Check(ctx context.Context) (notes []string, err error) {
	known, sources, isHashed := map[string]bool{}, map[string]bool{}, false
	for _, e := range c.Was {
		known[e.fingerprint()], sources[e.Source], isHashed = true, e.FromRegistry(), isHashed || len(e.Checksums) > 0
	}
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(8)
	for _, e := range c.Now {
		if !known[e.fingerprint()] {
			checks.Go(func() error { return c.confirm(ctx, e, sources[e.Source], isHashed) })
		}
	}
	was, now := c.versions(c.Was), c.versions(c.Now)
	switch old, next := was[c.Package], now[c.Package]; {
	case len(old) == 0:
	case len(next) == 0:
		err = fmt.Errorf("%s was taken out, which does not show that it is no longer needed", c.Package)
	case c.Scheme.Compare(next[0], old[0]) < 0 || c.Scheme.Compare(next[len(next)-1], old[len(old)-1]) < 0:
		err = fmt.Errorf("%s is downgraded from %s", c.Package, strings.Join(old, " and "))
	}
	if err = cmp.Or(checks.Wait(), err); err != nil {
		return nil, fmt.Errorf("%s: %w", c.File, err)
	}
	var moves []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(now))))) {
		if name != c.Package && !slices.Equal(was[name], now[name]) {
			moves = append(moves, versions.Moved(name, strings.Join(was[name], " and "), strings.Join(now[name], " and ")))
		}
	}
	return versions.AlsoMoved(c.File, moves), nil
}

func (c Change) confirm(ctx context.Context, e Entry, isFamiliar, isHashed bool) error {
	if !isFamiliar {
		return fmt.Errorf("%s has a new download source", e.Name)
	} else if isHashed && len(e.Checksums) == 0 {
		return fmt.Errorf("%s %s has no checksum", e.Name, e.Version)
	}
	published, err := c.Published(ctx, e)
	switch {
	case err != nil:
		return err
	case len(published) == 0:
		return fmt.Errorf("the registry has no %s %s", e.Name, e.Version)
	case slices.ContainsFunc(e.Checksums, func(sum string) bool { return !slices.Contains(published, sum) }):
		return fmt.Errorf("the checksum or the address is not the registry's for %s %s", e.Name, e.Version)
	}
	return nil
}

func (c Change) versions(entries []Entry) map[string][]string {
	held := map[string][]string{}
	for _, e := range entries {
		held[e.Name] = append(held[e.Name], e.Version)
	}
	for name, list := range held {
		held[name] = slices.Compact(slices.SortedFunc(slices.Values(list), c.Scheme.Compare))
	}
	return held
}
