package githubtest

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Alert is a Dependabot alert.
type Alert struct {
	Ecosystem, Package, Manifest string
	// Range and Patched describe the copy that raised the alert.
	Range, Patched string
	// OtherRanges maps the advisory's other ranges of the package to their patched versions.
	OtherRanges map[string]string
	GHSAID      string
	CVEID       string
	// Severity defaults to "high", and State to "open".
	Severity, State string
	Withdrawn       bool
}

// SetAlerts replaces the repository's alerts.
func (r *Repo) SetAlerts(alerts ...Alert) {
	defer r.server.lock()()
	r.alerts = alerts
}

func listAlerts(x *exchange) (int, any) {
	var found []object
	for _, name := range slices.Sorted(maps.Keys(x.server.repos)) {
		r := x.server.repos[name]
		if r != x.repo && (x.repo != nil || !strings.EqualFold(r.owner(), x.PathValue("org")) || !x.who.sees(r)) {
			continue
		}
		for i, a := range r.alerts {
			if a.State = cmp.Or(a.State, "open"); cmp.Or(x.URL.Query().Get("state"), a.State) == a.State {
				if found = append(found, r.renderAlert(i+1, a)); x.repo == nil {
					// An organisation's listing has the repository in brief, with no default branch.
					brief := r.render()
					delete(brief, "default_branch")
					found[len(found)-1]["repository"] = brief
				}
			}
		}
	}
	return http.StatusOK, page(x, "after", found, func(o object) object { return o })
}

func (r *Repo) renderAlert(number int, a Alert) object {
	pkg, severity, when := object{"ecosystem": a.Ecosystem, "name": a.Package}, cmp.Or(a.Severity, "high"), stamp(time.Unix(1e9, 0))
	vulnerability := func(versions, patched string) object {
		o := object{"package": pkg, "severity": severity, "vulnerable_version_range": versions, "first_patched_version": nil}
		if patched != "" {
			o["first_patched_version"] = object{"identifier": patched}
		}
		return o
	}
	all := []object{vulnerability(a.Range, a.Patched)}
	for _, versions := range slices.Sorted(maps.Keys(a.OtherRanges)) {
		all = append(all, vulnerability(versions, a.OtherRanges[versions]))
	}
	advisory := object{
		"ghsa_id": a.GHSAID, "cve_id": orNull(a.CVEID), "severity": severity, "vulnerabilities": all, "withdrawn_at": nil, "cvss": object{"score": 0, "vector_string": nil},
	}.fill("", "summary description").fill([]object{}, "cwes identifiers references").fill(when, "published_at updated_at")
	if a.Withdrawn {
		advisory["withdrawn_at"] = when
	}
	return object{
		"number": number, "state": a.State, "dependency": object{"package": pkg, "manifest_path": a.Manifest}, "security_advisory": advisory, "security_vulnerability": all[0],
	}.fill(nil, "dismissed_at dismissed_by dismissed_reason dismissed_comment fixed_at").fill(r.url(), "url html_url").fill(when, "created_at updated_at")
}
