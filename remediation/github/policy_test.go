package github_test

import (
	"slices"
	"testing"

	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/internal/fixtest"
)

func TestThePolicyHoldsFixesBackWithItsReason(t *testing.T) {
	w := newWorld(t, false)
	row := func(patched, severity, id string) findings.Finding {
		return findings.Finding{Ecosystem: "npm", Package: "leaf", PatchedVersion: patched, Severity: severity, CVEID: id}
	}
	ignore := func(entry remediation.Ignore) remediation.Policy {
		entry.Reason = "not reachable"
		return remediation.Policy{Ignore: []remediation.Ignore{entry}}
	}
	for _, c := range []struct {
		remediation.Policy
		rows []findings.Finding
		// says is why it is skipped, or else the version that it goes to.
		says string
	}{
		{remediation.Policy{MinSeverity: "high"}, []findings.Finding{row("1.0.1", "moderate", "")}, "its severity is below high"},
		{remediation.Policy{MinSeverity: "high"}, []findings.Finding{row("1.0.1", "", ""), row("1.0.2", "low", "")}, "1.0.1"},
		{ignore(remediation.Ignore{Advisory: "cve-1", Until: "2999-01-01"}), []findings.Finding{row("1.0.1", "", "CVE-1")}, "ignored until 2999-01-01: not reachable"},
		{ignore(remediation.Ignore{Advisory: "CVE-1", Until: "2020-01-01"}), []findings.Finding{row("1.0.1", "", "CVE-1")}, "1.0.1"},
		{ignore(remediation.Ignore{Advisory: "CVE-2"}), []findings.Finding{row("1.0.1", "", "CVE-1"), row("1.0.2", "", "CVE-2")}, "1.0.1"},
		{ignore(remediation.Ignore{Package: "le*", Repo: "acme/*"}), []findings.Finding{row("1.0.1", "", "")}, "ignored: not reachable"},
		{ignore(remediation.Ignore{Package: "leaf", Repo: "other/*"}), []findings.Finding{row("1.0.1", "", "")}, "1.0.1"},
		{remediation.Policy{MinReleaseAgeDays: 3, CriticalReleaseAgeDays: new(0)}, []findings.Finding{row("1.0.2", "high", "")}, "leaf 1.0.2 is younger than the policy's 3 days until"},
		{remediation.Policy{MinReleaseAgeDays: 3, CriticalReleaseAgeDays: new(0)}, []findings.Finding{row("1.0.2", "critical", "")}, "1.0.2"},
		{remediation.Policy{MinReleaseAgeDays: 3}, []findings.Finding{row("1.0.4", "", "")}, "1.0.4"},
		{remediation.Policy{MaxMajorJump: new(1)}, []findings.Finding{row("3.0.0", "", "")}, "from 1.0.0 to 3.0.0, and the policy's max_major_jump is 1"},
		{remediation.Policy{MaxMajorJump: new(1)}, []findings.Finding{row("2.0.0", "", "")}, "2.0.0"},
	} {
		w.opts.Policy = c.Policy
		r := w.run(remediation.Request{Repo: "acme/app", Findings: c.rows, DryRun: true})[0]
		if r.Status == skipped {
			testkit.Contains(t, r.Detail, c.says)
		}
		testkit.Equal(t, r.Status == fixed && r.Branch == stem+c.says && slices.Equal(r.VersionsAfter, []string{c.says}), len(c.says) == 5)
	}
}

func TestABundleIsOnePullRequest(t *testing.T) {
	inBothModes(t, func(t *testing.T, w *world) {
		w.repo.SetChecks(func(string) githubtest.Checks {
			return githubtest.Checks{Runs: []githubtest.CheckRun{{Name: "test", State: "success"}}}
		})
		w.fix("1.0.1", fixed)
		req := remediation.Request{Repo: "acme/app", Bundle: true, Findings: slices.Concat(leaf("1.0.1"), fixtest.Rows("npm", "absent", "< 2.0.0"), fixtest.Rows("npm", "bark", "< 1.0.1"), fixtest.Rows("npm", "root", "< 1.0.2"))}
		results := w.run(req, remediation.NotAffected, fixed, skipped, fixed)
		testkit.Equal(t, []int{results[0].PRNumber, results[1].PRNumber, results[2].PRNumber, results[3].PRNumber}, []int{0, 2, 1, 2})
		testkit.Equal(t, w.pushPlace().Show(results[1].Branch, "deps.txt"), "leaf 1.0.0\nbark 1.0.1\nroot 1.0.2\n")
		testkit.Equal(t, w.pushPlace().Git("log", "--format=%s", "trunk.."+results[1].Branch), "Bump 2 dependencies")
		testkit.Contains(t, w.repo.Pulls()[1].Body, "bark from 1.0.0 to 1.0.1", "root from 1.0.0 to 1.0.2")

		// It answers only for what it holds, and nothing is upgraded again.
		opened := w.sandboxes.Load()
		w.run(req, remediation.NotAffected, skipped, skipped, skipped)
		testkit.Equal(t, w.sandboxes.Load(), opened+1)

		// New findings give a new one, in its place.
		req.Findings = append(req.Findings, fixtest.Rows("npm", "root", "< 1.0.3")...)
		w.run(req, remediation.NotAffected, fixed, skipped, fixed)
		pulls := w.repo.Pulls()
		testkit.Equal(t, []bool{pulls[0].Closed, pulls[1].Closed, pulls[2].Closed}, []bool{false, true, false})
	})
}
