// Package fixtest runs the whole job in tests, on real sandboxes.
package fixtest

import (
	"regexp"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// Rows returns a finding for each range. "< 1.2" implies the patched version 1.2.
func Rows(ecosystemName, pkg string, ranges ...string) (rows []findings.Finding) {
	for _, r := range ranges {
		_, patched, _ := strings.Cut(r, "< ")
		rows = append(rows, findings.Finding{Ecosystem: ecosystemName, Package: pkg, VulnerableVersionRange: r, PatchedVersion: patched})
	}
	return rows
}

func newFixer(t *testing.T, driver ecosystem.Driver) *remediation.Fixer {
	t.Helper()
	fixer, err := remediation.New(testkit.Driver(t, nil), &remediation.Options{Ecosystems: []ecosystem.Driver{driver}})
	testkit.Must(t, err)
	return fixer
}

// Fix fixes one package. The status must be want, and a branch must exist just if the status implies one.
func Fix(t *testing.T, driver ecosystem.Driver, repo *testkit.Repo, rows []findings.Finding, want remediation.Status) remediation.Result {
	t.Helper()
	results, err := newFixer(t, driver).Fix(t.Context(), remediation.Request{Repo: repo.Dir, Findings: rows})
	testkit.Must(t, err)
	if len(results) != 1 || results[0].Status != want {
		t.Fatalf("got %+v, want one result that is %s", results, want)
	}
	var branches []string
	if want == remediation.Fixed || want == remediation.Partial {
		branches = []string{results[0].Branch}
	}
	testkit.Equal(t, repo.Branches(), branches)
	return results[0]
}

// Forgery alters an honest patch. In it, "" deletes a file.
type Forgery struct {
	// Alter changes the contents of the patch; original returns a file of the base.
	Alter func(patch map[string]string, original func(name string) string)
	// Refusal is part of the error that the forgery must get.
	Refusal string
}

// Replace is the forgery that rewrites what a regular expression matches in a changed file.
func Replace(file, pattern, replacement, refusal string) Forgery {
	return Forgery{Refusal: refusal, Alter: func(patch map[string]string, _ func(string) string) {
		patch[file] = regexp.MustCompile(pattern).ReplaceAllString(patch[file], replacement)
	}}
}

// Set is the forgery that gives a file new content.
func Set(file, content, refusal string) Forgery {
	return Forgery{Refusal: refusal, Alter: func(patch map[string]string, _ func(string) string) { patch[file] = content }}
}

// Revert is the forgery that leaves files as they were.
func Revert(refusal string, names ...string) Forgery {
	return Forgery{Refusal: refusal, Alter: func(patch map[string]string, original func(string) string) {
		for _, name := range names {
			patch[name] = original(name)
		}
	}}
}

// Forge makes an honest proposal, which must be proved, and checks that each forgery of it is refused.
func Forge(t *testing.T, driver ecosystem.Driver, repo *testkit.Repo, rows []findings.Finding, forgeries map[string]Forgery) {
	t.Helper()
	groups, err := findings.Groups(rows)
	testkit.Must(t, err)
	source, err := newFixer(t, driver).Fetch(t.Context(), repo.Dir, nil)
	testkit.Must(t, err)
	defer func() { testkit.Must(t, source.Close(t.Context())) }()
	honest, err := source.Propose(t.Context(), groups[0])
	testkit.Must(t, err)
	proof, err := source.Verify(t.Context(), honest)
	testkit.Must(t, err)
	testkit.Equal(t, proof.Result.Status, remediation.Fixed)

	for name, forgery := range forgeries {
		t.Run(name, func(t *testing.T) {
			contents := map[string]string{}
			forged := *honest
			forged.Patch = tree.Patch{}
			for path, file := range honest.Patch {
				contents[path] = string(file.Data)
			}
			forgery.Alter(contents, func(name string) string { return repo.Show("trunk", name) })
			for path, content := range contents {
				forged.Patch[path] = tree.File{Mode: tree.Regular, Data: []byte(content)}
				if content == "" {
					forged.Patch[path] = tree.File{Mode: tree.Deleted}
				}
			}
			_, err := source.Verify(t.Context(), &forged)
			testkit.ErrorSays(t, err, "verify phase: ", forgery.Refusal)
		})
	}
}
