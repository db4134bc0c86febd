package remediation

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/disarm"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

var advisoryID = regexp.MustCompile(`CVE-\d{4}-\d{4,10}|GHSA(-[0-9a-z]{4}){3}`)

// quiet takes the IDs of advisories out of an agent's text, unless they may be named.
func (f *Fixer) quiet(text string) string {
	if f.opts.NameAdvisories {
		return text
	}
	return advisoryID.ReplaceAllString(text, "an advisory")
}

// subject words the commit and the pull request's title.
func subject(r Result, v ecosystem.Vulnerability) string {
	const most = 200
	from := slices.DeleteFunc(slices.Clone(r.VersionsBefore), func(version string) bool { return slices.Contains(r.VersionsAfter, version) })
	to := slices.DeleteFunc(slices.Clone(r.VersionsAfter), v.Affects)
	text := fmt.Sprintf("Bump %s from %s to %s", r.Package, strings.Join(from, ", "), strings.Join(to, ", "))
	if len(from) == 0 || len(to) == 0 || len(text) > most {
		text = "Bump " + r.Package
	}
	return disarm.Line(text, most)
}

// pullRequestBody reads as a routine bump. It is made of what was planned and
// proved, and holds no text of an advisory.
func pullRequestBody(r Result, about []findings.Finding, withAdvisories bool) string {
	var body strings.Builder
	list := func(heading string, items []string) {
		// Four lists of this size stay far below GitHub's limit of 65,536 characters.
		mostItems, mostLength := 25, 500
		if heading == "Bumps" && r.Ecosystem == bundleEcosystem {
			mostItems, mostLength = 100, 150
		}
		if len(items) > mostItems {
			items = append(items[:mostItems:mostItems], fmt.Sprintf("and %d more", len(items)-mostItems))
		}
		if len(items) > 0 {
			fmt.Fprintf(&body, "**%s**\n\n", heading)
			for _, item := range items {
				fmt.Fprintf(&body, "- %s\n", disarm.Markdown(item, mostLength))
			}
			body.WriteString("\n")
		}
	}
	var changes, advisories []string
	for _, c := range r.Changes {
		move := fmt.Sprintf("%s from %s to %s, in %s", c.Package, c.From, c.To, c.File)
		if c.From == "" {
			move = fmt.Sprintf("%s, in %s", c.Package, c.File)
		} else if c.To == "" {
			move = fmt.Sprintf("%s %s is no longer needed, in %s", c.Package, c.From, c.File)
		}
		changes = append(changes, move)
	}
	notes := r.Notes
	switch r.Status {
	case Partial:
		notes = append([]string{"Not every copy could be moved. The versions are now " + strings.Join(r.VersionsAfter, ", ")}, notes...)
	case Unverified:
		notes, r.Lockfiles = append([]string{"Check the new version yourself: " + r.Detail}, notes...), nil
	}
	for _, row := range about {
		if id := cmp.Or(row.CVEID, row.GHSAID); withAdvisories && id != "" && advisoryID.FindString(id) == id && !slices.Contains(advisories, id) {
			advisories = append(advisories, id)
		}
	}
	list("Bumps", slices.Compact(changes))
	list("Worth a look", notes)
	list("Checked after the change", r.Lockfiles)
	list("Advisories", advisories)
	if r.Strategy == ecosystem.Agent {
		body.WriteString("**A coding agent worked on this change.** Nobody has checked its account:\n\n" + disarm.Quote(cmp.Or(r.AgentReport, "It gave none."), 4000) + "\n")
	}
	body.WriteString("Close this pull request to decline this version. If you push to its branch, the branch is yours and will be left alone.\n")
	return body.String()
}
