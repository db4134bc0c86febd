package findings

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

func texts(list gjson.Result) (found []string) {
	for _, item := range list.Array() {
		found = append(found, item.String())
	}
	return found
}

var alertURL = regexp.MustCompile(`/([^/]+/[^/]+)/security/dependabot/\d+$`)

func (c *collector) dependabot(alert map[string]gjson.Result) {
	advisory, own, pkg := alert["security_advisory"].Map(), alert["security_vulnerability"], alert["dependency"].Get("package")
	s := sighting{
		Finding: Finding{
			Repo: alert["repository"].Get("full_name").Str, Ecosystem: pkg.Get("ecosystem").Str, Package: pkg.Get("name").Str,
			ManifestPath: alert["dependency"].Get("manifest_path").Str, Severity: cmp.Or(own.Get("severity").Str, advisory["severity"].Str),
		},
		ids: []string{advisory["ghsa_id"].Str, advisory["cve_id"].Str}, fixes: texts(own.Get("first_patched_version.identifier")), ranges: []string{own.Get("vulnerable_version_range").Str},
	}
	if match := alertURL.FindStringSubmatch(alert["html_url"].Str); match != nil {
		s.Repo = cmp.Or(s.Repo, match[1])
	}
	// Its other ranges count too, so that the fix does not land in one of them.
	for _, other := range advisory["vulnerabilities"].Array() {
		r := other.Get("vulnerable_version_range").Str
		if other.Get("package.name").Str == s.Package && other.Get("package.ecosystem").Str == s.Ecosystem && !slices.Contains(s.ranges, r) {
			s.ranges = append(s.ranges, r)
		}
	}
	switch state := cmp.Or(alert["state"].Str, "open"); {
	case advisory["withdrawn_at"].Str != "":
		c.leaveOut(s.Package, s.ids[0], isWithdrawn)
	case state != "open":
		c.leaveOut(s.Package, s.ids[0], "the alert is closed, as "+state)
	default:
		c.see(s)
	}
}

var fixedVersion = regexp.MustCompile(`v?\d[\w.+~!-]*`)

func (c *collector) trivy(results gjson.Result) {
	for _, result := range results.Array() {
		keys := result.Map()
		kind, target := keys["Type"].Str, keys["Target"].Str
		// These are found as they are installed, and have no manifest.
		if slices.Contains([]string{"node-pkg", "python-pkg", "gemspec", "jar", "gobinary", "rustbinary"}, kind) {
			target = ""
		}
		for _, item := range keys["Vulnerabilities"].Array() {
			v := item.Map()
			if keys["Class"].Str == "os-pkgs" {
				c.leaveOut(v["PkgName"].Str, v["VulnerabilityID"].Str, isSystems)
				continue
			}
			c.see(sighting{
				Finding:   Finding{Ecosystem: kind, Package: v["PkgName"].Str, ManifestPath: target, Severity: v["Severity"].Str},
				installed: v["InstalledVersion"].Str, ids: append([]string{v["VulnerabilityID"].Str}, texts(v["VendorIDs"])...), fixes: fixedVersion.FindAllString(v["FixedVersion"].Str, -1),
			})
		}
	}
}

func (c *collector) grype(report map[string]gjson.Result) {
	for _, item := range report["matches"].Array() {
		match := item.Map()
		v, artifact := match["vulnerability"].Map(), match["artifact"].Map()
		s := sighting{
			Finding:   Finding{Ecosystem: artifact["type"].Str, Package: artifact["name"].Str, ManifestPath: artifact["locations"].Get("0.path").Str, Severity: v["severity"].Str},
			installed: artifact["version"].Str, ids: append([]string{v["id"].Str}, texts(match["relatedVulnerabilities"].Get("#.id"))...), fixes: texts(v["fix"].Get("versions")),
		}
		if slices.Contains([]string{"deb", "rpm", "apk", "alpm", "portage", "nix", "binary", "linux-kernel", "msrc-kb", "bitnami", "homebrew"}, s.Ecosystem) {
			c.leaveOut(s.Package, s.ids[0], isSystems)
			continue
		}
		if group := artifact["metadata"].Get("pomGroupID").Str; group != "" {
			s.Package = group + ":" + s.Package
		}
		if strings.Contains(s.ManifestPath, "node_modules/") || path.Ext(s.ManifestPath) == "" && !strings.HasPrefix(path.Base(s.ManifestPath), "Gemfile") {
			s.ManifestPath = "" // an installed package, or a program
		}
		for _, constraint := range texts(match["matchDetails"].Get("#.found.versionConstraint")) {
			constraint, _, _ = strings.Cut(constraint, " (")
			if constraint = strings.Replace(constraint, "none", "*", 1); !slices.Contains(s.ranges, constraint) {
				s.ranges = append(s.ranges, constraint)
			}
		}
		c.see(s)
	}
}

var upperBound = regexp.MustCompile(`<\s*(\d[^\s|,]*)\s*$`)

// npmAudit also reads the older form, which npm 6 and pnpm write.
func (c *collector) npmAudit(report map[string]gjson.Result) {
	see := func(pkg, affected string, advisory gjson.Result) {
		s := sighting{Finding: Finding{Ecosystem: "npm", Package: pkg, Severity: advisory.Get("severity").Str}, ranges: []string{affected}, ids: texts(advisory.Get("cves"))}
		if id := path.Base(advisory.Get("url").Str); strings.HasPrefix(id, "GHSA-") {
			s.ids = append(s.ids, id)
		}
		if match := upperBound.FindStringSubmatch(affected); match != nil {
			s.fixes = match[1:]
		}
		c.see(s)
	}
	report["vulnerabilities"].ForEach(func(name, entry gjson.Result) bool {
		// A name in place of an advisory only points to the package that is at fault.
		for _, via := range entry.Get("via").Array() {
			if via.IsObject() {
				see(cmp.Or(via.Get("name").Str, name.Str), via.Get("range").Str, via)
			}
		}
		return true
	})
	report["advisories"].ForEach(func(_, advisory gjson.Result) bool {
		see(advisory.Get("module_name").Str, advisory.Get("vulnerable_versions").Str, advisory)
		return true
	})
}
