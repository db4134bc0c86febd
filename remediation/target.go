package remediation

import (
	"context"
	"errors"
	"slices"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// target is a group, checked, with the driver for it.
type target struct {
	ecosystem.Vulnerability
	driver ecosystem.Driver
}

// target checks a group again, because it may have come from a payload.
func (f *Fixer) target(group findings.Group) (t target, err error) {
	groups, err := findings.Groups(group.Findings)
	if err != nil {
		return t, err
	}
	if len(groups) == 0 || slices.ContainsFunc(groups, func(g findings.Group) bool { return g.Ecosystem != group.Ecosystem || g.Package != group.Package }) {
		return t, errors.New("the group's findings are not about its package")
	}
	if t.driver, err = f.driver(group.Ecosystem); err != nil {
		return t, err
	}
	group.Findings = nil
	for _, g := range groups {
		group.Findings = append(group.Findings, g.Findings...)
	}
	t.Vulnerability, err = ecosystem.NewVulnerability(group)
	return t, err
}

// copies returns every copy in files, and those of them that are affected.
func (t target) copies(ctx context.Context, files tree.Tree) (all, affected []ecosystem.Copy, err error) {
	all, err = t.driver.Installed(ctx, files, t.Vulnerability)
	for _, c := range all {
		if t.Affects(c.Version) {
			affected = append(affected, c)
		}
	}
	return all, affected, err
}
