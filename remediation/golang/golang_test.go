package golang_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/golang"
	"github.com/cofferdam/cofferdam/remediation/internal/fixtest"
)

const lib = "example.test/lib"

type files = testkit.Files

// world is a module proxy, and a repository that uses it.
type world struct {
	*testkit.GoProxy
	t    *testing.T
	repo *testkit.Repo
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	return &world{GoProxy: testkit.NewGoProxy(t), t: t}
}

func goMod(path string, lines ...string) string {
	return "module " + path + "\n\ngo 1.21\n\n" + strings.Join(lines, "\n") + "\n"
}

func imports(paths ...string) string {
	return "package lib\n\nimport (\n\t_ \"" + strings.Join(paths, "\"\n\t_ \"") + "\"\n)\n"
}

// app commits a tidy module that imports lib.
func (w *world) app(version string, lines ...string) {
	w.commit(files{"go.mod": goMod("example.test/app", append([]string{"require " + lib + " " + version}, lines...)...), "app.go": imports(lib)}, ".")
}

// commit makes the repository, after tidying the given modules.
func (w *world) commit(contents files, tidy ...string) {
	w.repo = testkit.NewRepo(w.t, contents)
	for _, dir := range tidy {
		w.Go(filepath.Join(w.repo.Dir, dir), "mod", "tidy")
	}
	w.repo.Commit(nil)
}

func (w *world) driver() *golang.Driver { return golang.New(&golang.Options{Proxy: w.URL + ",direct"}) }

func (w *world) fix(pkg string, want remediation.Status, ranges ...string) remediation.Result {
	w.t.Helper()
	return fixtest.Fix(w.t, w.driver(), w.repo, fixtest.Rows("go", pkg, ranges...), want)
}

// loads checks that each module on the branch finds all its packages, and that doing so changes nothing.
func (w *world) loads(branch string, tidy bool, dirs ...string) {
	w.t.Helper()
	clone := w.repo.Clone(branch)
	for _, dir := range dirs {
		if w.Go(filepath.Join(clone.Dir, dir), "list", "-deps", "./..."); tidy {
			w.Go(filepath.Join(clone.Dir, dir), "mod", "tidy")
		}
	}
	testkit.Equal(w.t, clone.Git("status", "--porcelain"), "")
}

func TestVersionChoice(t *testing.T) {
	const oldCommit, fixCommit = "v0.0.0-20240101000000-aaaaaaaaaaaa", "v0.0.0-20240301000000-bbbbbbbbbbbb"
	for name, c := range map[string]struct {
		installed        string
		listed, unlisted []string
		ranges           []string
		want             string
	}{
		"smallest":                     {"v1.4.0", []string{"v1.3.9", "v1.4.1", "v1.4.2", "v1.5.0"}, nil, []string{"< 1.4.1"}, "v1.4.1"},
		"pre-release is passed over":   {"v1.4.0", []string{"v1.4.1-rc.1", "v1.4.1", "v1.5.0"}, nil, []string{"< 1.4.1-rc.1"}, "v1.4.1"},
		"pre-release never goes down":  {"v1.0.0-alpha.95", []string{"v1.0.0-alpha.8.3", "v1.0.0-alpha.96"}, nil, []string{">= 1.0.0-alpha.9, < 1.0.0-alpha.96"}, "v1.0.0-alpha.96"},
		"pseudo-version with no tags":  {oldCommit, nil, []string{fixCommit}, []string{">= 0, < " + fixCommit[1:]}, fixCommit},
		"a tag beats a pseudo-version": {oldCommit, []string{"v0.1.0"}, []string{fixCommit}, []string{"< " + fixCommit[1:]}, "v0.1.0"},
		"incompatible":                 {"v1.9.0", nil, []string{"v2.2.0+incompatible"}, []string{"< 2.2.0"}, "v2.2.0+incompatible"},
		"unlisted patched version":     {"v1.0.0", []string{"v1.2.0"}, []string{"v1.0.1"}, []string{"< 1.0.1"}, "v1.0.1"},
		"patched version is not real":  {"v1.0.0", []string{"v1.2.0"}, nil, []string{"< 1.0.1"}, "v1.2.0"},
		"several ranges": {
			"v1.6.0", []string{"v1.5.0", "v1.8.0", "v1.8.1", "v1.8.2", "v1.9.0"}, nil,
			[]string{">= 0, < 1.5.0", ">= 1.6.0, < 1.8.0", ">= 1.7.0, < 1.8.2"}, "v1.8.2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.Publish(lib, nil, c.listed...)
			for _, version := range append(c.unlisted, c.installed) {
				if strings.HasSuffix(c.want, "+incompatible") && version == c.installed {
					w.Hide(lib, files{"go.mod": "module " + lib + "\n"}, version)
				} else {
					w.Hide(lib, nil, version)
				}
			}
			w.app(c.installed)
			result := w.fix(lib, remediation.Fixed, c.ranges...)
			testkit.Equal(t, [][]string{result.VersionsBefore, result.VersionsAfter}, [][]string{{c.installed}, {c.want}})
			testkit.Equal(t, w.repo.Show(result.Branch, "go.mod"), strings.Replace(w.repo.Show("trunk", "go.mod"), c.installed, c.want, 1))
			w.loads(result.Branch, true, ".")
		})
	}
}

func TestRetractedAndExcludedVersionsArePassedOver(t *testing.T) {
	w := newWorld(t)
	w.Publish(lib, nil, "v1.0.0", "v1.0.1", "v1.0.2", "v1.0.3")
	w.Publish(lib, files{"go.mod": goMod(lib, "retract v1.0.1")}, "v1.1.0")
	w.app("v1.0.0", "exclude "+lib+" v1.0.2")
	testkit.Equal(t, w.fix(lib, remediation.Fixed, "< 1.0.1").VersionsAfter, []string{"v1.0.3"})
}

func TestReleaseBetweenTheRangeAndThePatchedVersionIsPointedOut(t *testing.T) {
	w := newWorld(t)
	w.Publish(lib, nil, "v1.0.0", "v1.0.1", "v1.0.2")
	w.app("v1.0.0")
	rows := fixtest.Rows("go", lib, "= 1.0.0")
	rows[0].PatchedVersion = "1.0.2"
	testkit.Equal(t, fixtest.Fix(t, w.driver(), w.repo, rows, remediation.Fixed).Notes,
		[]string{"v1.0.1 is outside the vulnerable range, but below the patched version that a finding names, 1.0.2"})
}

func TestWhenNothingCanBeDone(t *testing.T) {
	w := newWorld(t)
	w.Publish(lib, files{"sub/sub.go": "package sub\n"}, "v1.3.0", "v1.3.1-rc.1")
	w.Publish(lib+"/v2", nil, "v2.0.0", "v2.0.1")
	w.app("v1.3.0")

	testkit.Contains(t, w.fix(lib, remediation.Failed, "< 2.0.1").Error, "plan phase: ", lib+"/v2 v2.0.1", "needs a code change")
	testkit.Contains(t, w.fix(lib, remediation.NoFix, "< 1.3.1-rc.1", ">= 2.0.0").Detail, "no stable fix")
	testkit.Contains(t, w.fix(lib, remediation.NoFix, ">= 0").Detail, "no release above v1.3.0")
	testkit.Contains(t, w.fix(lib+"/sub", remediation.Failed, "< 2.0.0").Error, "must name the module")
	testkit.Contains(t, w.fix("example.test/Lib", remediation.Failed, "< 2.0.0").Error, "must name the module")
	testkit.Contains(t, w.fix("stdlib", remediation.Failed, "< 1.99.0").Error, "not the standard library")
	testkit.Equal(t, w.fix(lib, remediation.NotAffected, "< 1.3.0").VersionsAfter, []string{"v1.3.0"})
	w.fix(lib+"/v2", remediation.NotAffected, "< 2.0.1")

	w.repo.Commit(files{"go.mod": "<<<<<<< ours\nrequire " + lib + " v1.3.0\n"})
	testkit.Contains(t, w.fix(lib, remediation.Failed, "< 1.3.1").Error, "go.mod:1")
}

func TestOnlyTheVersionsBytesChange(t *testing.T) {
	for name, text := range map[string]string{
		"windows":    "// Odd but valid.\r\nmodule example.test/app\r\ngo 1.21\r\nrequire (\r\n    example.test/lib   v1.0.0 // why\r\n)\r\n",
		"no go line": "module example.test/app\n\nrequire example.test/lib v1.0.0\n",
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.Publish(lib, files{"go.mod": "module " + lib + "\n"}, "v1.0.0", "v1.0.1")
			w.app("v1.0.0")
			w.repo.Commit(files{"go.mod": text, "go.sum": strings.ReplaceAll(w.repo.Show("trunk", "go.sum"), "\n", "\r\n")})
			branch := w.fix(lib, remediation.Fixed, "< 1.0.1").Branch
			testkit.Equal(t, w.repo.Show(branch, "go.mod"), strings.Replace(text, "v1.0.0", "v1.0.1", 1))
			testkit.Equal(t, strings.Count(w.repo.Show(branch, "go.sum"), "\r\n"), 2)
		})
	}
}

// publishGrowing publishes lib, whose fixed version has a package with a new import.
func (w *world) publishGrowing() {
	w.Publish("example.test/new", nil, "v1.0.0")
	w.Publish(lib, files{"sub/sub.go": "package sub\n", "AGENTS.md": "old"}, "v1.0.0")
	w.Publish(lib, files{
		"go.mod":     strings.Replace(goMod(lib, "require example.test/new v1.0.0"), "1.21", "1.22", 1),
		"sub/sub.go": imports("example.test/new"), "AGENTS.md": "new",
	}, "v1.0.1")
}

func TestUntidyModuleGetsOnlyWhatTheFixNeeds(t *testing.T) {
	for name, extra := range map[string]files{"untidy": nil, "cannot be tidied": {"gen_test.go": imports("example.test/app/generated")}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.publishGrowing()
			w.Publish("example.test/unused", nil, "v1.0.0")
			w.commit(files{"go.mod": goMod("example.test/app", "require "+lib+" v1.0.0"), "app.go": imports(lib + "/sub")}, ".")
			w.Go(w.repo.Dir, "get", "example.test/unused@v1.0.0")
			w.repo.Commit(extra)

			result := w.fix(lib, remediation.Fixed, "< 1.0.1")
			testkit.Contains(t, w.repo.Show(result.Branch, "go.mod"), "example.test/unused v1.0.0", "example.test/new v1.0.0 // indirect")
			testkit.Equal(t, result.Notes, []string{"go.mod: the go directive moves from 1.21 to 1.22", "go.mod also changes example.test/new v1.0.0 (added)"})
			w.loads(result.Branch, false, ".")
		})
	}
}

func TestUpgradeThatBreaksAnImportFails(t *testing.T) {
	w := newWorld(t)
	w.Publish(lib, files{"sub/sub.go": "package sub\n"}, "v1.0.0")
	w.Publish(lib, nil, "v1.1.0")
	w.commit(files{"go.mod": goMod("example.test/app", "require "+lib+" v1.0.0"), "app.go": imports(lib + "/sub")}, ".")
	testkit.Contains(t, w.fix(lib, remediation.Failed, "< 1.1.0").Error, "upgrade phase: ", "does not contain package")
}

func TestEveryModuleThatNeedsIt(t *testing.T) {
	w := newWorld(t)
	w.publishGrowing()
	w.Publish(lib, nil, "v1.5.0")
	vulnerable := "require " + lib + " v1.0.0"
	w.commit(files{
		"go.mod": goMod("example.test/root", "require "+lib+" v1.5.0"), "root.go": imports(lib),
		"z/go.mod": goMod("example.test/z", vulnerable), "z/z.go": imports(lib + "/sub"), "z/plain/plain.go": "package plain\n",
		"user/go.mod": goMod("example.test/user", "require example.test/z v0.0.0", "replace example.test/z => ../z"), "user/user.go": imports("example.test/z"),
		// This one has no copy, but its go line has to follow z's.
		"aside/go.mod": goMod("example.test/aside", "require example.test/z v0.0.0", "replace example.test/z => ../z"), "aside/a.go": imports("example.test/z/plain"),
		"testdata/go.mod": goMod("example.test/fixture", vulnerable),
	}, ".", "z", "user", "aside")

	result := w.fix(lib, remediation.Fixed, "< 1.0.1")
	testkit.Equal(t, w.repo.Changed(result.Branch), []string{"aside/go.mod", "aside/go.sum", "user/go.mod", "user/go.sum", "z/go.mod", "z/go.sum"})
	w.loads(result.Branch, true, ".", "z", "user", "aside")
}

func TestOldModuleThatDoesNotListIt(t *testing.T) {
	w := newWorld(t)
	w.Publish(lib, files{"go.mod": "module " + lib + "\n"}, "v1.0.0", "v1.0.1", "v1.1.0")
	w.Publish("example.test/mid", files{"go.mod": "module example.test/mid\nrequire " + lib + " v1.0.0\n", "mid.go": imports(lib)}, "v1.0.0")
	w.commit(files{"go.mod": "module example.test/app\n\ngo 1.16\n\nrequire example.test/mid v1.0.0\n", "app.go": imports("example.test/mid")}, ".")

	w.fix(lib, remediation.NotAffected, "< 1.0.0")
	result := w.fix(lib, remediation.Fixed, "< 1.0.1")
	testkit.Contains(t, w.repo.Show(result.Branch, "go.mod"), lib+" v1.0.1 // indirect", "go 1.16")
	w.loads(result.Branch, true, ".")
}

func TestOldModuleWithItOnlyInTheGraph(t *testing.T) {
	for name, c := range map[string]struct {
		uses files
		want remediation.Status
	}{"nothing imports it": {nil, remediation.NotAffected}, "a dependency's test does": {files{"mid_test.go": imports(lib)}, remediation.Fixed}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.Publish(lib, files{"go.mod": "module " + lib + "\n"}, "v1.0.0", "v1.0.1")
			mid := files{"go.mod": "module example.test/mid\nrequire " + lib + " v1.0.0\n"}
			maps.Copy(mid, c.uses)
			w.Publish("example.test/mid", mid, "v1.0.0")
			w.commit(files{"go.mod": "module example.test/app\n\ngo 1.16\n\nrequire example.test/mid v1.0.0\n", "app.go": imports("example.test/mid")}, ".")
			w.fix(lib, c.want, "< 1.0.1")
		})
	}
}

func TestReplaceDirectives(t *testing.T) {
	t.Run("a pin is raised", func(t *testing.T) {
		w := newWorld(t)
		w.Publish(lib, nil, "v1.0.0", "v1.0.1", "v1.5.0")
		w.app("v1.5.0", fmt.Sprintf("replace %s => %[1]s v1.0.0", lib))
		branch := w.fix(lib, remediation.Fixed, "< 1.0.1").Branch
		testkit.Equal(t, w.repo.Show(branch, "go.mod"), strings.Replace(w.repo.Show("trunk", "go.mod"), "v1.0.0", "v1.0.1", 1))
		w.loads(branch, true, ".")
	})
	t.Run("a fork is left to people", func(t *testing.T) {
		w := newWorld(t)
		w.Publish(lib, nil, "v1.0.0", "v1.0.1")
		w.Publish("example.test/fork", files{"go.mod": goMod(lib)}, "v1.0.0")
		w.app("v1.0.0", "replace "+lib+" => example.test/fork v1.0.0")
		testkit.Contains(t, w.fix(lib, remediation.Failed, "< 1.0.1").Error, "go.mod replaces "+lib+" with example.test/fork")

		w.app("v1.0.0")
		w.repo.Commit(files{"go.work": "go 1.21\nuse .\nreplace " + lib + " => example.test/fork v1.0.0\n"})
		testkit.Contains(t, w.fix(lib, remediation.Failed, "< 1.0.1").Error, "go.work replaces "+lib+" with example.test/fork")
	})
}

func TestVendor(t *testing.T) {
	for name, ignore := range map[string]string{"committed": "", "ignored but added by force": "vendor\n"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.publishGrowing()
			w.commit(files{"go.mod": goMod("example.test/app", "require "+lib+" v1.0.0"), "app.go": imports(lib, lib+"/sub"), ".gitignore": ignore}, ".")
			w.Go(w.repo.Dir, "mod", "vendor")
			w.repo.Git("add", "-f", "vendor")
			w.repo.Commit(nil)

			result := w.fix(lib, remediation.Fixed, "< 1.0.1")
			testkit.Equal(t, result.Lockfiles, []string{"go.mod", "vendor/modules.txt"})
			testkit.Contains(t, w.repo.Show(result.Branch, "vendor/"+lib+"/version.go"), "v1.0.1")
			testkit.Equal(t, w.repo.Show(result.Branch, "vendor/"+lib+"/AGENTS.md"), "new")
			w.loads(result.Branch, true, ".")
		})
	}
}

func TestWorkspace(t *testing.T) {
	for _, vendored := range []bool{false, true} {
		t.Run(fmt.Sprint("vendored ", vendored), func(t *testing.T) {
			w := newWorld(t)
			w.publishGrowing()
			vulnerable := "require " + lib + " v1.0.0"
			w.commit(files{
				"a/go.mod": goMod("example.test/a", vulnerable), "a/a.go": imports(lib + "/sub"),
				"b/go.mod": goMod("example.test/b", vulnerable), "b/b.go": imports(lib),
			}, "a", "b")
			// b needs a, which is published nowhere and resolves only through the workspace.
			w.repo.Commit(files{
				"go.work":  "go 1.21\n\nuse (\n\t./a\n\t./b\n)\n\nreplace example.test/a v0.0.0 => ./a\n",
				"b/go.mod": goMod("example.test/b", vulnerable, "require example.test/a v0.0.0"), "b/b.go": imports(lib, "example.test/a"),
			})
			if vendored {
				w.Go(w.repo.Dir, "work", "vendor")
				w.repo.Commit(nil)
			}
			branch := w.fix(lib, remediation.Fixed, "< 1.0.1").Branch
			testkit.Equal(t, w.repo.Show(branch, "go.work"), strings.Replace(w.repo.Show("trunk", "go.work"), "1.21", "1.22", 1))
			if mod := w.repo.Show(branch, "b/go.mod"); !strings.Contains(mod, lib+" v1.0.1") || strings.Contains(mod, "replace") {
				t.Errorf("b/go.mod is\n%s", mod)
			}
			w.loads(branch, false, "a", "b")
		})
	}
}

func TestBlockedHostIsNamed(t *testing.T) {
	w := newWorld(t)
	w.Publish(lib, nil, "v1.0.0", "v1.0.1")
	w.Publish("private.example.test/x", nil, "v1.0.0")
	w.commit(files{
		"go.mod": goMod("example.test/app", "require "+lib+" v1.0.0", "require private.example.test/x v1.0.0"),
		"app.go": imports(lib, "private.example.test/x"),
	}, ".")
	driver := golang.New(&golang.Options{Proxy: w.URL, NoProxy: "private.example.test"})
	result := fixtest.Fix(t, driver, w.repo, fixtest.Rows("go", lib, "< 1.0.1"), remediation.Failed)
	testkit.Contains(t, result.Error, "upgrade phase: ", "blocked private.example.test")
}
