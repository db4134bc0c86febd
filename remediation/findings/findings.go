// Package findings reads, checks and groups reports of vulnerable dependencies.
//
// Start with [Read].
package findings

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
)

// Finding says that some versions of a package are vulnerable.
type Finding struct {
	// Repo is owner/name. It may be empty when the repository is given elsewhere.
	Repo string `json:"repo,omitempty"`
	// Ecosystem is named as GitHub names it: "go", "npm", "pip" and so on.
	Ecosystem string `json:"ecosystem"`
	// Package is the package's name, or for Go the module's path.
	Package string `json:"package"`
	// ManifestPath is where the scanner saw the package, and may begin with the
	// directory that it scanned. Other manifests are searched and fixed too.
	ManifestPath string `json:"manifest_path"`
	// VulnerableVersionRange is comparisons, such as ">= 1.0.0, < 1.2.6", with
	// "||" between alternatives. Empty means everything below PatchedVersion.
	VulnerableVersionRange string `json:"vulnerable_version_range"`
	// PatchedVersion is the first fixed version, if there is one.
	PatchedVersion string `json:"patched_version"`
	// GHSAID and CVEID identify the advisory.
	GHSAID string `json:"ghsa_id"`
	CVEID  string `json:"cve_id"`
	// OtherIDs are more of its IDs, between spaces.
	OtherIDs string `json:"other_ids,omitempty"`
	// Severity is "critical", "high", "medium" or "low", or empty if it is not known.
	Severity string `json:"severity"`
	// DefaultBranch is the branch to fix. Empty means the repository's HEAD.
	DefaultBranch string `json:"default_branch,omitempty"`
}

var (
	ecosystemName = regexp.MustCompile(`^[a-z][a-z0-9._ -]{0,39}$`)
	packageName   = regexp.MustCompile(`^[A-Za-z0-9@_][A-Za-z0-9@._/:+~\[\]-]{0,299}$`)
	notInPyPIName = regexp.MustCompile(`[-_.]+`)
	ecosystems    = synonyms(map[string]string{
		"go": "golang gomod go-module gobinary", "npm": "yarn pnpm bun node-pkg", "pip": "pypi python python-pkg poetry pipenv uv", "rust": "cargo crates.io rust-crate rustbinary",
		"rubygems": "gem bundler gemspec", "composer": "packagist php-composer composer-vendor", "maven": "pom gradle sbt jar java-archive",
		"nuget": "dotnet dotnet-core packages-props", "erlang": "hex", "pub": "dart-pub", "swift": "swifturl",
	})
	severities = synonyms(map[string]string{"medium": "moderate", "low": "negligible info", "": "unknown none"})
)

func synonyms(words map[string]string) func(string) string {
	meanings := map[string]string{}
	for meaning, others := range words {
		for other := range strings.FieldsSeq(others) {
			meanings[other] = meaning
		}
	}
	return func(word string) string {
		if meaning, ok := meanings[strings.ToLower(word)]; ok {
			return meaning
		}
		return strings.ToLower(word)
	}
}

// Spell returns an ecosystem's name and a package's as findings have them.
func Spell(ecosystem, pkg string) (string, string) {
	switch ecosystem = ecosystems(ecosystem); ecosystem {
	case "pip":
		pkg, _, _ = strings.Cut(pkg, "[")
		pkg = notInPyPIName.ReplaceAllString(strings.ToLower(pkg), "-")
	case "composer":
		pkg = strings.ToLower(pkg)
	}
	return ecosystem, pkg
}

// IDs returns all that the advisory is known by.
func (f Finding) IDs() []string { return strings.Fields(f.GHSAID + " " + f.CVEID + " " + f.OtherIDs) }

// Advisory returns the first of [Finding.IDs], or "".
func (f Finding) Advisory() string { return cmp.Or(f.IDs()...) }

// Weight orders severities: 4 for critical, down to 0 for one that is not known.
func Weight(severity string) int {
	return slices.Index([]string{"low", "medium", "high", "critical"}, severities(severity)) + 1
}

// Clean returns f in its one spelling, or says everything that is wrong with it.
func (f Finding) Clean() (Finding, error) {
	var faults []string
	check := func(ok bool, format string, args ...any) {
		if !ok {
			faults = append(faults, fmt.Sprintf(format, args...))
		}
	}
	for _, field := range []*string{
		&f.Repo, &f.Ecosystem, &f.Package, &f.ManifestPath, &f.VulnerableVersionRange,
		&f.PatchedVersion, &f.GHSAID, &f.CVEID, &f.OtherIDs, &f.Severity, &f.DefaultBranch,
	} {
		*field = strings.Join(strings.FieldsFunc(*field, unicode.IsSpace), " ")
	}
	f.Ecosystem, f.Package = Spell(f.Ecosystem, f.Package)
	f.Severity = severities(f.Severity)
	if f.ManifestPath != "" {
		f.ManifestPath = strings.TrimPrefix(path.Clean(strings.ReplaceAll(f.ManifestPath, `\`, "/")), "/")
	}

	// The value is not repeated: a URL here may hold a password.
	check(f.Repo == "" || names.IsRepo(f.Repo), "repo is not of the form owner/name")
	check(f.Ecosystem != "", "ecosystem is missing")
	check(f.Ecosystem == "" || ecosystemName.MatchString(f.Ecosystem), "ecosystem %.80q is not a name", f.Ecosystem)
	check(f.Package != "", "package is missing")
	check(f.Package == "" || packageName.MatchString(f.Package) && fs.ValidPath(f.Package), "package %.80q is not a package name", f.Package)
	check(f.ManifestPath == "" || fs.ValidPath(f.ManifestPath), "manifest_path %.80q is not a path inside the repository", f.ManifestPath)
	check(f.DefaultBranch == "" || names.IsBranch(f.DefaultBranch), "default_branch %.80q is not a branch name", f.DefaultBranch)
	check(f.PatchedVersion == "" || versions.Plausible(f.PatchedVersion), "patched_version %.80q is not one version", f.PatchedVersion)
	check(f.VulnerableVersionRange != "" || f.PatchedVersion != "", "vulnerable_version_range and patched_version are both missing")
	if f.VulnerableVersionRange != "" {
		r, err := versions.ParseRange(f.VulnerableVersionRange)
		if f.Ecosystem == "go" || f.Ecosystem == "npm" || f.Ecosystem == "pip" {
			err = cmp.Or(err, versions.For(f.Ecosystem).Check(r))
		}
		check(err == nil, "vulnerable_version_range %.80q: %v", f.VulnerableVersionRange, err)
	}
	if faults != nil {
		return f, errors.New(strings.Join(faults, "; "))
	}
	return f, nil
}

// Group is the findings that one fix answers.
type Group struct {
	Repo      string    `json:"repo"`
	Ecosystem string    `json:"ecosystem"`
	Package   string    `json:"package"`
	Findings  []Finding `json:"findings"`
}

// Weight is the highest [Weight] among the findings.
func (g Group) Weight() (highest int) {
	for _, row := range g.Findings {
		highest = max(highest, Weight(row.Severity))
	}
	return highest
}

// Groups cleans rows and groups them by repository, ecosystem and package, in
// that order. Repositories are compared without regard to case, as on GitHub.
// The error names each bad row.
func Groups(rows []Finding) ([]Group, error) {
	rows = slices.Clone(rows)
	var bad badRows
	for i, row := range rows {
		var err error
		if rows[i], err = row.Clean(); err != nil {
			bad.add(fmt.Sprintf("row %d", i+1), err)
		}
	}
	if err := bad.err(); err != nil {
		return nil, err
	}
	order := func(a, b Finding) int {
		return cmp.Or(cmp.Compare(strings.ToLower(a.Repo), strings.ToLower(b.Repo)), cmp.Compare(a.Ecosystem, b.Ecosystem), cmp.Compare(a.Package, b.Package))
	}
	slices.SortStableFunc(rows, order)
	var groups []Group
	for i, row := range rows {
		if i == 0 || order(rows[i-1], row) != 0 {
			groups = append(groups, Group{Repo: row.Repo, Ecosystem: row.Ecosystem, Package: row.Package})
		}
		last := &groups[len(groups)-1]
		last.Findings = append(last.Findings, row)
	}
	return groups, nil
}

// badRows gathers faults into one error of bounded length.
type badRows struct {
	shown []error
	count int
}

func (b *badRows) add(position string, err error) {
	const most = 50
	if b.count++; b.count <= most {
		b.shown = append(b.shown, fmt.Errorf("%s: %w", position, err))
	}
}

func (b *badRows) err() error {
	if more := b.count - len(b.shown); more > 0 {
		return errors.Join(append(b.shown, fmt.Errorf("and %d more bad rows", more))...)
	}
	return errors.Join(b.shown...)
}
