package remediation

import (
	"encoding/base64"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/internal/seeded"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

const planted = "made-up-token-0123456789"

func file(text string) tree.File   { return tree.File{Mode: tree.Regular, Data: []byte(text)} }
func link(target string) tree.File { return tree.File{Mode: tree.Symlink, Data: []byte(target)} }

func pass(g Gate, before tree.Tree, patch tree.Patch) error {
	if err := g.checkShape(before, patch, redact.Set{}.With(planted)); err != nil {
		return err
	}
	return g.checkProtected(before.Apply(patch), patch.Paths(), nil)
}

func TestGate(t *testing.T) {
	gate, deleted := Gate{MaxFiles: 3, MaxBytes: 100, Allow: []string{".github/ISSUE_TEMPLATE/", "*/AGENTS.md"}}, tree.File{Mode: tree.Deleted}
	before := tree.Tree{
		"go.mod": file(""), "src/a.go": file(""), "lib": {Mode: tree.Submodule, ID: "1"}, ".github/workflows/ci.yml": file(""),
		"old": link("/etc"), "via": link("hop/../x"), "CLAUDE.md": link("docs/rules.md"), "docs/rules.md": file(""),
	}
	for _, c := range []struct {
		patch   tree.Patch
		refusal string
	}{
		{tree.Patch{"go.mod": file("x"), "src/b.go": file(""), "src/up": link("../go.mod")}, ""},
		{tree.Patch{"src/a.go": deleted, "src": file("was a directory")}, ""},
		{tree.Patch{".github/ISSUE_TEMPLATE/bug.md": file(""), "src/AGENTS.md": file(""), "vendor/x/.gitmodules": file("")}, ""},
		{tree.Patch{"a": file(""), "b": file(""), "c": file(""), "d": file("")}, "the limit is 3"},
		{tree.Patch{"a": file(strings.Repeat("x", 60)), "b": file(strings.Repeat("x", 60))}, "limit of 100 bytes"},
		{tree.Patch{"../x": file("")}, "not a plain path"},
		{tree.Patch{"/etc/x": file("")}, "not a plain path"},
		{tree.Patch{`a\..\..\x`: file("")}, "not a plain path"},
		{tree.Patch{".g\u200cit/config": file("")}, "not a plain path"},
		{tree.Patch{"a\nM 100644 inline b": file("")}, "not a plain path"},
		{tree.Patch{".git/hooks/pre-push": file("")}, "inside .git"},
		{tree.Patch{"src/.GIT. /config": file("")}, "inside .git"},
		{tree.Patch{"GIT~1/config": file("")}, "inside .git"},
		{tree.Patch{"l": link("../x")}, "leads out"},
		{tree.Patch{"l": link("/etc/passwd")}, "leads out"},
		{tree.Patch{"l": link(".git/config")}, "leads out"},
		{tree.Patch{"l": link("old/passwd")}, "leads out"},
		{tree.Patch{"hop": link(".")}, `"via" leads out`},
		{tree.Patch{"old/cron": file("")}, "clashes"},
		{tree.Patch{"GO.MOD": file("")}, "clashes"},
		{tree.Patch{"lib": deleted}, "submodule"},
		{tree.Patch{"new": {Mode: tree.Submodule}}, "submodule"},
		{tree.Patch{".gitmodules": file("")}, "submodule"},
		{tree.Patch{"a": {Mode: "040000"}}, "unknown mode"},
		{tree.Patch{".github": deleted}, "is not a file"},
		{tree.Patch{".github/workflows/ci.yml": deleted}, "protected"},
		{tree.Patch{".gitlab-ci.yml": file("")}, "protected"},
		{tree.Patch{"docs/CODEOWNERS": file("")}, "protected"},
		{tree.Patch{"a/b/agents.md": file("")}, "protected"},
		{tree.Patch{"src/.claude": link("../docs")}, "protected"},
		{tree.Patch{"docs/rules.md": file("obey")}, "protected"},
		{tree.Patch{"a": file("x=" + planted)}, "secrets"},
		{tree.Patch{"a": file(base64.StdEncoding.EncodeToString([]byte("x=" + planted)))}, "secrets"},
		{tree.Patch{planted: file("")}, `secrets, in "[redacted]"`},
	} {
		if err := pass(gate, before, c.patch); c.refusal != "" {
			testkit.ErrorSays(t, err, c.refusal)
		} else if err != nil {
			t.Error(err)
		}
	}
}

// The judge is the operating system: what the gate passes is written to disk,
// and os.Root must find nothing there that leaves the directory.
func TestWhatTheGatePassesStaysInside(t *testing.T) {
	joined := func(parts ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(parts), 1, 3), func(p []string) string { return strings.Join(p, "/") })
	}
	name := rapid.OneOf(joined("a", "b"), joined("a", "b", "c"), joined("a", "b", "..", ".git", ".github"))
	content := rapid.OneOf(rapid.Map(joined("a", "b", "c", ".", ".."), link), rapid.Map(joined("text", "more", "text", planted), file))
	newDir, passed := t.TempDir, 0
	seeded.Check(t, func(t *rapid.T) {
		patch := rapid.MapOfN(name, content, 1, 3).Draw(t, "patch")
		if pass(Gate{MaxFiles: 10, MaxBytes: 1000}, tree.Tree{}, patch) != nil {
			return
		}
		passed++
		root, err := os.OpenRoot(newDir())
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = root.Close() }()
		for name, f := range patch {
			if strings.Contains(name+"/", ".git/") || strings.HasPrefix(name, ".github") || strings.Contains(string(f.Data), planted) {
				t.Fatalf("%s passed", name)
			}
			if err = root.MkdirAll(filepath.Dir(name), 0o755); err == nil && f.Mode == tree.Symlink {
				err = root.Symlink(string(f.Data), name)
			} else if err == nil {
				err = root.WriteFile(name, f.Data, 0o644)
			}
			if err != nil {
				t.Fatalf("%s cannot be written: %v", name, err)
			}
		}
		for name := range patch {
			if _, err := fs.Stat(root.FS(), name); err != nil && strings.Contains(err.Error(), "escapes") {
				t.Fatal(err)
			}
		}
	})
	if passed < 20 {
		t.Errorf("only %d patches passed, which tests little", passed)
	}
}
