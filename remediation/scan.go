package remediation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// Advisories is a database of them; see package osv. Its method is called concurrently.
type Advisories interface {
	// Find returns the findings of packages. For one with no version, it returns those of every version.
	Find(ctx context.Context, packages []ecosystem.Package) (findings.Report, error)
}

// Scan reads a repository's lockfiles, and looks their packages up in [Options.Advisories]. The repository and
// the base are as in [Request]. If some files cannot be read, it returns the findings of the others, and an error.
func (f *Fixer) Scan(ctx context.Context, repo, base string) (report findings.Report, err error) {
	if f.opts.Advisories == nil {
		return report, errors.New("a scan needs a database of advisories")
	} else if _, err := f.locate(repo); err != nil {
		return report, fmt.Errorf("%w: %w", ErrBadRepo, err)
	}
	ctx, cancel := f.withDeadline(ctx, 0)
	defer cancel()
	s, err := f.Fetch(ctx, repo, &FetchOptions{Base: base})
	if err != nil {
		return report, err
	}
	faults := []error{s.Close(ctx)}
	var packages []ecosystem.Package
	var unknown []findings.LeftOut
	for _, driver := range f.opts.Ecosystems {
		listed, err := driver.List(ctx, s.files)
		for _, p := range listed {
			if p.Version != "" {
				packages = append(packages, p)
			} else {
				unknown = append(unknown, findings.LeftOut{Package: f.show(cmp.Or(p.Name, p.File)), Reason: f.show(p.File + " pins no version that can be read")})
			}
		}
		faults = append(faults, err)
	}
	if len(packages)+len(unknown) == 0 && errors.Join(faults...) == nil && len(s.files.Paths(f.isKnown)) == 0 {
		return report, inStep(ctx, "scan", errors.New("the commit has no manifest or lockfile that there is a reader for"))
	}
	f.opts.Logger.InfoContext(ctx, "looking for advisories", "repo", s.repo.name, "packages", len(packages))
	report, err = f.opts.Advisories.Find(ctx, packages)
	report.LeftOut = append(report.LeftOut, unknown...)
	isLookedUp := func(p ecosystem.Package) bool {
		return !slices.ContainsFunc(report.LeftOut[:len(report.LeftOut)-len(unknown)], func(left findings.LeftOut) bool { return left.Package == p.File })
	}
	if len(report.LeftOut) > 0 && !slices.ContainsFunc(packages, isLookedUp) {
		faults = append(faults, fmt.Errorf("no package could be looked up: %s", report.LeftOut[0].Reason))
	}
	return report, inStep(ctx, "scan", errors.Join(append(faults, err)...))
}

// ErrBadRepo is returned by [Fixer.Scan] for a location that is not a repository which may be fixed.
var ErrBadRepo = errors.New("there is nothing to scan")

// avoidOthers has a target pass over the versions that other advisories are about.
func (s *Source) avoidOthers(ctx context.Context, t *target) error {
	others, err := s.advisoriesOf(ctx, []ecosystem.Package{{Ecosystem: t.driver.Name(), Name: t.Package}})
	t.Avoid(others)
	return err
}

func (s *Source) advisoriesOf(ctx context.Context, packages []ecosystem.Package) ([]findings.Finding, error) {
	opts := s.fixer.opts
	if opts.Advisories == nil || len(packages) == 0 {
		return nil, nil
	}
	report, err := opts.Advisories.Find(ctx, packages)
	return slices.DeleteFunc(report.Findings, func(row findings.Finding) bool { return opts.Policy.excuses(row, s.repo) != "" }), err
}

// vet looks at all that a patch brings in. It returns notes on what is vulnerable, and why the policy holds the patch back, if it does.
func (s *Source) vet(ctx context.Context, t target, after tree.Tree, moves []ecosystem.Change) (notes []string, held string, err error) {
	var arrivals, before []ecosystem.Package
	if s.fixer.opts.Advisories != nil || t.ageDays > 0 {
		// A file that cannot be read has not changed, or the proof would have refused it.
		before, _ = t.driver.List(ctx, s.files)
		arrivals, _ = t.driver.List(ctx, after)
	}
	had := map[ecosystem.Package]bool{}
	for _, p := range before {
		had[p] = true
	}
	arrivals = slices.DeleteFunc(arrivals, func(p ecosystem.Package) bool { return had[p] || p.Version == "" })
	for _, p := range arrivals {
		moves = append(slices.Clip(moves), ecosystem.Change{Package: p.Name, To: p.Version})
	}
	if held, err = s.fixer.opts.Policy.holdsBack(ctx, t, moves); held != "" || err != nil {
		return nil, held, err
	}
	found, err := s.advisoriesOf(ctx, arrivals)
	for _, row := range found {
		v, _ := ecosystem.NewVulnerability(findings.Group{Ecosystem: row.Ecosystem, Findings: []findings.Finding{row}})
		isHit := func(p ecosystem.Package) bool {
			return p.Name == row.Package && p.File == row.ManifestPath && v.Affects(p.Version)
		}
		at := slices.IndexFunc(arrivals, isHit)
		if at < 0 {
			continue
		}
		note := fmt.Sprintf("%s %s, which this brings in, is vulnerable", row.Package, arrivals[at].Version)
		if slices.ContainsFunc(before, isHit) {
			note = fmt.Sprintf("%s %s has another vulnerability, as it had before", row.Package, arrivals[at].Version)
		}
		if s.fixer.opts.NameAdvisories {
			note += ": " + row.Advisory()
		}
		if !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	return notes, "", err
}
