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
	"github.com/cofferdam/cofferdam/internal/shell"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/e2btest"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"cofferdam": main}) }

func TestScripts(t *testing.T)     { runScripts(t, "testdata/script") }
func TestSlowScripts(t *testing.T) { runScripts(t, "testdata/slow") }

// Each script starts beside "app", a repository that needs example.test/lib v1.0.0
// and, through npm, leaf 1.0.0. The registries are set as an operator would set them.
// A GitHub has it as acme/app, with an alert about leaf and green CI.
func runScripts(t *testing.T, dir string) {
	testkit.Need(t, "bwrap", "socat", "git", "npm")
	index := testkit.NewPyIndex(t)
	index.Publish("fastapi", "1.0", nil)
	index.Publish("fastapi", "2.0", nil)
	index.Publish("litellm", "1.0", nil, `fastapi; extra == "proxy"`)
	index.Publish("litellm", "2.0", testkit.LiteLLMStandIn)
	proxy, registry := testkit.NewGoProxy(t), testkit.NewNPMRegistry(t)
	proxy.Publish("example.test/lib", nil, "v1.0.0", "v1.0.1", "v1.1.0")
	registry.Publish("leaf@1.0.0")
	app := proxy.App("example.test/lib", "v1.0.0").Commit(testkit.Files{"package.json": `{"dependencies": {"leaf": "^1.0.0"}}`})
	registry.NPM(app.Dir, "install", "--package-lock-only")
	app.Commit(nil)
	registry.Publish("leaf@1.0.1", "leaf@1.1.0")

	testscript.Run(t, testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			home := filepath.Join(env.WorkDir, "home")
			testkit.Write(t, home, testkit.Files{"ca.pem": string(registry.CA), ".npmrc": "registry=" + registry.URL + "\ncafile=" + home + "/ca.pem\n"})
			env.Vars = append(env.Vars, "HOME="+home, "PIP_INDEX_URL="+index.URL, "REMEDIATION_OSV_URL="+index.URL, "GOPROXY="+proxy.URL, "GOSUMDB=off", "GOTOOLCHAIN=local", "TEST_TELEMETRY_DIR=/dev/null")
			app.Git("clone", "-q", ".", filepath.Join(env.WorkDir, "app"))
			hub := githubtest.New(t)
			hosted := hub.AddRepo("acme/app", app.Dir)
			hosted.SetAlerts(githubtest.Alert{Ecosystem: "npm", Package: "leaf", Manifest: "package-lock.json", Range: "< 1.0.1", Patched: "1.0.1"})
			hosted.SetChecks(func(string) githubtest.Checks {
				return githubtest.Checks{Runs: []githubtest.CheckRun{{Name: "test", State: "success"}}}
			})
			testkit.Write(t, home, testkit.Files{"hub.pem": string(hub.CA)})
			env.Vars = append(env.Vars, "REMEDIATION_GITHUB_HOST="+hub.Host, "HUB_TOKEN="+githubtest.Token, "SSL_CERT_FILE="+home+"/hub.pem")
			// So that no script has an engine pull the real image.
			env.Vars = append(env.Vars, "SANDBOX_CONTAINER_IMAGE=localhost/absent")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// e2b starts a test server, and sets its key and addresses. What is built for it comes from the tests' own caches.
			"e2b": func(ts *testscript.TestScript, _ bool, _ []string) {
				server := e2btest.New(t, "https://"+ts.Getenv("REMEDIATION_GITHUB_HOST"), proxy.URL, registry.URL, index.URL, index.StorageURL)
				for _, entry := range append(server.Env(), goCaches(t)...) {
					name, value, _ := strings.Cut(entry, "=")
					ts.Setenv(name, value)
				}
			},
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

func goEnv(t testing.TB, names ...string) (env []string) {
	for _, name := range names {
		value, err := exec.CommandContext(t.Context(), "go", "env", name).Output()
		testkit.Must(t, err)
		env = append(env, name+"="+strings.TrimSpace(string(value)))
	}
	return env
}

func goCaches(t testing.TB) []string { return goEnv(t, "GOCACHE", "GOMODCACHE") }

// registryEnv is the operator's settings for reaching the real registries, and no others.
func registryEnv(t testing.TB) []string {
	env := goEnv(t, "GOPROXY", "GOSUMDB", "GOTOOLCHAIN")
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
	run := func(t *testing.T, dir string, more ...string) string {
		return testkit.Run(t, "../..", append(more, env...), "sh", "-c", `sh internal/scripts/setup.sh git sandbox && sh internal/scripts/run.sh cofferdam "$0" 2>&1`, dir)
	}
	fixed := []string{"github.com/gorilla/websocket v1.4.0 -> v1.4.1", "golang.org/x/text v0.3.6 -> v0.3.8", "gopkg.in/yaml.v2 v2.2.2 -> v2.2.8", "3 fixed."}
	testkit.Contains(t, run(t, scratch+"/copy"), append(fixed, "sandboxes: bubblewrap")...)
	testkit.Contains(t, run(t, "", "REPO="+scratch+"/copy", "FINDINGS=internal/sample/findings.json"), "3 skipped.")

	t.Run("where bubblewrap cannot isolate", func(t *testing.T) {
		image, bin := testkit.NewImage(t), t.TempDir()
		podman, _ := exec.LookPath("podman")
		testkit.Write(t, bin, testkit.Files{
			"bwrap": "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1", "docker": "#!/bin/sh\nexit 1",
			// An ordinary user's images are under their own home.
			"podman": "#!/bin/sh\nexec env " + shell.Quote("HOME="+os.Getenv("HOME"), "XDG_RUNTIME_DIR="+os.Getenv("XDG_RUNTIME_DIR"), podman) + ` "$@"`,
		})
		out := run(t, scratch+"/contained", append(goCaches(t),
			"PATH="+bin+":"+os.Getenv("PATH"), "SANDBOX_CONTAINER_IMAGE="+image.Name, "SANDBOX_CONTAINER_RUN_ARGS="+strings.Join(image.RunArgs, " "))...)
		testkit.Contains(t, out, append(fixed, "sandboxes: containers of podman: bubblewrap could not set up the sandbox")...)
	})
}
