package npm_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/internal/fixtest"
	"github.com/cofferdam/cofferdam/remediation/npm"
)

type files = testkit.Files

// world is a registry, and a repository that uses it.
type world struct {
	*testkit.NPMRegistry
	t    *testing.T
	repo *testkit.Repo
}

func newWorld(t *testing.T, releases ...string) *world {
	testkit.Need(t, "npm")
	t.Parallel()
	w := &world{NPMRegistry: testkit.NewNPMRegistry(t), t: t}
	w.Publish(releases...)
	return w
}

// manifest spells a package.json as npm would, from its members.
func manifest(members string) string {
	out, err := json.MarshalIndent(json.RawMessage(`{"name": "app", "version": "1.0.0", `+members+`}`), "", "  ")
	if err != nil {
		panic(err)
	}
	return strings.NewReplacer(`\u003c`, "<", `\u003e`, ">").Replace(string(out)) + "\n"
}

func needs(specs string) string { return `"dependencies": {` + specs + `}` }

// lock commits the files with a lockfile that real npm makes for them.
func (w *world) lock(contents files, flags ...string) {
	w.repo = testkit.NewRepo(w.t, contents)
	w.NPM(w.repo.Dir, append([]string{"install", "--package-lock-only"}, flags...)...)
	w.repo.Commit(contents)
}

func (w *world) driver() *npm.Driver { return npm.New(&npm.Options{Registry: w.URL, CA: w.CA}) }

func (w *world) fix(want remediation.Status, ranges ...string) remediation.Result {
	w.t.Helper()
	return fixtest.Fix(w.t, w.driver(), w.repo, fixtest.Rows("npm", "leaf", ranges...), want)
}

// installs runs npm ci on the branch, and returns what is then on disk, as "a/b@version".
func (w *world) installs(branch string, flags ...string) string {
	w.t.Helper()
	clone := w.repo.Clone(branch)
	w.NPM(clone.Dir, append([]string{"ci"}, flags...)...)
	var found []string
	testkit.Must(w.t, filepath.WalkDir(clone.Dir, func(name string, _ os.DirEntry, err error) error {
		if dir, ok := strings.CutSuffix(strings.TrimPrefix(name, clone.Dir), "/package.json"); ok && strings.Contains(dir, "node_modules") {
			var installed struct{ Version string }
			data, _ := os.ReadFile(name)
			err = json.Unmarshal(data, &installed)
			found = append(found, strings.ReplaceAll(dir, "/node_modules", "")[1:]+"@"+installed.Version)
		}
		return err
	}))
	slices.Sort(found)
	return strings.Join(found, " ")
}

// scenario is a project, the releases that came after its lockfile, and the right fix.
type scenario struct {
	before, after []string
	manifest      string
	ranges        []string
	// want is the manifest's members after the fix; empty if it does not change.
	want      string
	installed string
	strategy  ecosystem.Strategy
	note      string
}

func (s scenario) run(t *testing.T, lockfileVersion int) {
	w := newWorld(t, s.before...)
	format := fmt.Sprint("--lockfile-version=", lockfileVersion)
	w.lock(files{"package.json": manifest(s.manifest)}, format)
	w.Publish(s.after...)

	result := w.fix(remediation.Fixed, s.ranges...)
	if s.want == "" {
		s.want = s.manifest
	}
	testkit.Equal(t, w.repo.Show(result.Branch, "package.json"), manifest(s.want))
	testkit.Equal(t, w.installs(result.Branch), s.installed)
	testkit.Equal(t, result.Strategy, s.strategy)
	testkit.Contains(t, strings.Join(result.Notes, "\n"), s.note)

	// The lockfile is the one that npm would write: its next install changes nothing.
	clone := w.repo.Clone(result.Branch)
	w.NPM(clone.Dir, "install", "--package-lock-only", format)
	diff := clone.Git("diff", "-U0")
	if lockfileVersion < 3 && s.strategy == ecosystem.Override {
		// There npm also copies an override into the parent's "requires", which is left as it was.
		diff = regexp.MustCompile(`(?m)^(diff|index|---|\+\+\+|@@|[-+] +"leaf": ").*\n?`).ReplaceAllString(diff, "")
	}
	testkit.Equal(t, diff, "")
}

var leaves = []string{"leaf@1.0.1", "leaf@1.0.2", "leaf@1.1.0", "leaf@2.0.0"}

func parent(id, specs string) string { return id + " " + needs(specs) }

// everyFormat holds the scenarios that run on each lockfile version.
var everyFormat = map[string]scenario{
	"direct": {
		before: []string{"leaf@1.0.0", "other@1.0.0"}, after: append([]string{"other@1.1.0"}, leaves...), ranges: []string{"< 1.0.1"},
		manifest: needs(`"leaf": "^1.0.0", "other": "^1.0.0"`), want: needs(`"leaf": "^1.0.1", "other": "^1.0.0"`),
		installed: "leaf@1.0.1 other@1.0.0", strategy: ecosystem.Direct,
	},
	"two copies each stay in their major": {
		before: []string{"leaf@2.3.1", "leaf@4.0.3", parent("mid@1.0.0", `"leaf": "^4.0.0"`)},
		after:  []string{"leaf@2.3.2", "leaf@2.4.0", "leaf@4.0.4", "leaf@4.1.0"}, ranges: []string{"< 2.3.2", ">= 4.0.0, < 4.0.4"},
		manifest: needs(`"leaf": "~2.3.1", "mid": "^1.0.0"`), want: needs(`"leaf": "~2.3.2", "mid": "^1.0.0"`),
		installed: "leaf@2.3.2 mid/leaf@4.0.4 mid@1.0.0", strategy: ecosystem.Direct,
	},
	"the bad copy is not put back: the parent is raised": {
		before: []string{"leaf@1.0.0", parent("mid@1.0.0", `"leaf": "1.0.0"`)},
		after:  append([]string{parent("mid@1.0.1", `"leaf": "1.0.0"`), parent("mid@1.1.0", `"leaf": "^1.0.0"`), parent("mid@1.2.0", `"leaf": "^1.1.0"`)}, leaves...),
		ranges: []string{"< 1.0.1"}, manifest: needs(`"leaf": "^1.0.0", "mid": "^1.0.0"`), want: needs(`"leaf": "^1.0.1", "mid": "^1.1.0"`),
		installed: "leaf@1.0.1 mid@1.1.0", strategy: ecosystem.Parent, note: "also changes mid 1.0.0 to 1.1.0",
	},
	"the bad copy is not put back: an override": {
		before: []string{"leaf@1.0.0", parent("mid@1.0.0", `"leaf": "1.0.0"`)}, after: append([]string{parent("mid@2.0.0", `"leaf": "^1.0.1"`)}, leaves...),
		ranges: []string{"< 1.0.1"}, manifest: needs(`"leaf": "^1.0.0", "mid": "^1.0.0"`),
		want:      needs(`"leaf": "^1.0.1", "mid": "^1.0.0"`) + `, "overrides": {"mid": {"leaf": "1.0.1"}}`,
		installed: "leaf@1.0.1 mid@1.0.0", strategy: ecosystem.Override, note: "an override forces leaf 1.0.1 on mid@1.0.0",
	},
}

var scenarios = map[string]scenario{
	"lockfile alone": {
		before: []string{"leaf@1.0.0", parent("mid@1.0.0", `"leaf": "^1.0.0"`), parent("@acme/side@1.0.0", `"leaf": "1.x"`)},
		after:  append([]string{"mid@1.1.0"}, leaves...), ranges: []string{"< 1.0.1"}, manifest: needs(`"@acme/side": "1.0.0", "mid": "^1.0.0"`),
		installed: "@acme/side@1.0.0 leaf@1.0.1 mid@1.0.0", strategy: ecosystem.Lockfile,
	},
	"pre-release": {
		before: []string{"leaf@1.4.0"}, after: []string{"leaf@1.4.1-rc.1", "leaf@1.4.1", "leaf@1.5.0"}, ranges: []string{"< 1.4.1-rc.1"},
		manifest: `"devDependencies": {"leaf": "1.4.0"}`, want: `"devDependencies": {"leaf": "1.4.1"}`, installed: "leaf@1.4.1", strategy: ecosystem.Direct,
	},
	"several ranges": {
		before: []string{"leaf@2.0.0"}, after: []string{"leaf@1.5.0", "leaf@2.2.0", "leaf@2.3.0", "leaf@2.3.1", "leaf@2.3.2", "leaf@2.4.0"},
		ranges:   []string{">= 0, < 1.5.0", ">= 2.0.0, < 2.3.0", ">= 2.2.0, < 2.3.2"},
		manifest: needs(`"leaf": "2.x"`), installed: "leaf@2.3.2", strategy: ecosystem.Lockfile,
	},
	"next major with new dependencies": {
		before: []string{"old@1.0.0", "shared@1.0.0", parent("leaf@1.0.0", `"old": "^1"`)}, after: []string{parent("leaf@2.0.0", `"shared": "^1"`), "leaf@2.1.0"},
		ranges: []string{"< 2.0.0"}, manifest: needs(`"leaf": "^1.0.0"`) + `, "devDependencies": {"shared": "^1.0.0"}`,
		want:      needs(`"leaf": "^2.0.0"`) + `, "devDependencies": {"shared": "^1.0.0"}`,
		installed: "leaf@2.0.0 shared@1.0.0", strategy: ecosystem.Direct, note: "crosses a major version",
	},
	"parent and grandparent": {
		before: []string{"leaf@1.0.0", parent("mid@1.0.0", `"leaf": "1.0.0"`), parent("top@4.0.0", `"mid": "1.0.0", "leaf": "1.0.0"`)},
		after: append([]string{
			parent("mid@1.0.1", `"leaf": "^1.0.1"`), parent("mid@1.0.2", `"leaf": "^1.0.2"`),
			parent("top@4.0.1", `"mid": "1.0.0", "leaf": "1.0.1"`), parent("top@4.1.0", `"mid": "^1.0.1", "leaf": "^1.0.1"`), "top@4.2.0",
		}, leaves...),
		ranges: []string{"< 1.0.1"}, manifest: needs(`"top": "~4.0.0"`), want: needs(`"top": "~4.1.0"`),
		installed: "leaf@1.0.1 mid@1.0.1 top@4.1.0", strategy: ecosystem.Parent,
	},
	"parent that drops it": {
		before: []string{"leaf@1.0.0", parent("mid@1.0.0", `"leaf": "1.0.0"`), parent("top@1.0.0", `"mid": "^1.0.0"`)},
		after:  []string{"leaf@1.0.1", "mid@1.0.1", "mid@1.0.2"}, ranges: []string{"< 1.0.1"}, manifest: needs(`"top": "^1.0.0"`),
		installed: "mid@1.0.1 top@1.0.0", strategy: ecosystem.Parent,
	},
	"parent that drops a package with no fix": {
		before: []string{"leaf@1.0.0", parent("mid@1.0.0", `"leaf": "^1.0.0"`)}, after: []string{"mid@1.0.1", "mid@1.0.2"}, ranges: []string{"<= 1.0.0"},
		manifest: needs(`"mid": "^1.0.0"`), want: needs(`"mid": "^1.0.1"`), installed: "mid@1.0.1", strategy: ecosystem.Parent,
	},
	"override deep down spares a clear copy": {
		before: []string{"leaf@1.0.0", "leaf@2.0.0", parent("low@1.0.0", `"leaf": "^2"`), parent("mid@1.0.0", `"leaf": "1.0.0", "low": "^1"`), parent("top@1.0.0", `"mid": "^1"`)},
		after:  []string{"leaf@1.0.1", "leaf@2.1.0"}, ranges: []string{"< 1.0.1"}, manifest: needs(`"top": "^1.0.0"`) + `, "overrides": {"mid": "1.0.0"}`,
		want:      needs(`"top": "^1.0.0"`) + `, "overrides": {"mid": {".": "1.0.0", "leaf@1.0.0 || 1.0.1": "1.0.1"}}`,
		installed: "leaf@1.0.1 low/leaf@2.0.0 low@1.0.0 mid@1.0.0 top@1.0.0", strategy: ecosystem.Override,
	},
	"existing override": {
		before: []string{"leaf@0.9.0", "leaf@1.0.0", parent("mid@1.0.0", `"leaf": "0.9.0"`)}, after: leaves, ranges: []string{"< 1.0.1"},
		manifest: needs(`"mid": "^1.0.0"`) + `, "overrides": {"leaf": "^1.0.0"}`, want: needs(`"mid": "^1.0.0"`) + `, "overrides": {"leaf": "^1.0.1"}`,
		installed: "leaf@1.0.1 mid@1.0.0", strategy: ecosystem.Override, note: "existing override",
	},
	"override that refers to the dependency": {
		before: []string{"leaf@0.9.0", "leaf@1.0.0", parent("mid@1.0.0", `"leaf": "0.9.0"`)}, after: leaves, ranges: []string{"< 1.0.1"},
		manifest:  needs(`"leaf": "^1.0.0", "mid": "^1.0.0"`) + `, "overrides": {"leaf": "$leaf"}`,
		want:      needs(`"leaf": "^1.0.1", "mid": "^1.0.0"`) + `, "overrides": {"leaf": "$leaf"}`,
		installed: "leaf@1.0.1 mid@1.0.0", strategy: ecosystem.Direct,
	},
	"alias": {
		before: []string{"leaf@1.0.0"}, after: leaves, ranges: []string{"< 1.0.1"},
		manifest: needs(`"foliage": "npm:leaf@^1.0.0"`), want: needs(`"foliage": "npm:leaf@^1.0.1"`), installed: "foliage@1.0.1", strategy: ecosystem.Direct,
	},
	"peer that has to follow": {
		before: []string{"leaf@1.0.0", `plugin@1.0.0 "peerDependencies": {"leaf": "^1.0.0"}`, `loose@1.0.0 "peerDependencies": {"leaf": ">=1"}`},
		after:  []string{"leaf@2.0.0", "leaf@2.1.0", `plugin@1.1.0 "peerDependencies": {"leaf": "^1 || ^2"}`, "plugin@1.2.0"}, ranges: []string{"< 2.0.0"},
		manifest: needs(`"leaf": "^1.0.0", "loose": "^1.0.0", "plugin": "^1.0.0"`), want: needs(`"leaf": "^2.0.0", "loose": "^1.0.0", "plugin": "^1.1.0"`),
		installed: "leaf@2.0.0 loose@1.0.0 plugin@1.1.0", strategy: ecosystem.Parent,
	},
}

func TestLeastChange(t *testing.T) {
	for name, s := range everyFormat {
		t.Run(name, func(t *testing.T) { s.run(t, 3) })
	}
}

func TestSlowLeastChange(t *testing.T) {
	for name, s := range everyFormat {
		for _, version := range []int{1, 2} {
			t.Run(fmt.Sprintf("%s/v%d", name, version), func(t *testing.T) { s.run(t, version) })
		}
	}
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) { s.run(t, 3) })
	}
}

func TestSlowWorkspacesShareTheRootLockfile(t *testing.T) {
	for _, version := range []string{"2", "3"} {
		t.Run(version, func(t *testing.T) {
			w := newWorld(t, "leaf@1.0.0")
			member := func(name string) string { return strings.Replace(manifest(needs(`"leaf": "1.0.0"`)), "app", name, 1) }
			w.lock(files{"package.json": manifest(`"workspaces": ["pkgs/*"]`), "pkgs/a/package.json": member("a"), "pkgs/b/package.json": member("b")}, "--lockfile-version="+version)
			w.Publish(leaves...)
			rows := fixtest.Rows("npm", "leaf", "< 1.0.1")
			rows[0].ManifestPath = "pkgs/a/package.json"

			branch := fixtest.Fix(t, w.driver(), w.repo, rows, remediation.Fixed).Branch
			testkit.Equal(t, w.repo.Changed(branch), []string{"package-lock.json", "pkgs/a/package.json", "pkgs/b/package.json"})
			testkit.Equal(t, w.installs(branch), "leaf@1.0.1")
			if lock := w.repo.Show(branch, "package-lock.json"); strings.Contains(lock, `"leaf": "1.0.0"`) {
				t.Errorf("an old range is left:\n%s", lock)
			}
		})
	}
}

func TestOverrideInAWorkspace(t *testing.T) {
	w := newWorld(t, "leaf@1.0.0", parent("mid@1.0.0", `"leaf": "1.0.0"`))
	w.lock(files{"package.json": manifest(`"workspaces": ["a"]`), "a/package.json": `{"name": "a", "dependencies": {"mid": "1.0.0"}}`})
	w.Publish(leaves...)
	testkit.Equal(t, w.installs(w.fix(remediation.Fixed, "< 1.0.1").Branch), "leaf@1.0.1 mid@1.0.0")
}

func TestStyleAndUnrelatedEntriesAreKept(t *testing.T) {
	w := newWorld(t, "leaf@1.0.0", `other@1.0.0 "license": "MIT", "os": ["linux", "darwin"]`)
	w.lock(files{"package.json": `{"dependencies": {"leaf": "^1.0.0", "other": "1.0.0"}}`}, "--lockfile-version=2")
	w.Publish(leaves...)
	// As another npm, an editor on Windows, a formatter and a mirror would have left them.
	const mirror = "https://mirror.example.test/npm"
	lock := regexp.MustCompile(`\[\s+"linux",\s+"darwin"\s+\]`).ReplaceAllString(w.repo.Show("trunk", "package-lock.json"), `["linux", "darwin"]`)
	lock = strings.NewReplacer("  ", "\t", "\n", "\r\n", `"license": "MIT"`, `"peer": true`, w.URL, mirror).Replace(lock)
	const text = "\uFEFF{\r\n    \"dependencies\" : { \"other\": \"1.0.0\",\r\n  \"leaf\":\">= 1.0.0\" }, \"x\": \"\\u00e9<\"\r\n}"
	w.repo.Commit(files{"package.json": text, "package-lock.json": strings.ReplaceAll(lock, `"^1.0.0"`, `">= 1.0.0"`)})

	branch := w.fix(remediation.Fixed, "< 1.0.1").Branch
	testkit.Equal(t, w.repo.Show(branch, "package.json"), strings.Replace(text, ">= 1.0.0", ">= 1.0.1", 1))
	was, now := strings.Split(w.repo.Show("trunk", "package-lock.json"), "\r\n"), strings.Split(w.repo.Show(branch, "package-lock.json"), "\r\n")
	var changed []string
	for i := range min(len(was), len(now)) {
		if was[i] != now[i] && !strings.Contains(now[i], "integrity") {
			changed = append(changed, now[i])
		}
	}
	entry := []string{"\t\t\t\"version\": \"1.0.1\",", "\t\t\t\"resolved\": \"" + mirror + "/leaf/-/leaf-1.0.1.tgz\","}
	testkit.Equal(t, changed, slices.Concat([]string{"\t\t\t\t\"leaf\": \">= 1.0.1\","}, entry, entry))
	testkit.Equal(t, len(now), len(was))
}

func TestLockfileMadeWithLegacyPeerDeps(t *testing.T) {
	w := newWorld(t, "leaf@1.0.0", "host@1.0.0", `plugin@1.0.0 "peerDependencies": {"host": "^1"}`)
	w.lock(files{"package.json": manifest(needs(`"leaf": "^1.0.0", "plugin": "^1.0.0"`))}, "--legacy-peer-deps", "--omit-lockfile-registry-resolved")
	w.Publish(leaves...)
	branch := w.fix(remediation.Fixed, "< 1.0.1").Branch
	if lock := w.repo.Show(branch, "package-lock.json"); strings.Contains(lock, "node_modules/host") || strings.Contains(lock, "resolved") {
		t.Errorf("a peer or an address was added:\n%s", lock)
	}
}

func TestEveryProjectOfTheRepository(t *testing.T) {
	w := newWorld(t, "leaf@1.0.0")
	text := manifest(needs(`"leaf": "^1.0.0"`))
	w.lock(files{"package.json": text})
	lock := w.repo.Show("trunk", "package-lock.json")
	w.repo.Commit(files{
		".github/actions/x/package.json": text, ".github/actions/x/npm-shrinkwrap.json": lock,
		"test/fixtures/package.json": text, "test/fixtures/package-lock.json": lock,
		"other/package.json": "{}", "other/package-lock.json": `{"broken, and about something else`,
	})
	w.Publish(leaves...)
	testkit.Equal(t, w.repo.Changed(w.fix(remediation.Fixed, "< 1.0.1").Branch),
		[]string{".github/actions/x/npm-shrinkwrap.json", ".github/actions/x/package.json", "package-lock.json", "package.json"})
}

func TestPartialFixIsReportedAsPartial(t *testing.T) {
	w := newWorld(t, "leaf@2.3.1", "leaf@4.0.3", parent("mid@1.0.0", `"leaf": "^4.0.0"`))
	w.lock(files{"package.json": manifest(needs(`"leaf": "^2.3.1", "mid": "^1.0.0"`))})
	w.Publish("leaf@2.3.2")
	result := w.fix(remediation.Partial, "< 2.3.2", ">= 4.0.0")
	testkit.Contains(t, result.Detail, "still vulnerable: 4.0.3 in package-lock.json", "no release above 4.0.3")
	testkit.Equal(t, result.VersionsAfter, []string{"2.3.2", "4.0.3"})
}

func TestWhatCannotBeKnownIsNotSuccess(t *testing.T) {
	w := newWorld(t, "leaf@1.0.0")
	text := manifest(needs(`"leaf": "^1.0.0"`))
	w.lock(files{"package.json": text})
	w.Publish("leaf@1.0.1-rc.1")
	testkit.Contains(t, w.fix(remediation.NoFix, "< 1.0.1-rc.1").Detail, "no stable fix")
	w.Publish(leaves...)
	lock := w.repo.Show("trunk", "package-lock.json")
	edited := func(pattern, replacement string) string {
		return regexp.MustCompile(pattern).ReplaceAllString(lock, replacement)
	}

	for want, contents := range map[string]files{
		"no committed lockfile":           {},
		"bun.lock belongs to a package":   {"bun.lock": "leaf@^1.0.0:\n  version \"1.0.0\"\n"},
		"package-lock.json cannot be":     {"package-lock.json": "<<<<<<< ours\n" + lock},
		"invalid character 'v'":           {"package-lock.json": "version https://git-lfs.example.test/spec/v1\n"},
		"does not have the leaf that":     {"package-lock.json": `{"lockfileVersion": 3, "packages": {"": {}}}`},
		"must spell it as npm does":       {"package-lock.json": edited(`node_modules/leaf`, `node_modules/Leaf`)},
		"svc/package.json has no":         {"package-lock.json": edited(`"version": "1.0.0",\s+"resolved"`, `"version": "1.0.1", "resolved"`), "svc/package.json": `{` + needs(`"leaf": "1.0.0"`) + `}`},
		"has lockfileVersion 9":           {"package-lock.json": edited(`"lockfileVersion": \d`, `"lockfileVersion": 9`)},
		"is bundled":                      {"package-lock.json": edited(`"integrity"`, `"inBundle": true, "integrity"`)},
		"not installed from a registry":   {"package-lock.json": edited(`"https:[^"]*"`, `"git+https://git.example.test/leaf.git#abc"`)},
		"is not the package of that name": {"package-lock.json": edited(`sha512-....`, `sha512-AAAA`)},
	} {
		w.repo = testkit.NewRepo(t, contents).Commit(files{"package.json": text})
		testkit.Contains(t, w.fix(remediation.Failed, "< 1.0.1").Error, "plan phase: ", want)
	}
	w.repo = testkit.NewRepo(t, nil).Commit(files{"package.json": manifest(needs(`"mid": "1.0.0"`))})
	testkit.Contains(t, w.fix(remediation.Failed, "< 1.0.1").Error, "no committed lockfile")
	w.repo.Commit(files{"package-lock.json": "-> elsewhere.json", "package.json": "{}"})
	testkit.Contains(t, w.fix(remediation.Failed, "< 1.0.1").Error, "package-lock.json is a link")
}

func TestProjectsOwnScopeIsNotTakenFromTheDefaultRegistry(t *testing.T) {
	w := newWorld(t, "leaf@1.0.0")
	w.lock(files{"package.json": manifest(needs(`"leaf": "^1.0.0"`)), ".npmrc": "@acme:registry=https://npm.acme.example.test/\n"})
	w.Publish("@acme/inner@1.0.0", parent("leaf@1.0.1", `"@acme/inner": "^1"`))
	testkit.Contains(t, w.fix(remediation.Failed, "< 1.0.1").Error, "upgrade phase: ", "blocked npm.acme.example.test")
}

func TestForgeriesAreRefused(t *testing.T) {
	w := newWorld(t, "leaf@1.0.0", "other@1.0.0", parent("mid@1.0.0", `"leaf": "^1.0.0"`))
	w.lock(files{"package.json": manifest(needs(`"leaf": "^1.0.0", "mid": "1.0.0"`))}, "--lockfile-version=2")
	w.Publish(append([]string{"leaf@0.9.0"}, leaves...)...)
	const lock, entry = "package-lock.json", `(?s)("node_modules/leaf": \{)(.*?)\}`

	fixtest.Forge(t, w.driver(), w.repo, fixtest.Rows("npm", "leaf", ">= 1.0.0, < 1.0.1"), map[string]fixtest.Forgery{
		"version edited by hand": {Refusal: "checksum is not the registry's", Alter: func(p map[string]string, original func(string) string) {
			p[lock] = regexp.MustCompile(`(leaf": \{\s+"version": )"1.0.0"`).ReplaceAllString(original(lock), `$1"1.0.1"`)
		}},
		"manifest alone":          fixtest.Revert("does not give it", lock),
		"invented version":        fixtest.Replace(lock, `1\.0\.1`, "1.0.9", "the registry has no leaf@1.0.9"),
		"no checksum":             fixtest.Replace(lock, `(leaf-1.0.1.tgz"),\s+"integrity": "[^"]*"`, "$1", "checksum is not the registry's"),
		"a second checksum":       fixtest.Replace(lock, `(leaf-1.0.1.tgz",\s+"integrity": ")`, "${1}sha512-AAAA ", "checksum is not the registry's"),
		"new download source":     fixtest.Replace(lock, `https://[^"]*(/leaf/-/)`, "https://evil.example.test$1", "new download source"),
		"entry removed":           fixtest.Replace(lock, entry+`,|(?s)\n    "leaf": \{.*?\},`, "", "does not give it"),
		"entry renamed":           fixtest.Replace(lock, entry, `$1 "name": "other", $2}`, "the registry has no other@1.0.1"),
		"entry marked bundled":    fixtest.Replace(lock, entry, `$1 "inBundle": true, $2}`, "marked as bundled"),
		"entry made a link":       fixtest.Replace(lock, entry, `$1 "link": true, "resolved": "old"}`, "become a link"),
		"key that only Go reads":  fixtest.Replace(lock, entry, `$1 $2, "version": "1.0.0", "Version": "1.0.1"}`, "checksum is not the registry's"),
		"parent's need rewritten": fixtest.Replace(lock, `"leaf": "\^1.0.0"`, `"leaf": "*"`, "dependency on leaf is not the registry's"),
		"old entry for npm 6":     fixtest.Replace(lock, `(\n    "leaf": \{\s+"version": "1.0.1",\s+"resolved": "[^"]*)1.0.1`, "${1}1.0.0", "entry for npm 6"),
		"format changed":          fixtest.Replace(lock, `"lockfileVersion": 2`, `"lockfileVersion": 3`, "format changed"),
		"lockfile removed":        fixtest.Set(lock, "", "removes package-lock.json"),
		"lockfile shadowed":       fixtest.Set("npm-shrinkwrap.json", "{}", "new lockfile"),
		"configuration":           fixtest.Set(".npmrc", "registry=https://evil.example.test", "configures the package manager"),
		"package manager":         fixtest.Replace("package.json", `"name"`, `"packageManager": "npm@1", "name"`, "configures the package manager"),
		"install script":          fixtest.Replace("package.json", `"name"`, `"scripts": {"postinstall": "sh x"}, "name"`, "runs on every install"),
		"dependency dropped":      fixtest.Replace("package.json", `,\s+"mid": "1.0.0"`, "", "mid was taken out"),
		"git source":              fixtest.Replace("package.json", `\^1.0.1`, "evil/leaf#main", "new download source"),
		"alias":                   fixtest.Replace("package.json", `\^1.0.1`, "npm:other@1.0.0", "new download source"),
		"source in an override":   fixtest.Replace("package.json", `"name"`, `"overrides": {"mid": {"leaf": "file:old"}}, "name"`, "new download source"),
	})
}

func TestForgeriesThatTheNextInstallWouldUndoAreRefused(t *testing.T) {
	w := newWorld(t, "leaf@1.0.0", parent("mid@1.0.0", `"leaf": "1.0.0"`))
	w.lock(files{"package.json": manifest(`"workspaces": ["a"]`), "a/package.json": `{"name": "a", "optionalDependencies": {"mid": "1.0.0"}}`}, "--lockfile-version=3")
	w.Publish(leaves...)
	only := func(entries string) string { return `{"lockfileVersion": 3, "packages": {"": {}` + entries + `}}` }
	fixtest.Forge(t, w.driver(), w.repo, fixtest.Rows("npm", "leaf", "< 1.0.1"), map[string]fixtest.Forgery{
		"workspace deleted":           fixtest.Set("package-lock.json", only(""), "the workspace a was taken out"),
		"optional parent deleted":     fixtest.Set("package-lock.json", only(`, "a": {}, "node_modules/a": {"link": true, "resolved": "a"}`), "still asks for mid"),
		"override that never applies": fixtest.Replace("package.json", `"leaf"`, `"leaf@9.9.9"`, "does not give it"),
	})
}
