package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"cofferdam": main}) }

// Each script starts beside "app", a repository that needs example.test/lib v1.0.0
// and, through npm, leaf 1.0.0. The registries are set as an operator would set them.
// A GitHub has it as acme/app, with an alert about leaf and green CI.
func TestScripts(t *testing.T) {
	testkit.Need(t, "bwrap", "socat", "git", "npm")
	index := testkit.NewPyIndex(t)
	index.Publish("fastapi", "1.0", nil)
	index.Publish("fastapi", "2.0", nil)
	index.Publish("litellm", "1.0", nil, `fastapi; extra == "proxy"`)
	proxy, registry := testkit.NewGoProxy(t), testkit.NewNPMRegistry(t)
	proxy.Publish("example.test/lib", nil, "v1.0.0", "v1.0.1", "v1.1.0")
	registry.Publish("leaf@1.0.0")
	app := proxy.App("example.test/lib", "v1.0.0").Commit(testkit.Files{"package.json": `{"dependencies": {"leaf": "^1.0.0"}}`})
	registry.NPM(app.Dir, "install", "--package-lock-only")
	app.Commit(nil)
	registry.Publish("leaf@1.0.1", "leaf@1.1.0")

	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			home := filepath.Join(env.WorkDir, "home")
			testkit.Write(t, home, testkit.Files{"ca.pem": string(registry.CA), ".npmrc": "registry=" + registry.URL + "\ncafile=" + home + "/ca.pem\n"})
			env.Vars = append(env.Vars, "HOME="+home, "PIP_INDEX_URL="+index.URL, "GOPROXY="+proxy.URL, "GOSUMDB=off", "GOTOOLCHAIN=local", "TEST_TELEMETRY_DIR=/dev/null")
			app.Git("clone", "-q", ".", filepath.Join(env.WorkDir, "app"))
			hub := githubtest.New(t)
			hosted := hub.AddRepo("acme/app", app.Dir)
			hosted.SetAlerts(githubtest.Alert{Ecosystem: "npm", Package: "leaf", Manifest: "package-lock.json", Range: "< 1.0.1", Patched: "1.0.1"})
			hosted.SetChecks(func(string) githubtest.Checks {
				return githubtest.Checks{Runs: []githubtest.CheckRun{{Name: "test", State: "success"}}}
			})
			testkit.Write(t, home, testkit.Files{"hub.pem": string(hub.CA)})
			env.Vars = append(env.Vars, "REMEDIATION_GITHUB_HOST="+hub.Host, "HUB_TOKEN="+githubtest.Token, "SSL_CERT_FILE="+home+"/hub.pem")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// status N PROGRAM ARGS... runs a program that has to exit with N.
			"status": func(ts *testscript.TestScript, _ bool, args []string) {
				code := 0
				if exit, ok := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...)); ok {
					code = exit.ExitCode()
				}
				if strconv.Itoa(code) != args[0] {
					ts.Fatalf("exit status %d, want %s", code, args[0])
				}
			},
		},
	})
}

// registryEnv is the operator's settings for reaching the real registries, and no others.
func registryEnv(t testing.TB) (env []string) {
	for _, name := range []string{"GOPROXY", "GOSUMDB", "GOTOOLCHAIN"} {
		value, err := exec.CommandContext(t.Context(), "go", "env", name).Output()
		testkit.Must(t, err)
		env = append(env, name+"="+strings.TrimSpace(string(value)))
	}
	for _, name := range []string{"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"} {
		env = append(env, name+"="+os.Getenv(name))
	}
	return append(env, "GOFLAGS=-modcacherw -buildvcs=false", "TEST_TELEMETRY_DIR=/dev/null")
}

// The go command fetches the sample's real modules, and the run reads them from a mirror of its cache.
func TestMakeRunFixesTheSample(t *testing.T) {
	testkit.Need(t, "bwrap", "socat", "git")
	t.Parallel()
	scratch, cache := t.TempDir(), t.TempDir()
	testkit.Must(t, os.CopyFS(scratch, os.DirFS("../../internal/sample/repo")))
	for _, modules := range [][]string{nil, {"github.com/gorilla/websocket@v1.4.1", "golang.org/x/text@v0.3.8", "gopkg.in/yaml.v2@v2.2.8"}} {
		env := append(registryEnv(t), "GOMODCACHE="+cache)
		testkit.Run(t, scratch, env, append([]string{"go", "get", "."}, modules...)...)
		testkit.Run(t, scratch, env, "go", "mod", "tidy")
	}
	mirror := testkit.ServeModules(t, filepath.Join(cache, "cache/download"))

	env := []string{"GOPROXY=" + mirror.URL, "GOSUMDB=off", "GOTOOLCHAIN=local", "TEST_TELEMETRY_DIR=/dev/null"}
	testkit.Contains(t, testkit.Run(t, "../..", env, "sh", "internal/scripts/run.sh", "cofferdam", scratch+"/copy"),
		"github.com/gorilla/websocket v1.4.0 -> v1.4.1", "golang.org/x/text v0.3.6 -> v0.3.8", "gopkg.in/yaml.v2 v2.2.2 -> v2.2.8", "3 fixed.")
	env = append(env, "REPO="+scratch+"/copy", "FINDINGS=internal/sample/findings.json")
	testkit.Contains(t, testkit.Run(t, "../..", env, "sh", "internal/scripts/run.sh", "cofferdam", ""), "3 skipped.")
}
