package findings_test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

const row = `{"ecosystem": "npm", "package": "leaf", "vulnerable_version_range": "< 1.0.1", "patched_version": "1.0.1", "cve_id": null, "score": 9.8}`

var leaf = findings.Finding{Ecosystem: "npm", Package: "leaf", VulnerableVersionRange: "< 1.0.1", PatchedVersion: "1.0.1"}

func TestReadTakesFilesAsTheyAreSaved(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("[" + row + "]")
	testkit.Must(t, err)
	for name, text := range map[string]string{
		"array":         "[" + row + "]",
		"details":       `[{"details": ` + row + `}]`,
		"one object":    row,
		"Windows":       "\uFEFF[\r\n" + row + "\r\n]\r\n",
		"UTF-16":        utf16,
		"case, padding": strings.NewReplacer(`"ecosystem": "npm"`, `"Ecosystem": " NPM "`, `"< 1.0.1"`, `"<\u00a01.0.1"`).Replace(row),
	} {
		t.Run(name, func(t *testing.T) {
			rows, err := findings.Read(strings.NewReader(text))
			testkit.Must(t, err)
			testkit.Equal(t, rows.Findings, []findings.Finding{leaf})
		})
	}
}

func TestBadRowIsReportedWithPositionAndReason(t *testing.T) {
	with := func(key, value string) string {
		return strings.TrimSuffix(row, "}") + fmt.Sprintf(", %q: %s}", key, value)
	}
	for bad, reason := range map[string]string{
		`7`:                                     "it is a JSON number, not an object",
		`null`:                                  "it has none of the keys",
		`{"details": {"package": 1}}`:           "package is a JSON number",
		`{"package": "leaf"}`:                   "ecosystem is missing; vulnerable_version_range and patched_version are both missing",
		with("patched_version", `1.10`):         "patched_version is a JSON number",
		with("patched_version", `"1.0, 2.0"`):   `patched_version "1.0, 2.0" is not one version`,
		with("package", `"--registry=x"`):       "package",
		with("package", `"a; rm -rf $(x)"`):     "package",
		with("package", `"a/../b"`):             "package",
		with("repo", `"https://u:made-up@h/r"`): "repo is not of the form owner/name",
		with("repo", `"a/.."`):                  "repo",
		with("default_branch", `"--upload"`):    "default_branch",
		with("default_branch", `"a..b"`):        "default_branch",
		with("manifest_path", `"../go.mod"`):    "manifest_path",

		with("vulnerable_version_range", `"< 0.3.x"`):              `vulnerable_version_range "< 0.3.x": "0.3.x" is not a version`,
		with("vulnerable_version_range", `"old ones"`):             `vulnerable_version_range "old ones": want comparisons`,
		with("vulnerable_version_range", `"< 1.0, >= 2.0, < 2.2"`): `vulnerable_version_range "< 1.0, >= 2.0, < 2.2": it has two bounds`,
	} {
		rows, err := findings.Read(strings.NewReader("[\n" + row + ",\n\n" + bad + ",\n" + row + "]"))
		testkit.ErrorSays(t, err, "row 2 (line 4): "+reason)
		testkit.Equal(t, rows.Findings, []findings.Finding{leaf, leaf})
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestBadFile(t *testing.T) {
	for want, r := range map[string]io.Reader{
		"it is empty":              strings.NewReader(" \n"),
		"line 3 is not valid JSON": strings.NewReader("[\n" + row + ",\n]"),
		"line 2 is not valid JSON": strings.NewReader("[" + row + "]\n]"),
		"line 4 is not valid JSON": strings.NewReader(row + "\n\n\n{"),
		"exceeded max depth":       strings.NewReader(strings.Repeat("[", 100_000)),
		"and 50 more bad rows":     strings.NewReader(strings.Repeat("{}\n", 100)),
		"limit of 512 MiB":         endless{},
	} {
		_, err := findings.Read(r)
		testkit.ErrorSays(t, err, want)
	}
}

func ExampleGroups() {
	rows, _ := findings.Read(strings.NewReader(`[
		{"repo": "acme/api", "ecosystem": "npm", "package": "leaf", "patched_version": "1.0.1"},
		{"repo": "acme/api", "ecosystem": "golang", "package": "example.test/leaf", "patched_version": "0.3.8"},
		{"repo": "Acme/API", "ecosystem": "npm", "package": "leaf", "patched_version": "2.0.4"}
	]`))
	groups, _ := findings.Groups(rows.Findings)
	for _, group := range groups {
		fmt.Println(group.Repo, group.Ecosystem, group.Package, len(group.Findings))
	}
	// Output:
	// acme/api go example.test/leaf 1
	// acme/api npm leaf 2
}
