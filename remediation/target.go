package remediation

import (
	"context"
	"errors"
	"fmt"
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
	group.Findings = nil
	for _, g := range groups {
		group.Findings = append(group.Findings, g.Findings...)
	}
	t.Vulnerability, err = ecosystem.NewVulnerability(group)
	if i := slices.IndexFunc(f.opts.Ecosystems, func(d ecosystem.Driver) bool { return d.Name() == group.Ecosystem }); i >= 0 {
		t.driver = f.opts.Ecosystems[i]
	} else if t.driver = (driverless{group.Ecosystem, t.Manifests}); f.opts.Agent == nil {
		err = fmt.Errorf("there is no driver for the ecosystem %q, and no coding agent is configured", group.Ecosystem)
	}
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
