package remediation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// target is a group, checked, with the driver for it.
type target struct {
	ecosystem.Vulnerability
	driver ecosystem.Driver
	// ageDays is how old its releases must be.
	ageDays int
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
	if t.ageDays = f.opts.Policy.releaseAgeDays(group); t.ageDays > 0 {
		t.Before = time.Now().AddDate(0, 0, -t.ageDays)
	}
	if i := slices.IndexFunc(f.opts.Ecosystems, func(d ecosystem.Driver) bool { return d.Name() == group.Ecosystem }); i >= 0 {
		t.driver = f.opts.Ecosystems[i]
	} else if t.driver = (driverless{group.Ecosystem, t.Manifests}); f.opts.Agent == nil {
		err = fmt.Errorf("there is no driver for the ecosystem %q, and no coding agent is configured", group.Ecosystem)
	}
	return t, err
}

// mountPoints are where scanners in containers are given a repository.
var mountPoints = []string{"app", "code", "project", "repo", "scan", "src", "work", "workspace"}

// target also finds the files that a scanner named by their paths on its own machine.
func (s *Source) target(group findings.Group) (target, error) {
	t, err := s.fixer.target(group)
	for i, named := range t.Manifests {
		top, below, _ := strings.Cut(named, "/")
		isOurs := len(s.files.Paths(func(name string) bool { return strings.HasPrefix(name, top+"/") })) > 0
		for rest, more := below, !isOurs; more; _, rest, more = strings.Cut(rest, "/") {
			// One directory too many is more likely one of the repository's that is gone.
			if s.files[rest].IsRegular() && (rest != below || slices.Contains(mountPoints, top)) {
				t.Manifests[i] = rest
				break
			}
		}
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
