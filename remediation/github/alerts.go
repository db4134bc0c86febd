package github

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-github/v66/github"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

// Alerts implements [forge.Alerter] with Dependabot's open alerts. Those whose
// advisory was withdrawn are left out, and logged.
func (f *Forge) Alerts(ctx context.Context, scope string) (rows []findings.Finding, err error) {
	if !names.IsRepo(scope) && !names.IsOwner(scope) {
		return nil, fmt.Errorf("%q is not owner/name or the name of an organisation", scope)
	}
	alerts, err := f.listAlerts(ctx, scope)
	if err != nil {
		return nil, fmt.Errorf("reading the Dependabot alerts of %s: %w", scope, err)
	}
	var faults []error
	var spoilt []findings.Finding
	for _, alert := range alerts {
		repo := cmp.Or(alert.GetRepository().GetFullName(), scope)
		if advisory := alert.GetSecurityAdvisory(); advisory != nil && advisory.WithdrawnAt != nil {
			f.opts.Logger.InfoContext(ctx, "leaving out a withdrawn advisory", "repo", repo, "advisory", advisory.GetGHSAID())
			continue
		}
		for _, row := range rowsOf(repo, alert) {
			if row, err = row.Clean(); err != nil {
				faults, spoilt = append(faults, fmt.Errorf("alert %d of %s: %w", alert.GetNumber(), repo, err)), append(spoilt, row)
			} else {
				rows = append(rows, row)
			}
		}
	}
	// Without the row that could not be read, "fixed" might not be true of its package.
	return slices.DeleteFunc(rows, func(row findings.Finding) bool {
		return slices.ContainsFunc(spoilt, func(bad findings.Finding) bool { return bad.Repo == row.Repo && bad.Package == row.Package })
	}), errors.Join(faults...)
}

// listAlerts follows cursors, or the page numbers of an older Enterprise Server.
func (f *Forge) listAlerts(ctx context.Context, scope string) (all []*github.DependabotAlert, err error) {
	service := f.api.REST(scope).Dependabot
	opts := github.ListAlertsOptions{State: new("open"), ListCursorOptions: github.ListCursorOptions{PerPage: 100}}
	for seen := map[string]bool{}; ; {
		var alerts []*github.DependabotAlert
		var response *github.Response
		if owner, name, isRepo := strings.Cut(scope, "/"); isRepo {
			alerts, response, err = service.ListRepoAlerts(ctx, owner, name, &opts)
		} else {
			alerts, response, err = service.ListOrgAlerts(ctx, scope, &opts)
		}
		if err != nil {
			return nil, err
		}
		if all = append(all, alerts...); response.After == "" && response.NextPage == 0 {
			return all, nil
		}
		opts.After, opts.ListOptions.Page = response.After, response.NextPage
		position := fmt.Sprint(opts.After, " ", opts.ListOptions.Page)
		if seen[position] {
			return nil, errors.New("GitHub's pages run in a circle")
		}
		seen[position] = true
	}
}

// rowsOf returns an alert's own range, and then the advisory's other ranges of
// the package, so that the fix does not land in one of those. Only the first has
// a patched version, which is to name the branch.
func rowsOf(repo string, alert *github.DependabotAlert) []findings.Finding {
	own, advisory := alert.GetSecurityVulnerability(), alert.GetSecurityAdvisory()
	pkg := cmp.Or(alert.GetDependency().GetPackage(), own.GetPackage())
	row := findings.Finding{
		Repo: repo, Ecosystem: pkg.GetEcosystem(), Package: pkg.GetName(), ManifestPath: alert.GetDependency().GetManifestPath(),
		VulnerableVersionRange: own.GetVulnerableVersionRange(), PatchedVersion: own.GetFirstPatchedVersion().GetIdentifier(),
		GHSAID: advisory.GetGHSAID(), CVEID: advisory.GetCVEID(), Severity: cmp.Or(own.GetSeverity(), advisory.GetSeverity()),
	}
	rows := []findings.Finding{row}
	for _, other := range cmp.Or(advisory, &github.DependabotSecurityAdvisory{}).Vulnerabilities {
		samePackage := other.GetPackage().GetName() == row.Package && other.GetPackage().GetEcosystem() == row.Ecosystem
		if samePackage && other.GetVulnerableVersionRange() != own.GetVulnerableVersionRange() {
			row.VulnerableVersionRange, row.PatchedVersion = other.GetVulnerableVersionRange(), ""
			rows = append(rows, row)
		}
	}
	return rows
}
