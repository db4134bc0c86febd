package findings

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/remediation/internal/versions"
)

// Subject is a package, and the records in OSV's schema that may be about it.
type Subject struct {
	Ecosystem, Package, ManifestPath string
	// Version, if set, leaves out the records that do not affect it.
	Version string
	Records []json.RawMessage
}

// FromOSV returns the findings that records make of packages, as [Read] would.
func FromOSV(subjects []Subject) (Report, error) {
	c := &collector{}
	for _, s := range subjects {
		for _, record := range s.Records {
			seen, isLive := recordOf(gjson.ParseBytes(record), Finding{Ecosystem: s.Ecosystem, Package: s.Package, ManifestPath: s.ManifestPath}, s.Version)
			parsed, err := versions.ParseRange(strings.Join(seen.ranges, " || "))
			if len(seen.ranges) > 0 && (s.Version == "" || err != nil || versions.For(seen.Ecosystem).Contains(parsed, s.Version)) {
				c.seeRecord(seen, isLive)
			}
		}
	}
	return c.finish()
}

func (c *collector) seeRecord(s sighting, isLive bool) {
	if isLive {
		c.see(s)
	} else {
		c.leaveOut(s.Package, s.ids[0], isWithdrawn)
	}
}

// systems begin the names that OSV has for operating systems.
var systems = strings.Fields("alma alpaquita alpine android bellsoft bitnami chainguard cleanstart debian echo linux mageia minimos openeuler opensuse photon red rocky suse ubuntu wolfi")

func (c *collector) osvScanner(results gjson.Result) {
	for _, result := range results.Array() {
		source := result.Get("source")
		for _, entry := range result.Get("packages").Array() {
			keys := entry.Map()
			f := Finding{Ecosystem: keys["package"].Get("ecosystem").Str, Package: keys["package"].Get("name").Str}
			if cmp.Or(source.Get("type").Str, "lockfile") == "lockfile" {
				f.ManifestPath = source.Get("path").Str
			}
			scores := map[string]float64{}
			for _, group := range keys["groups"].Array() {
				scores[group.Get("ids.0").Str] = group.Get("max_severity").Float()
			}
			for _, record := range keys["vulnerabilities"].Array() {
				switch id, name := record.Get("id").Str, strings.ToLower(f.Ecosystem); {
				case source.Get("type").Str == "os" || slices.ContainsFunc(systems, func(system string) bool { return strings.HasPrefix(name, system) }):
					c.leaveOut(f.Package, id, isSystems)
				case name == "git" || name == "":
					c.leaveOut(f.Package, id, "it is matched by a commit, and not by a package's version")
				default:
					s, isLive := recordOf(record, f, keys["package"].Get("version").Str)
					s.Severity = cmp.Or(s.Severity, severityOf(scores[id]))
					c.seeRecord(s, isLive)
				}
			}
		}
	}
}

// severityOf names the band of a CVSS score.
func severityOf(score float64) string {
	switch {
	case score >= 9:
		return "critical"
	case score >= 7:
		return "high"
	case score >= 4:
		return "medium"
	case score > 0:
		return "low"
	}
	return ""
}

// govulncheck takes one message. A record comes before its findings, and one that has none is not about this version.
func (c *collector) govulncheck(message map[string]gjson.Result) {
	if record := message["osv"]; record.Exists() {
		c.goRecords[record.Get("id").Str] = record
	} else if finding := message["finding"]; finding.Exists() {
		id := finding.Get("osv").Str
		s, isLive := recordOf(c.goRecords[id], Finding{Ecosystem: "go", Package: finding.Get("trace.0.module").Str}, finding.Get("trace.0.version").Str)
		s.ids[0], s.fixes = id, append(s.fixes, finding.Get("fixed_version").Str)
		c.seeRecord(s, isLive)
	}
}

// recordOf reads what a record says of one package.
func recordOf(record gjson.Result, f Finding, installed string) (s sighting, isLive bool) {
	keys := record.Map()
	f.Severity = keys["database_specific"].Get("severity").Str
	f, _ = f.Clean() // for its spelling
	s = sighting{Finding: f, installed: installed, ids: append([]string{keys["id"].Str}, texts(keys["aliases"])...)}
	if strings.HasPrefix(s.ids[0], "MAL-") {
		s.Severity = cmp.Or(s.Severity, "critical")
	}
	for _, affected := range keys["affected"].Array() {
		if ecosystem, name := Spell(affected.Get("package.ecosystem").Str, affected.Get("package.name").Str); ecosystem != f.Ecosystem || name != f.Package {
			continue
		}
		before := len(s.ranges)
		for _, r := range affected.Get("ranges").Array() {
			if r.Get("type").Str != "GIT" {
				s.addEvents(r.Get("events").Array())
			}
		}
		// GitHub puts the end here when no release has the fix.
		if last, end := len(s.ranges)-1, affected.Get("database_specific.last_known_affected_version_range").Str; last >= before && end != "" && !strings.Contains(s.ranges[last], "<") {
			s.ranges[last] += ", " + end
		}
		scheme := versions.For(f.Ecosystem)
		ranged, _ := versions.ParseRange(strings.Join(s.ranges[before:], " || "))
		for _, version := range texts(affected.Get("versions")) {
			if scheme.Valid(version) && !scheme.Contains(ranged, version) {
				s.ranges = append(s.ranges, "= "+version)
			}
		}
	}
	return s, keys["withdrawn"].Str == ""
}

// addEvents sorts them first, as the schema says to.
func (s *sighting) addEvents(list []gjson.Result) {
	type event struct{ kind, version string }
	var events []event
	for _, item := range list {
		item.ForEach(func(kind, version gjson.Result) bool {
			events = append(events, event{kind.Str, version.Str})
			return false
		})
	}
	scheme := versions.For(s.Ecosystem)
	isFirst := func(e event) int { return map[bool]int{true: -1}[e.version == "0"] }
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Or(isFirst(a)-isFirst(b), scheme.Compare(a.version, b.version)) })
	open := ""
	for _, e := range events {
		switch sign := map[string]string{"fixed": "< ", "last_affected": "<= "}[e.kind]; {
		case e.kind == "introduced":
			open = cmp.Or(open, ">= "+e.version)
		case sign != "" && open != "":
			if open != ">= "+e.version || e.kind != "fixed" {
				s.ranges = append(s.ranges, open+", "+sign+e.version)
			}
			if open = ""; e.kind == "fixed" {
				s.fixes = append(s.fixes, e.version)
			}
		}
	}
	if open != "" {
		s.ranges = append(s.ranges, open)
	}
}
