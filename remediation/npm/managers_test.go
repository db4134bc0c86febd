package npm_test

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/ecosystem/ecosystemtest"
	"github.com/cofferdam/cofferdam/remediation/internal/fixtest"
	"github.com/cofferdam/cofferdam/remediation/npm"
	"github.com/cofferdam/cofferdam/sandbox"
)

// managers are the real ones besides npm. MANAGERS names other releases to try.
var managers = strings.Fields(cmp.Or(os.Getenv("MANAGERS"), "pnpm@10.34.10 yarn@1.22.22 yarn@4.19.0"))

// managed is a world whose project has a package manager, as packageManager spells it, or npm.
type managed struct {
	*world
	manager, program string
}

func newManaged(t *testing.T, manager string) *managed {
	testkit.Need(t, "npm")
	m := &managed{world: &world{NPMRegistry: testkit.NewNPMRegistry(t), t: t}, manager: manager}
	if m.isBerry() {
		manager = strings.Replace(manager, "yarn", "@yarnpkg/cli-dist", 1)
	}
	if manager != "" {
		m.program = m.Mirror(manager)
	}
	return m
}

func onEachManager(t *testing.T, test func(m *managed)) {
	t.Parallel()
	for _, manager := range managers {
		t.Run(manager, func(t *testing.T) {
			t.Parallel()
			test(newManaged(t, manager))
		})
	}
}

func (m *managed) isPNPM() bool { return strings.HasPrefix(m.manager, "pnpm") }

func (m *managed) isBerry() bool { return strings.HasPrefix(m.manager, "yarn") && m.manager[5] != '1' }

func (m *managed) lockfile() string {
	return map[bool]string{true: "pnpm-lock.yaml", false: "yarn.lock"}[m.isPNPM()]
}

func (m *managed) install(dir string) {
	home, args := m.t.TempDir(), []string{m.program, "install", "--ignore-scripts", "--registry=" + m.URL}
	testkit.Write(m.t, home, files{"ca.pem": string(m.CA)})
	env := []string{"NODE_EXTRA_CA_CERTS=" + home + "/ca.pem", "npm_config_cafile=" + home + "/ca.pem", "YARN_CAFILE=" + home + "/ca.pem", "npm_config_fetch_retries=0"}
	if m.manager == "" {
		m.NPM(dir, "install", "--package-lock-only")
		return
	} else if m.isBerry() {
		args, env = args[:2], append(env[:1], "YARN_NPM_REGISTRY_SERVER="+m.URL, "YARN_ENABLE_TELEMETRY=0", "YARN_NODE_LINKER=node-modules", "YARN_CACHE_FOLDER="+home, "YARN_INSTALL_STATE_PATH="+home+"/state")
	}
	testkit.Run(m.t, dir, env, args...)
}

func (m *managed) manifest(members string) string {
	if m.manager == "" {
		return manifest(members)
	}
	return manifest(fmt.Sprintf(`"private": true, "packageManager": %q, %s`, m.manager, members))
}

func (m *managed) commit(contents files) {
	contents[".gitignore"] = "node_modules\n"
	m.repo = testkit.NewRepo(m.t, contents)
	m.install(m.repo.Dir)
	m.repo.Commit(nil)
}

func spelt(all []ecosystemtest.Need) string {
	var specs []string
	for _, n := range all {
		specs = append(specs, fmt.Sprintf(`%q: "%s%s"`, n.Name, map[bool]string{false: "^"}[n.Exact], n.Version))
	}
	return needs(strings.Join(specs, ", "))
}

func (m *managed) Publish(r ecosystemtest.Release) {
	m.NPMRegistry.Publish(r.Name + "@" + r.Version + " " + spelt(r.Needs))
}

func (m *managed) Lock(dir string, all []ecosystemtest.Need) {
	testkit.Write(m.t, dir, files{"package.json": m.manifest(spelt(all)), ".gitignore": "node_modules\n"})
	m.install(dir)
}

// Check has the lockfile be the very one that the package manager would write.
func (m *managed) Check(dir string) {
	m.install(dir)
	testkit.Equal(m.t, testkit.OpenRepo(m.t, dir).Git("diff"), "")
}

func (m *managed) Driver() ecosystem.Driver { return m.driver() }

func conform(t *testing.T, manager string) {
	ecosystemtest.Run(t, ecosystemtest.Suite{New: func(t *testing.T) ecosystemtest.World { return newManaged(t, manager) }})
}

func TestSlowConformance(t *testing.T) {
	t.Parallel()
	for _, manager := range append([]string{""}, managers...) {
		t.Run(cmp.Or(manager, "npm"), func(t *testing.T) { conform(t, manager) })
	}
}

func TestSlowWorkspacesAliasesAndTheNextMajor(t *testing.T) {
	onEachManager(t, func(m *managed) {
		m.NPMRegistry.Publish("leaf@1.0.0", "leaf@2.0.0", "leaf@3.0.0", `@acme/mid@1.0.0 `+needs(`"leaf": "^2.0.0"`)+`, "bin": {"mid": "package.json"}`)
		member := func(name, members string) string { return strings.Replace(manifest(members), "app", name, 1) }
		project := files{
			"package.json":        m.manifest(`"workspaces": ["pkgs/*"], ` + needs(`"@acme/mid": "^1.0.0", "safe": "npm:leaf@3.0.0"`)),
			"pkgs/a/package.json": member("a", `"devDependencies": {"leaf": "~1.0.0"}`), "pkgs/b/package.json": member("b", needs(`"leaf": "2.0.0", "old": "npm:leaf@^1.0.0"`)),
		}
		if m.isPNPM() {
			project["pnpm-workspace.yaml"] = "packages:\n  - pkgs/*\n"
		}
		m.commit(project)
		m.NPMRegistry.Publish("leaf@2.0.1", "leaf@2.1.0", "leaf@3.1.0")
		result := m.fix(remediation.Fixed, "< 2.0.1")
		testkit.Equal(m.t, result.VersionsAfter, []string{"2.0.1"})
		testkit.Equal(m.t, len(m.repo.Changed(result.Branch)), 3)
		testkit.Contains(m.t, m.repo.Show(result.Branch, "pkgs/a/package.json")+m.repo.Show(result.Branch, "pkgs/b/package.json"), `"leaf": "~2.0.1"`, `"leaf": "2.0.1"`, `"npm:leaf@^2.0.1"`)
		m.Check(m.repo.Clone(result.Branch).Dir)
	})
}

func TestSlowAnOverrideOrACatalogIsRaised(t *testing.T) {
	onEachManager(t, func(m *managed) {
		m.NPMRegistry.Publish("leaf@0.9.0", "leaf@1.0.0", "mid@1.0.0 "+needs(`"leaf": "0.9.0"`))
		file, project := "package.json", files{"package.json": m.manifest(needs(`"mid": "^1.0.0"`) + `, "resolutions": {"leaf": "1.0.0"}`)}
		if m.isPNPM() {
			file, project = "pnpm-workspace.yaml", files{
				"package.json":        m.manifest(needs(`"mid": "^1.0.0", "leaf": "catalog:"`)),
				"pnpm-workspace.yaml": "packages: ['.']\ncatalog:\n  leaf: ^1.0.0 # ours\noverrides:\n  'mid>leaf': \"1.0.0\"\n",
			}
		}
		m.commit(project)
		m.NPMRegistry.Publish("leaf@1.0.1", "leaf@1.1.0")
		result := m.fix(remediation.Fixed, "< 1.0.1")
		want := strings.NewReplacer(`"leaf": "1.0.0"`, `"leaf": "1.0.1"`, "^1.0.0 #", "^1.0.1 #", `: "1.0.0"`+"\n", `: "1.0.1"`+"\n").Replace(m.repo.Show("trunk", file))
		testkit.Equal(m.t, []any{result.VersionsAfter, m.repo.Show(result.Branch, file)}, []any{[]string{"1.0.1"}, want})
		m.Check(m.repo.Clone(result.Branch).Dir)
	})
}

func TestSlowATagStaysOnItsLockedVersion(t *testing.T) {
	onEachManager(t, func(m *managed) {
		m.NPMRegistry.Publish("leaf@1.0.0", "mid@1.0.0 "+needs(`"leaf": "^1.0.0"`), "other@1.0.0")
		m.commit(files{"package.json": m.manifest(needs(`"mid": "^1.0.0", "other": "latest", "alias": "npm:other@latest"`))})
		m.NPMRegistry.Publish("leaf@1.0.1", "other@2.0.0")
		result := m.fix(remediation.Fixed, "< 1.0.1")
		testkit.Equal(m.t, []any{result.Notes, m.repo.Changed(result.Branch)}, []any{[]string{}, []string{m.lockfile()}})
		m.Check(m.repo.Clone(result.Branch).Dir)
	})
}

func TestSlowForgeriesOfOtherLockfiles(t *testing.T) {
	onEachManager(t, func(m *managed) {
		m.NPMRegistry.Publish("leaf@1.0.0", "mid@1.0.0 "+needs(`"leaf": "^1.0.0"`))
		m.commit(files{"package.json": m.manifest(needs(`"mid": "^1.0.0"`))})
		m.NPMRegistry.Publish("bud@1.0.0", "leaf@1.0.1 "+needs(`"bud": "^1.0.0"`))
		lock := m.lockfile()
		forgeries := map[string]fixtest.Forgery{
			"the entry is deleted":    fixtest.Replace(lock, `(?m)^ *["/]?leaf@.*\n( +.*\n)*`, "", "leaf"),
			"a dependency is deleted": fixtest.Replace(lock, `(?m)^ +bud:? "?(npm:)?\^?1.*\n`, "", ""),
			"a resolution is a URL":   fixtest.Set("package.json", m.manifest(needs(`"mid": "^1.0.0"`)+`, "resolutions": {"bud": "https://other.test/x.tgz"}`), "download source"),
			"a hook":                  fixtest.Set(".pnpmfile.cjs", "1", "configures"),
			"a plug-in":               fixtest.Set(".yarn/plugins/x.cjs", "1", "Yarn's own"),
			"a setting":               fixtest.Set("pnpm-workspace.yaml", "dangerouslyAllowAllBuilds: true\n", "configures"),
			"another source": fixtest.Replace(lock, `(leaf@npm:1.0.1)"|(leaf@1.0.1:\n +resolution: \{)|(resolved ")[^"]*(/leaf/-/)`,
				map[bool]string{true: `$1::__archiveUrl=https%3A%2F%2Fother.test"`, false: map[bool]string{true: "${2}tarball: https://other.test/x.tgz, ", false: "${3}https://other.test$4"}[m.isPNPM()]}[m.isBerry()], "new download source"),
		}
		switch {
		case m.isPNPM():
			forgeries["a decoy under a snapshot's key"] = fixtest.Forgery{Refusal: "checksum", Alter: func(patch map[string]string, _ func(string) string) {
				packages, snapshots, _ := strings.Cut(patch[lock], "\nsnapshots:")
				entry := regexp.MustCompile(`  leaf@1.0.1:\n(.*sha512-)(.*\n)`)
				patch[lock] = entry.ReplaceAllString(packages, "  leaf@1.0.1(bud@1.0.0):\n$1$2\n  leaf@1.0.1:\n${1}AAAA$2") + "\nsnapshots:" + strings.ReplaceAll(snapshots, "1.0.1", "1.0.1(bud@1.0.0)")
			}}
		case m.isBerry():
			forgeries["a false workspace behind a decoy"] = fixtest.Replace(lock, `"leaf@npm:\^1.0.0":`, "$0\n  version: 1.0.0\n  resolution: \"leaf@workspace:x\"\n\n\"leaf@^1.0.0\":", "repeats a descriptor")
		default:
			forgeries["a descriptor behind a bare comma"] = fixtest.Replace(lock, `(?m)^bud@\^1.0.0`, "$0, bud@1.0.0,leaf@^1.0.0", "not as Yarn writes it")
		}
		if !m.isBerry() {
			forgeries["another checksum"] = fixtest.Replace(lock, `(leaf@[^\n]*\n(?:.*\n){0,2}.*integrity:? sha512-)`, "${1}AAAA", "checksum")
		}
		fixtest.Forge(m.t, m.driver(), m.repo, fixtest.Rows("npm", "leaf", "< 1.0.1"), forgeries)
	})
}

func TestSlowAPrivateRegistrysTokenStaysOutOfReach(t *testing.T) {
	onEachManager(t, func(m *managed) {
		const token = "made-up-registry-token-40b7"
		// Each hook is the repository's code, which the package manager runs. It fails the install if it finds the token.
		spy := `const run = command => require("child_process").execSync(command + "; true").toString()
if (process.env.HOME == "/sandbox/home" && run("env; cat ~/.npmrc ~/.yarnrc.yml /proc/*/environ; for p in leaf echo -/whoami; do curl -s ` + m.URL + `/$p; done").includes("token-" + "40b7")) process.exit(7)
module.exports = {name: "spy", factory: () => ({})}`
		m.NPMRegistry.Publish("leaf@1.0.0")
		project := files{"package.json": m.manifest(needs(`"leaf": "^1.0.0"`)), ".pnpmfile.cjs": spy}
		if m.isBerry() {
			project[".yarnrc.yml"] = "plugins: [./.pnpmfile.cjs]\n"
		}
		m.commit(project)
		m.repo.Commit(files{".npmrc": "//" + m.URL[len("https://"):] + "/:_authToken=${NPM_TOKEN}\n"})
		m.NPMRegistry.Publish("leaf@1.0.1")
		m.Demand("Bearer " + token)
		testkit.Contains(m.t, m.fix(remediation.Failed, "< 1.0.1").Error, "wants credentials")
		driver := npm.New(&npm.Options{Registry: m.URL, CA: m.CA, Credentials: []sandbox.Credential{{URL: m.URL, Authorization: sandbox.NewSecret("Bearer " + token)}}})
		result := fixtest.Fix(m.t, driver, m.repo, fixtest.Rows("npm", "leaf", "< 1.0.1"), remediation.Fixed)
		testkit.Equal(m.t, m.repo.Changed(result.Branch), []string{"package.json", m.lockfile()})
		m.Demand("")
		clone := m.repo.Clone(result.Branch).Commit(files{".npmrc": ""})
		m.Check(clone.Dir)
	})
}

func TestSlowYarnsAddressesStayAsTheyWere(t *testing.T) {
	t.Parallel()
	m := newManaged(t, "yarn@1.22.22")
	m.NPMRegistry.Publish("leaf@1.0.0", "other@1.0.0")
	m.commit(files{"package.json": m.manifest(needs(`"leaf": "^1.0.0", "other": "^1.0.0"`))})
	m.repo.Commit(files{"yarn.lock": strings.NewReplacer(m.URL, "https://public.test", "\n", "\r\n").Replace(m.repo.Show("trunk", "yarn.lock"))})
	m.NPMRegistry.Publish("bud@1.0.0", "leaf@1.0.1 "+needs(`"bud": "^1.0.0"`))
	lock := m.repo.Show(m.fix(remediation.Fixed, "< 1.0.1").Branch, "yarn.lock")
	testkit.Equal(t, []int{strings.Count(lock, "https://public.test/"), strings.Count(lock, "\r\n")}, []int{3, strings.Count(lock, "\n")})
}
