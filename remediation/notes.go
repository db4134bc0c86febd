package remediation

import (
	"fmt"
	"slices"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
)

func majorJumps(changes []ecosystem.Change) (notes []string) {
	for _, c := range changes {
		note := fmt.Sprintf("%s crosses a major version, from %s to %s", c.Package, c.From, c.To)
		if c.From != "" && c.To != "" && versions.Major(c.From) != versions.Major(c.To) && !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	return notes
}

// belowPatched points out a finding whose range and patched version disagree about the new version.
func belowPatched(group findings.Group, changes []ecosystem.Change) (notes []string) {
	for _, row := range group.Findings {
		v, err := ecosystem.NewVulnerability(findings.Group{Ecosystem: group.Ecosystem, Findings: []findings.Finding{row}})
		for _, c := range changes {
			note := fmt.Sprintf("%s is outside the vulnerable range, but below the patched version that a finding names, %s", c.To, row.PatchedVersion)
			if err == nil && c.Package == group.Package && c.To != "" && v.Affects(c.From) && v.Compare(c.To, row.PatchedVersion) < 0 && !slices.Contains(notes, note) {
				notes = append(notes, note)
			}
		}
	}
	return notes
}

// offPlan points out an agent that did not take the version that it was given.
func offPlan(p *Proposal, held []string) (notes []string) {
	for _, c := range p.Changes {
		note := fmt.Sprintf("the least change is %s %s, and the agent chose otherwise", c.Package, c.To)
		if p.ByAgent && c.Package == p.Group.Package && c.To != "" && !slices.Contains(held, c.To) && !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	return notes
}

// otherFiles points out changes to files that no package manager keeps.
func (s *Source) otherFiles(changed []string) []string {
	return versions.AlsoMoved("the patch", slices.DeleteFunc(slices.Clone(changed), s.fixer.isKnown))
}
