package remediation

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/remediation/tree"
)

// weakened begins each note of a test that is deleted or skipped.
const weakened = "TESTS WEAKENED? "

var (
	testFile = regexp.MustCompile(`(^|/)(tests?|__tests__|specs?|e2e)/|(^|[/._-])(test|spec)s?\.\w+$|(^|/)(test_[^/]*|conftest)\.py$|Tests?\.(java|kt|cs|php)$`)
	testCase = regexp.MustCompile(`(?m)^func (Test|Fuzz|Example)\w*\(|^\s*(it|test)(\.\w+)?\s*[('"]|^\s*(async )?def test|^\s*(@Test\b|#\[(\w+::)?test\]|\[(Fact|Test)\]|public function test)`)
	// A test that is singled out skips all the others.
	testSkip = regexp.MustCompile(`(?m)\.[Ss]kip(f|Now|Test)?\(|^//go:build|\b(it|test|describe|suite)\.(skip|todo|only)\b|\b[xf](it|test|describe)\b\s*[('"]|\bskip:\s*[^f\s]|` +
		`@(pytest\.mark\.(skip|xfail)|unittest\.(skip|expectedFailure)|Disabled\b|Ignore\b)|#\[ignore|\bSkip\s*=|markTestSkipped|^\s*(skip|pending)\b`)
)

// weakenedTests calls out tests that a patch deletes or skips. It knows the usual spellings, and no more.
func (s *Source) weakenedTests(ctx context.Context, on revision, after tree.Tree, changed []string) (notes []string, err error) {
	suspects := slices.DeleteFunc(slices.Clone(changed), func(name string) bool {
		return s.fixer.isVendored(name) || !testFile.MatchString(name) && path.Ext(name) != ".rs" && path.Base(name) != "package.json"
	})
	before, err := on.git.Load(ctx, on.files, suspects)
	for _, name := range before.Paths(func(string) bool { return true }) {
		was, now := before[name].Data, after[name].Data
		lost := func(pattern *regexp.Regexp) int {
			return len(pattern.FindAllIndex(was, -1)) - len(pattern.FindAllIndex(now, -1))
		}
		switch {
		case path.Base(name) == "package.json":
			if gjson.GetBytes(was, "scripts.test").Str != gjson.GetBytes(now, "scripts.test").Str {
				notes = append(notes, weakened+"The test script of "+name+" is changed")
			}
		case !after[name].IsRegular() && testFile.MatchString(name):
			notes = append(notes, weakened+name+" is deleted")
		case lost(testSkip) < 0:
			notes = append(notes, weakened+name+" skips more than it did")
		case lost(testCase) > 0:
			notes = append(notes, weakened+fmt.Sprintf("%s loses %d of its tests", name, lost(testCase)))
		}
	}
	return notes, err
}
