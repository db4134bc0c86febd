package findings_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

func record(id, ecosystem, name, events, more string) string {
	return fmt.Sprintf(`{"id": %q, "affected": [{"package": {"ecosystem": %q, "name": %q}, "ranges": [{"type": "GIT", "events": [{"introduced": "abc"}]}, {"type": "ECOSYSTEM", "events": [%s]}]}]%s}`, id, ecosystem, name, events, more)
}

func alert(state, withdrawn string) string {
	return `{"state": "` + state + `", "html_url": "https://hub.test/acme/app/security/dependabot/1", "dependency": {"package": {"ecosystem": "npm", "name": "leaf"}, "manifest_path": "yarn.lock"},
	"security_vulnerability": {"severity": "high", "vulnerable_version_range": "< 1.5.0", "first_patched_version": {"identifier": "1.5.0"}},
	"security_advisory": {"ghsa_id": "GHSA-a", "cve_id": null, "withdrawn_at": ` + withdrawn + `, "vulnerabilities": [
		{"package": {"ecosystem": "npm", "name": "leaf"}, "vulnerable_version_range": ">= 2.0.0, < 2.3.0"}, {"package": {"ecosystem": "npm", "name": "twig"}, "vulnerable_version_range": "< 9"}]}}`
}

// reports each have what they must give: rows, and then what is left out.
var reports = map[string][]string{
	"[" + alert("open", "null") + "]\n[" + alert("dismissed", "null") + "," + alert("open", `"2026-01-01"`) + "]": {
		"acme/app npm leaf yarn.lock: < 1.5.0 || >= 2.0.0, < 2.3.0 -> 1.5.0 [GHSA-a] high", "leaf GHSA-a: the alert is closed, as dismissed", "leaf GHSA-a: the advisory was withdrawn",
	},
	`{"results": [{"source": {"path": "C:\\src\\app\\uv.lock", "type": "lockfile"}, "packages": [
		{"package": {"ecosystem": "PyPI", "name": "Acme.Web_Kit", "version": "2.0"}, "groups": [{"ids": ["PYSEC-1"], "max_severity": "9.8"}], "vulnerabilities": [` +
		record("PYSEC-1", "PyPI", "acme-web-kit", `{"introduced": "2.0"}, {"fixed": "2.3"}, {"introduced": "0"}, {"fixed": "1.5"}`, `, "aliases": ["CVE-1"]`) + "," +
		record("GHSA-a", "PyPI", "acme_web_kit", `{"introduced": "2.0"}, {"last_affected": "2.3"}`, `, "aliases": ["CVE-1"], "database_specific": {"severity": "MODERATE"}`) + "," +
		record("GHSA-b", "PyPI", "acme-web-kit", `{"introduced": "0"}`, `, "withdrawn": "2026-01-01"`) + `]},
		{"package": {"ecosystem": "Debian:12", "name": "zlib", "version": "1:1.2"}, "vulnerabilities": [{"id": "DSA-1"}]}]}]}`: {
		"pip acme-web-kit C:/src/app/uv.lock: < 1.5 || >= 2.0, < 2.3 || >= 2.0, <= 2.3 -> 2.3 [GHSA-a CVE-1 PYSEC-1] critical",
		"acme-web-kit GHSA-b: the advisory was withdrawn", "zlib DSA-1: it belongs to the operating system",
	},
	`{"SchemaVersion": 2, "Results": [{"Target": "alpine", "Class": "os-pkgs", "Vulnerabilities": [{"VulnerabilityID": "CVE-1", "PkgName": "musl"}]},
		{"Target": "go.mod", "Type": "gomod", "Vulnerabilities": [
			{"VulnerabilityID": "CVE-2", "PkgName": "example.test/m", "InstalledVersion": "v1.2.0", "FixedVersion": "2.0.1, 1.1.9, 1.3.4, v1.2.7", "Severity": "UNKNOWN"},
			{"VulnerabilityID": "CVE-3", "PkgName": "example.test/m", "InstalledVersion": "v1.2.0", "Severity": "LOW"}, {"VulnerabilityID": "CVE-4", "PkgName": "stdlib", "InstalledVersion": "1.20"}]}]}`: {
		"go example.test/m go.mod: >= 1.2.0, < 1.2.7 || >= 1.3.0, < 1.3.4 || >= 2.0.0, < 2.0.1 -> 1.2.7 [CVE-2]", "go example.test/m go.mod: >= 1.2.0 ->  [CVE-3] low",
		"musl CVE-1: it belongs", "stdlib CVE-4: it is in Go's standard library",
	},
	`{"matches": [
		{"vulnerability": {"id": "GHSA-a", "severity": "High", "fix": {"versions": ["1.2.6"]}}, "relatedVulnerabilities": [{"id": "CVE-1"}], "matchDetails": [{"found": {"versionConstraint": ">=1.0.0,<1.2.6 (semver)"}}],
		 "artifact": {"name": "leaf", "version": "1.2.0", "type": "npm", "locations": [{"path": "/web/yarn.lock"}]}},
		{"vulnerability": {"id": "CVE-2", "severity": "Negligible"}, "matchDetails": [{"found": {"versionConstraint": "<= 2021-02-18 (unknown)"}}], "artifact": {"name": "twig", "version": "2.3.8", "type": "npm"}},
		{"vulnerability": {"id": "CVE-3"}, "artifact": {"name": "curl", "type": "deb"}}]}`: {
		"npm leaf web/yarn.lock: >= 1.0.0, < 1.2.6 -> 1.2.6 [GHSA-a CVE-1] high", "npm twig : >= 2.3.8 ->  [CVE-2] low", "curl CVE-3: it belongs",
	},
	`{"config": {"protocol_version": "v1.0.0"}} {"progress": {}}
	{"osv": ` + record("GO-1", "Go", "example.test/m", `{"introduced": "0"}, {"fixed": "0.3.7"}`, "") + `} {"osv": ` + record("GO-2", "Go", "example.test/m", `{"introduced": "0"}, {"fixed": "0.1.0"}`, "") + `}
	{"finding": {"osv": "GO-1", "fixed_version": "v0.3.7", "trace": [{"module": "example.test/m", "version": "v0.3.0"}]}}
	{"finding": {"osv": "GO-1", "fixed_version": "v0.3.7", "trace": [{"module": "example.test/m", "version": "v0.3.0", "function": "F"}, {"module": "app"}]}}
	{"finding": {"osv": "GO-3", "trace": [{"module": "stdlib", "version": "v1.20.0"}]}}`: {"go example.test/m : < 0.3.7 -> 0.3.7 [GO-1]", "stdlib GO-3: it is in Go's"},
	`{"auditReportVersion": 2, "vulnerabilities": {"mid": {"via": ["leaf"], "range": "*"},
		"leaf": {"via": [{"name": "leaf", "url": "https://hub.test/advisories/GHSA-a", "severity": "moderate", "range": ">=4.0.0 <4.3.1"}, {"name": "leaf", "severity": "low", "range": "<=5.0.0"}]}}}`: {
		"npm leaf : >= 4.0.0, < 4.3.1 -> 4.3.1 [GHSA-a] medium", "npm leaf : <= 5.0.0 ->  [] low",
	},
	`{"metadata": {}, "advisories": {"7": {"module_name": "leaf", "vulnerable_versions": "<1.2.6", "cves": ["CVE-1"], "severity": "critical"}}}`: {"npm leaf : < 1.2.6 -> 1.2.6 [CVE-1] critical"},

	"Open findings\r\n;;\r\n Package ;ECOSYSTEM;Vulnerable Version Range;note\r\n\r\nleaf;npm;>= 1.0.0, < 1.2.6;\"a;\r\nb\"\r\n;;;\r\n": {"npm leaf : >= 1.0.0, < 1.2.6 ->  []"},
	"\"ecosystem\",\"package\",\"patched_version\"\nPyPI, Leaf_Kit,1.10\n":                                                              {"pip leaf-kit :  -> 1.10 []"},

	"[]": nil, "ecosystem\tpackage\n": nil, `{"results": null}`: nil, `{"SchemaVersion": 2, "ArtifactName": "."}`: nil, `{"matches": []}`: nil,
	`{"auditReportVersion": 2, "vulnerabilities": {}}`: nil, `{"config": {"protocol_version": "v1.0.0"}}`: nil,
}

func TestEachFormatIsRecognised(t *testing.T) {
	for text, want := range reports {
		report, err := findings.Read(strings.NewReader(text))
		testkit.Must(t, err)
		var got []string
		for _, f := range report.Findings {
			got = append(got, strings.TrimSpace(fmt.Sprintf("%s %s %s %s: %s -> %s %v %s", f.Repo, f.Ecosystem, f.Package, f.ManifestPath, f.VulnerableVersionRange, f.PatchedVersion, f.IDs(), f.Severity)))
		}
		for _, left := range report.LeftOut {
			line := left.Package + " " + left.Advisory + ": " + left.Reason
			if len(got) < len(want) && strings.HasPrefix(line, want[len(got)]) {
				line = want[len(got)]
			}
			got = append(got, line)
		}
		testkit.Equal(t, got, want)
	}
}

func TestWhatIsNoReportIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"npm warn something\n{}":                                      "neither CSV with the columns ecosystem and package, nor JSON",
		`{"error": {"code": "ENOLOCK", "summary": "No lockfile"}}`:    `no report, but an error: "No lockfile"`,
		`{"message": "Bad credentials", "status": "401"}`:             "Bad credentials",
		`{"results": [], "errors": [{"message": "it failed"}]}`:       "is not from Dependabot",
		`{"results": {"a": [1]}}`:                                     "is not from Dependabot",
		`{"runs": [], "version": "2.1.0"}`:                            "is not from Dependabot",
		`{"results": [{"package": "leaf", "status": "fixed"}]}`:       "none of the keys",
		"ecosystem,package,vulnerable_version_range\nnpm,a,>= 1, < 2": "row 1 (line 2): it has 4 cells",
		"ecosystem,package,Package\n":                                 "twice",
		"title\necosystem,package\nnpm,\"a":                           "line 3 is not valid CSV",
	} {
		_, err := findings.Read(strings.NewReader(text))
		testkit.ErrorSays(t, err, want)
	}
}

func TestCSVAsPeopleSaveIt(t *testing.T) {
	const clean = "ecosystem,package,vulnerable_version_range\nnpm,leaf,< 1.0.1\n"
	for _, text := range []string{strings.ReplaceAll(clean, "\n", "\r"), "[Draft] Findings\n" + clean, strings.Replace(clean, "vulnerable_version_range", "VulnerableVersionRange", 1)} {
		report, err := findings.Read(strings.NewReader(text))
		testkit.Must(t, err)
		testkit.Equal(t, report.Findings, []findings.Finding{{Ecosystem: "npm", Package: "leaf", VulnerableVersionRange: "< 1.0.1"}})
	}
}

// FuzzRead holds that whatever is read is clean, and so fit for a command line and a branch.
func FuzzRead(f *testing.F) {
	for text := range reports {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		report, _ := findings.Read(strings.NewReader(text))
		if _, err := findings.Groups(report.Findings); err != nil {
			t.Error(err)
		}
	})
}

// BenchmarkRead reads 100,000 findings in each format, and a tenth of that. Both ratios should be near 10.
func BenchmarkRead(b *testing.B) {
	for name, f := range map[string][4]string{
		"rows":        {"", `{"ecosystem": "npm", "package": "leaf", "patched_version": "1.0.1"}`, "\n", ""},
		"CSV":         {"ecosystem,package,patched_version\n", "npm,leaf,1.0.1", "\n", ""},
		"Dependabot":  {"[", alert("open", "null"), ",", "]"},
		"OSV-Scanner": {`{"results": [{"source": {"path": "/x/yarn.lock"}, "packages": [`, `{"package": {"ecosystem": "npm", "name": "leaf", "version": "1.0.0"}, "vulnerabilities": [` + record("GHSA-a", "npm", "leaf", `{"introduced": "0"}, {"fixed": "1.0.1"}`, "") + "]}", ",", "]}]}"},
		"Trivy":       {`{"SchemaVersion": 2, "Results": [{"Type": "npm", "Vulnerabilities": [`, `{"VulnerabilityID": "CVE-1", "PkgName": "leaf", "InstalledVersion": "1.0.0", "FixedVersion": "1.0.1"}`, ",", "]}]}"},
		"Grype":       {`{"matches": [`, `{"vulnerability": {"id": "CVE-1"}, "artifact": {"name": "leaf", "version": "1.0.0", "type": "npm"}}`, ",", "]}"},
		"govulncheck": {`{"config": {"protocol_version": "v1"}}`, `{"finding": {"osv": "GO-1", "fixed_version": "v1.0.1", "trace": [{"module": "leaf", "version": "v1.0.0"}]}}`, "\n", ""},
		"npm audit":   {`{"auditReportVersion": 2, "vulnerabilities": {`, `"leaf": {"via": [{"range": "<1.0.1"}]}`, ",", "}}"},
	} {
		measure := func(b *testing.B, n int) (seconds, bytes float64) {
			items := make([]string, n)
			for i := range items {
				items[i] = strings.ReplaceAll(f[1], "leaf", fmt.Sprint("leaf", i))
			}
			text := f[0] + strings.Join(items, f[2]) + f[3]
			var before, after runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&before)
			start := time.Now()
			report, err := findings.Read(strings.NewReader(text))
			if seconds = time.Since(start).Seconds(); err != nil || len(report.Findings) != n {
				b.Fatal(len(report.Findings), err)
			}
			runtime.ReadMemStats(&after)
			return seconds, float64(after.TotalAlloc - before.TotalAlloc)
		}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				tenthSeconds, tenthBytes := measure(b, 10_000)
				seconds, bytes := measure(b, 100_000)
				b.ReportMetric(seconds, "s/100k")
				b.ReportMetric(seconds/tenthSeconds, "time-ratio")
				b.ReportMetric(bytes/tenthBytes, "memory-ratio")
			}
		})
	}
}
