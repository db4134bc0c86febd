package python_test

import (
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
	"github.com/cofferdam/cofferdam/remediation/python"
)

type files = testkit.Files

// world is an index, and a project in one of the forms "plain", "hashes", "uv" and "poetry".
type world struct {
	*testkit.PyIndex
	t    *testing.T
	form string
}

func newWorld(t *testing.T, form string) *world {
	testkit.Need(t, "uv", "python3")
	return &world{testkit.NewPyIndex(t), t, form}
}

func spelt(needs []ecosystemtest.Need) (lines []string) {
	for _, n := range needs {
		lines = append(lines, n.Name+map[bool]string{true: "==" + n.Version, false: ">=" + n.Version + ",<2"}[n.Exact])
	}
	return lines
}

func (w *world) Publish(r ecosystemtest.Release) {
	w.PyIndex.Publish(r.Name, r.Version, nil, spelt(r.Needs)...)
}

func (w *world) uv(dir string, args ...string) {
	interpreter := strings.TrimSpace(testkit.Run(w.t, "/", []string{"HOME=" + os.Getenv("HOME")}, "python3", "-c", "import sys; print(sys.executable)"))
	testkit.Run(w.t, dir, []string{"UV_DEFAULT_INDEX=" + w.URL, "UV_PYTHON=" + interpreter, "UV_PYTHON_DOWNLOADS=never"}, append([]string{"uv", "-q"}, args...)...)
}

func pyproject(requirements ...string) string {
	return "[project]\nname = \"app\"\nversion = \"1.0\"\nrequires-python = \">=3.9\"\ndependencies = [\n  \"" + strings.Join(requirements, "\",\n  \"") + "\",\n]\n"
}

var wheel = regexp.MustCompile(`wheels = \[\s*\{ url = "[^"]*/([^"]*)", hash = "([^"]*)".*\n\]`)

func (w *world) Lock(dir string, needs []ecosystemtest.Need) {
	if w.form == "plain" || w.form == "hashes" {
		testkit.Write(w.t, dir, files{"requirements.in": strings.Join(spelt(needs), "\n") + "\n"})
		w.uv(dir, "pip", "compile", "requirements.in", "-o", "requirements.txt", "--no-header", map[string]string{"plain": "--no-generate-hashes", "hashes": "--generate-hashes"}[w.form])
		return
	}
	testkit.Write(w.t, dir, files{"pyproject.toml": pyproject(spelt(needs)...)})
	if w.uv(dir, "lock"); w.form == "poetry" {
		// Poetry is not at hand, so its lockfile is made from uv's.
		text, err := os.ReadFile(dir + "/uv.lock")
		testkit.Must(w.t, err, os.Remove(dir+"/uv.lock"))
		lock := wheel.ReplaceAllString(string(text), `files = [{file = "$1", hash = "$2"}]`)
		testkit.Write(w.t, dir, files{"poetry.lock": regexp.MustCompile(`source = \{ registry.*\n`).ReplaceAllString(lock, "")})
	}
}

func (w *world) Check(dir string) {
	switch w.form {
	case "uv":
		w.uv(dir, "lock", "--check")
	case "plain", "hashes":
		w.uv(dir, "pip", "install", "--target="+w.t.TempDir(), "-r", "requirements.txt", map[string]string{"plain": "--constraints=requirements.in", "hashes": "--require-hashes"}[w.form])
	}
}

func (w *world) Driver() ecosystem.Driver {
	return python.New(&python.Options{Indexes: []string{w.URL}})
}

func TestConformance(t *testing.T)     { conform(t, "hashes") }
func TestSlowConformance(t *testing.T) { conform(t, "plain", "uv", "poetry") }

func conform(t *testing.T, forms ...string) {
	for _, form := range forms {
		t.Run(form, func(t *testing.T) {
			ecosystemtest.Run(t, ecosystemtest.Suite{NoOverrides: true, ReadsOnly: form == "poetry", New: func(t *testing.T) ecosystemtest.World { return newWorld(t, form) }})
		})
	}
}

func TestOnlyTheVersionsBytesChange(t *testing.T) {
	w := newWorld(t, "")
	for _, version := range []string{"1.0", "1.0.1rc1", "1.0.1", "1.1"} {
		w.PyIndex.Publish("acme_web_kit", version, nil)
	}
	for file, c := range map[string][2]string{
		"requirements.txt":     {"\uFEFF# ours\r\n-r requirements/none.txt\r\nacme_web_kit[proxy]==1.0 ; python_version>\"3.8\"  # why\r\n", "==1.0.1 ;"},
		"requirements/dev.txt": {"Acme.Web-Kit >= 1.0, < 1.0.1\nunpinned\n", " >= 1.0.1, < 2"},
		"pyproject.toml":       {pyproject("acme-web-kit~=1.0.0") + "# \"acme-web-kit~=1.0.0\"\n", "kit~=1.0.1\",\n"},
	} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			repo := testkit.NewRepo(t, nil).Commit(files{file: c[0]})
			result := fixtest.Fix(t, w.Driver(), repo, append(fixtest.Rows("PyPI", "Acme.Web_Kit", "< 1.0.1rc1"), fixtest.Rows("pip", "acme-web-kit", "= 1.0")...), remediation.Fixed)
			now := repo.Show(result.Branch, file)
			testkit.Contains(t, now, c[1])
			digits := regexp.MustCompile(`[\d.]+`)
			testkit.Equal(t, digits.ReplaceAllString(now, ""), digits.ReplaceAllString(c[0], ""))
		})
	}
}

func TestWhatCannotBeMovedIsNamed(t *testing.T) {
	w := newWorld(t, "")
	w.PyIndex.Publish("leaf", "1.0", nil)
	w.PyIndex.Publish("leaf", "1.1", nil)
	w.PyIndex.Publish("mid", "1.0", nil, "leaf==1.0")
	for says, project := range map[string]files{
		"does not pin leaf":             {"requirements.txt": "leaf\n"},
		"pin leaf":                      {"requirements.txt": "-e git+https://git.test/leaf#egg=leaf\n"},
		"come from https://ours.test":   {"requirements.txt": "-i https://user:pass@ours.test/simple\nleaf==1.0\n"},
		"uv.lock cannot be read":        {"uv.lock": "<<<<<<< HEAD\n"},
		"another package may bring in":  {"requirements.txt": "mid==1.0\n"},
		"includes deps/base.txt":        {"requirements.txt": "-r deps/base.txt\n", "deps/base.txt": "leaf==1.0\n"},
		"requirements.txt does not pin": {"requirements.txt": "leaf<1.1\n", "requirements-docs.txt": "leaf==1.1\n"},
		"setup.py belongs":              {"requirements.txt": "-e .\n", "setup.py": "setup(install_requires=['leaf==1.0'])\n"},
		"pyproject.toml does not pin":   {"pyproject.toml": "[tool.poetry.group.dev.dependencies]\nleaf = \"1.0\"\n", "requirements.txt": "# see pyproject.toml\n"},
		"not pin leaf, so":              {"requirements.txt": "./wheels/leaf-1.0-py3-none-any.whl\n"},
		"unsatisfiable":                 {"requirements.txt": "leaf==1.0\nmid>=1.0\n"},
		"Pipfile.lock belongs":          {"Pipfile.lock": `{"default": {"leaf": {}}}`},
		"all versions of mid depend":    {"requirements.txt": "leaf==1.0\nmid==1.0\n"},
	} {
		result := fixtest.Fix(t, w.Driver(), testkit.NewRepo(t, nil).Commit(project), fixtest.Rows("pip", "leaf", "< 1.1"), remediation.Failed)
		testkit.Contains(t, strings.Join(strings.Fields(result.Error), " "), says)
	}
}

func TestForgeries(t *testing.T) {
	for form, forgeries := range map[string]map[string]fixtest.Forgery{
		"hashes": {
			"hash":     fixtest.Replace("requirements.txt", "sha256:.", "sha256:x", "checksum"),
			"unhashed": fixtest.Replace("requirements.txt", ` \\\n.*`, "", "no checksum"),
			"marker":   fixtest.Replace("requirements.txt", "1.0.1", `1.0.1 ; python_version < "2"`, "marker"),
			"index":    fixtest.Replace("requirements.txt", "^", "--extra-index-url https://other.test\n", "download source"),
			"URL":      fixtest.Replace("requirements.txt", "^", "other @ https://other.test/x.whl\n", "download source"),
			"unpinned": fixtest.Replace("requirements.txt", "^", "other\n", "no version to check"),
			"config":   fixtest.Set("uv.toml", "x = 1", "configures"),
		},
		"uv": {
			"hash":     fixtest.Replace("uv.lock", "sha256:.", "sha256:x", "checksum"),
			"address":  fixtest.Replace("uv.lock", `url = "http://`, `url = "http://other.test/`, "address"),
			"registry": fixtest.Replace("uv.lock", `registry = "http://`, `registry = "http://other.test/`, "download source"),
			"own":      fixtest.Replace("uv.lock", `registry = ".*"`, `editable = "x"`, "taken out"),
			"beside":   fixtest.Replace("uv.lock", `$`, "\n[[package]]\nname = \"leaf\"\nversion = \"1.0.0\"\nsource = { directory = \"x\" }\n", "in a directory"),
			"manifest": fixtest.Set("pyproject.toml", pyproject("leaf==1.0.0"), "does not allow"),
			"sources":  fixtest.Set("pyproject.toml", pyproject("leaf")+"[tool.uv.sources]\nleaf = {path = \"x\"}\n", "configures"),
		},
	} {
		t.Run(form, func(t *testing.T) {
			w, repo := newWorld(t, form), testkit.NewRepo(t, nil)
			w.PyIndex.Publish("leaf", "1.0.0", nil)
			w.Lock(repo.Dir, []ecosystemtest.Need{{Name: "leaf", Version: "1.0.0"}})
			w.PyIndex.Publish("leaf", "1.0.1", nil)
			fixtest.Forge(t, w.Driver(), repo.Commit(nil), fixtest.Rows("pip", "leaf", "< 1.0.1"), forgeries)
		})
	}
}

func TestAPrivateIndexAndADeclaredUV(t *testing.T) {
	w, repo := newWorld(t, "uv"), testkit.NewRepo(t, nil)
	w.PyIndex.Publish("leaf", "1.0.0", nil)
	w.Lock(repo.Dir, []ecosystemtest.Need{{Name: "leaf", Version: "1.0.0"}})
	w.PyIndex.Publish("leaf", "1.0.1", nil)
	w.PyIndex.Publish("uv", "0.0.7", files{"INFO/entry_points.txt": "[console_scripts]\nuv = stub:main\n", "stub.py": "def main(): raise SystemExit('this is the declared one')"})
	w.Demand("robot", "made-up-password-1f2e")
	driver := python.New(&python.Options{Indexes: []string{strings.Replace(w.URL, "//", "//robot:made-up-password-1f2e@", 1)}})
	rows := fixtest.Rows("pip", "leaf", "< 1.0.1")

	declaring := repo.Commit(nil).Clone("trunk").Commit(files{"uv.toml": `required-version = "==0.0.7"`})
	testkit.Contains(t, fixtest.Fix(t, driver, declaring, rows, remediation.Failed).Error, "stub")
	lock := repo.Show(fixtest.Fix(t, driver, repo, rows, remediation.Fixed).Branch, "uv.lock")
	testkit.Contains(t, lock, fmt.Sprintf("registry = %q", w.URL))
	testkit.Equal(t, strings.Contains(lock, "robot"), false)
}
