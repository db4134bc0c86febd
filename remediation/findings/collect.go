package findings

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/internal/plaintext"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
)

// The reasons to leave a finding out that several formats share.
const (
	isWithdrawn = "the advisory was withdrawn"
	isSystems   = "it belongs to the operating system or an image, not to the repository"
	isGoItself  = "it is in Go's standard library or toolchain; upgrade Go"
)

// collector turns what any format says into a [Report].
type collector struct {
	Report
	bad badRows
	// position names what is being read, for errors.
	position string
	// merged has the index of a row under each ID of its advisory.
	merged map[sightingKey]int
	left   map[LeftOut]bool
	// goRecords are the advisories so far of govulncheck's stream.
	goRecords map[string]gjson.Result
}

// sighting is one advisory about one copy of a package, in a scanner's own spelling.
type sighting struct {
	Finding
	// installed is the copy's version, if the scanner says.
	installed string
	ids       []string
	// ranges are alternatives. With none, they follow from installed and fixes.
	ranges, fixes []string
}

type sightingKey struct{ repo, ecosystem, pkg, manifest, copy, id string }

// row takes one of our own rows as it is.
func (c *collector) row(f Finding, err error) {
	if err == nil {
		f, err = f.Clean()
	}
	if err != nil {
		c.bad.add(c.position, err)
	} else if !c.leavesOutGo(f) {
		c.Findings = append(c.Findings, f)
	}
}

func (c *collector) leavesOutGo(f Finding) bool {
	isGo := f.Ecosystem == "go" && slices.Contains([]string{"stdlib", "toolchain", "std"}, f.Package)
	if isGo {
		c.leaveOut(f.Package, f.Advisory(), isGoItself)
	}
	return isGo
}

func (c *collector) leaveOut(pkg, advisory, reason string) {
	brief := func(text string) string {
		return plaintext.Cut(strings.Join(strings.Fields(plaintext.Clean(text)), " "), 300)
	}
	entry := LeftOut{brief(pkg), brief(advisory), brief(reason)}
	if c.left == nil {
		c.left = map[LeftOut]bool{}
	}
	if !c.left[entry] {
		c.left[entry], c.LeftOut = true, append(c.LeftOut, entry)
	}
}

func (c *collector) see(s sighting) {
	s.ids = slices.DeleteFunc(s.ids, func(id string) bool { return id == "" })
	s.Finding, _ = s.withIDs(s.ids).Clean() // for its spelling; it is checked once it is whole
	if c.leavesOutGo(s.Finding) {
		return
	}
	s.settle()
	f, err := s.Clean()
	if err != nil {
		c.bad.add(plaintext.Cut(plaintext.Clean(cmp.Or(s.Advisory(), c.position)+" of "+s.Package), 200), err)
		return
	}
	key, at := sightingKey{f.Repo, f.Ecosystem, f.Package, f.ManifestPath, cmp.Or(strings.TrimPrefix(s.installed, "v"), f.VulnerableVersionRange), ""}, len(c.Findings)
	ids := f.IDs()
	if len(ids) == 0 {
		ids = []string{f.VulnerableVersionRange}
	}
	for _, key.id = range ids {
		if known, ok := c.merged[key]; ok {
			at = known
		}
	}
	if at == len(c.Findings) {
		c.Findings = append(c.Findings, f)
	} else {
		c.Findings[at] = c.Findings[at].merge(f)
	}
	if c.merged == nil {
		c.merged = map[sightingKey]int{}
	}
	for _, key.id = range ids {
		c.merged[key] = at
	}
}

// settle sets the range and the patched version. Whatever the scanner's ranges say, the copy that it saw is in them.
func (s *sighting) settle() {
	scheme := versions.For(s.Ecosystem)
	if s.installed = strings.TrimSuffix(strings.TrimPrefix(s.installed, "v"), "+incompatible"); !scheme.Valid(s.installed) {
		s.installed = ""
	}
	var fixes []string
	for _, fix := range s.fixes {
		if fix = strings.TrimPrefix(fix, "v"); versions.Plausible(fix) && (s.installed == "" || scheme.Compare(fix, s.installed) > 0) {
			fixes = append(fixes, fix)
		}
	}
	slices.SortStableFunc(fixes, scheme.Compare)
	s.PatchedVersion, s.VulnerableVersionRange = cmp.Or(fixes...), strings.Join(s.ranges, " || ")
	parsed, err := versions.ParseRange(s.VulnerableVersionRange)
	if err = cmp.Or(err, scheme.Check(parsed)); err == nil {
		s.VulnerableVersionRange = parsed.String()
	}
	switch {
	case err != nil && (s.installed != "" || len(s.ranges) == 0):
		s.VulnerableVersionRange = impliedRange(scheme, s.installed, fixes)
	case s.installed != "" && !scheme.Contains(parsed, s.installed):
		s.VulnerableVersionRange += " || = " + s.installed
	}
}

// impliedRange reads a list of fixed versions: each after the first closes a hole that began with its own release line.
func impliedRange(scheme versions.Scheme, installed string, fixes []string) string {
	low := ">= " + cmp.Or(installed, "0")
	if len(fixes) == 0 {
		return low
	}
	holes := []string{strings.TrimPrefix(low+", < "+fixes[0], ">= 0, ")}
	for i, fix := range fixes[1:] {
		parts := append(strings.SplitN(fix, ".", 3), "0")
		line := parts[0] + ".0.0"
		if scheme.Compare(line, fixes[i]) <= 0 {
			line = parts[0] + "." + parts[1] + ".0"
		}
		if scheme.Valid(line) && scheme.Compare(fixes[i], line) < 0 && scheme.Compare(line, fix) < 0 {
			holes = append(holes, ">= "+line+", < "+fix)
		}
	}
	return strings.Join(holes, " || ")
}

// withIDs gives each kind of ID its place.
func (f Finding) withIDs(ids []string) Finding {
	for _, id := range ids {
		switch {
		case slices.Contains(f.IDs(), id):
		case f.GHSAID == "" && strings.HasPrefix(id, "GHSA-"):
			f.GHSAID = id
		case f.CVEID == "" && strings.HasPrefix(id, "CVE-"):
			f.CVEID = id
		case len(f.OtherIDs) < 1000:
			f.OtherIDs = strings.TrimSpace(f.OtherIDs + " " + id)
		}
	}
	return f
}

// merge joins two accounts of one advisory, and believes the worse of each.
func (f Finding) merge(other Finding) Finding {
	for alternative := range strings.SplitSeq(other.VulnerableVersionRange, " || ") {
		if !strings.Contains(" || "+f.VulnerableVersionRange+" || ", " || "+alternative+" || ") {
			f.VulnerableVersionRange += " || " + alternative
		}
	}
	if f.PatchedVersion == "" || other.PatchedVersion != "" && versions.For(f.Ecosystem).Compare(other.PatchedVersion, f.PatchedVersion) > 0 {
		f.PatchedVersion = other.PatchedVersion
	}
	if Weight(other.Severity) > Weight(f.Severity) {
		f.Severity = other.Severity
	}
	return f.withIDs(other.IDs())
}

func (c *collector) finish() (Report, error) { return c.Report, c.bad.err() }
