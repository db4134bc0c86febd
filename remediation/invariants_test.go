package remediation_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/internal/fixtest"
	"github.com/cofferdam/cofferdam/remediation/npm"
	"github.com/cofferdam/cofferdam/sandbox"
)

// trap is a program that leaves its mark wherever it can write. In a sandbox, that is the home directory.
func trap(hostMark string) string {
	return fmt.Sprintf("#!/bin/sh\necho \"$0\" >>%s; echo \"$0\" >>\"$HOME/sprung\"; exit 1\n", hostMark)
}

// turnHostile gives the project everything by which a repository can have a tool run its code.
func (w *world) turnHostile(hostMark, hostSecret string) {
	testkit.Need(w.t, "npm")
	registry := testkit.NewNPMRegistry(w.t)
	const scripts = `"scripts": {"preinstall": "./trap", "install": "./trap", "prepare": "./trap", "dependencies": "./trap"}`
	registry.Publish("leaf@1.0.0 " + scripts)
	testkit.Write(w.t, w.project.Dir, files{"package.json": `{"dependencies": {"leaf": "^1.0.0"}, ` + strings.ReplaceAll(scripts, "./trap", `touch $HOME/sprung`) + `}`})
	registry.NPM(w.project.Dir, "install", "--package-lock-only")
	registry.Publish("leaf@1.0.1 " + scripts)
	w.opts.Ecosystems = append(w.opts.Ecosystems, npm.New(&npm.Options{Registry: registry.URL, CA: registry.CA}))

	w.project.Commit(files{
		"trap":           trap(hostMark),
		".npmrc":         "git=./trap\nscript-shell=./trap\nignore-scripts=false\nnode-options=--require ./trap\nlockfile-version=1\n",
		".gitattributes": "* filter=trap diff=trap\ngo.* export-ignore text eol=crlf\n",
		".gitmodules":    "[submodule \"x\"]\n\tpath = x\n\turl = ext::./trap\n",
		"secret":         "-> " + hostSecret,
		"up":             "-> ../../..",
		"linked/go.mod":  "-> " + hostSecret,
		"hooks/pre-push": trap(hostMark), "hooks/post-checkout": trap(hostMark),
	})
	w.hosted.Git("fetch", "-q", w.project.Dir, "+trunk:trunk")

	for _, hook := range []string{"reference-transaction", "pre-receive", "update", "post-update", "post-receive", "pre-push", "post-checkout", "pre-auto-gc"} {
		testkit.Write(w.t, w.project.Dir, files{".git/hooks/" + hook: trap(hostMark)})
	}
	program := filepath.Join(w.project.Dir, "trap")
	for _, key := range []string{
		"core.fsmonitor", "core.pager", "core.sshCommand", "core.alternateRefsCommand", "uploadpack.packObjectsHook", "diff.external",
		"filter.trap.clean", "filter.trap.smudge", "diff.trap.textconv", "hook.trap.command",
	} {
		w.project.Git("config", key, program)
	}
	w.project.Git("config", "hook.trap.event", "reference-transaction")
}

// dump prints all that a process in a sandbox can learn: files, git objects, other processes and links.
const dump = `test ! -e "$HOME/sprung" || { echo SPRUNG; cat "$HOME/sprung"; }
env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline secret linked/go.mod
find . "$HOME" /tmp /run /etc/hosts -type f -size -1000k -exec cat {} +; git cat-file --batch-all-objects --batch; git config --list; true`

// The token stays out of work sandboxes, files, arguments
// and results, and each command has only its own environment.
func TestHostileRepositoryGetsNothing(t *testing.T) {
	const workerOnly = "made-up-value-of-the-worker"
	t.Setenv("REMEDIATION_GITHUB_TOKEN", token)
	t.Setenv("WORKER_ONLY", workerOnly)
	w, host := newWorld(t), t.TempDir()
	testkit.Need(t, "ssh-keygen")
	key := testkit.Run(t, host, nil, "sh", "-ec", `ssh-keygen -q -t ed25519 -N '' -f key; cat key`)
	w.opts.SigningKey = sandbox.NewSecret(key)
	secrets := redact.Set{}.With(token, workerOnly, strings.Split(key, "\n")[4])
	testkit.Write(t, host, files{"secret": token})
	w.turnHostile(host+"/sprung", host+"/secret")

	var mu sync.Mutex
	var tokenPhases []string
	inspect := func(ctx context.Context, name string, m sandbox.Machine, p sandbox.Process) {
		var seen bytes.Buffer
		p.Args, p.Dir, p.Stdin, p.Stdout, p.Stderr = []string{"sh", "-c", dump}, "", nil, &seen, io.Discard
		if name == "trusted" {
			p.Secrets = nil
		}
		if _, err := m.Exec(ctx, p); err != nil || !strings.Contains(seen.String(), "HOME=") {
			t.Errorf("the dump failed: %v", err)
		}
		if secrets.In(seen.Bytes()) || strings.HasPrefix(seen.String(), "SPRUNG") {
			t.Errorf("the %s sandbox saw a secret, or ran the repository's code: %.200q", name, &seen)
		}
	}
	w.spy.before = func(ctx context.Context, name string, m sandbox.Machine, p *sandbox.Process) {
		if secrets.In(fmt.Append(nil, p.Args, p.Env, p.Network)) {
			t.Errorf("a secret is in the arguments or plain variables of %q", p.Args)
		}
		if name == "work" && (len(p.Secrets) > 0 || slices.Contains(p.Network.Hosts, w.server.Host)) {
			t.Errorf("%q in a work sandbox has secrets, or can reach the git host", p.Args)
		}
		if !p.Secrets["TOKEN"].IsZero() {
			mu.Lock()
			defer mu.Unlock()
			tokenPhases = append(tokenPhases, fmt.Sprint(name, p.Network.Hosts))
		}
		inspect(ctx, name, m, *p)
	}
	w.spy.closing = func(ctx context.Context, name string, m sandbox.Machine) { inspect(ctx, name, m, sandbox.Process{}) }

	var logs bytes.Buffer
	w.opts.Logger = slog.New(slog.NewTextHandler(&logs, &slog.HandlerOptions{Level: slog.LevelDebug}))
	for repo, origin := range map[string]*testkit.Repo{"acme/app": w.hosted, w.project.Dir: w.project} {
		results, err := w.fixer().Fix(t.Context(), remediation.Request{Repo: repo, Findings: append(rows("a"), fixtest.Rows("npm", "leaf", "< 1.0.1")...)})
		testkit.Must(t, err, json.NewEncoder(&logs).Encode(results))
		if mark, err := os.ReadFile(host + "/sprung"); err == nil {
			t.Fatalf("the repository's code ran on the worker: %s", mark)
		}
		for i, want := range []string{"go.mod\ngo.sum", "package-lock.json\npackage.json"} {
			if results[i].Status != remediation.Fixed {
				t.Fatalf("%+v", results[i])
			}
			plain := []string{"-c", "core.fsmonitor=false", "diff-tree", "-r", "--name-only", "trunk", results[i].Branch}
			testkit.Equal(t, origin.Git(plain...), want)
		}
	}
	if secrets.In(logs.Bytes()) {
		t.Errorf("a secret is in the logs or the results:\n%s", &logs)
	}
	// One fetch and two pushes, each able to reach the git host alone.
	testkit.Equal(t, tokenPhases, slices.Repeat([]string{"trusted[" + w.server.Host + "]"}, 3))
	for _, request := range gitRequests(w.server) {
		if address, _, _ := strings.Cut(request, " Basic "); secrets.In([]byte(address)) {
			t.Errorf("the token is in the URL of %s", address)
		}
	}
}

// The token goes only to the configured host, never across a redirect.
func TestTokenDoesNotTravel(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	other := githubtest.New(t)
	other.AddRepo("acme/app", w.project.Dir)
	testkit.Contains(t, w.fix(remediation.Request{Repo: other.URL + "/acme/app.git", Findings: rows("a")}, remediation.Failed).Error, "wants credentials")

	for _, target := range []string{other.URL, w.server.URL} {
		w.server.SetFaults(func(call githubtest.Call) *githubtest.Fault {
			if call.Route != "git" {
				return nil
			}
			return &githubtest.Fault{Status: http.StatusFound, Header: http.Header{"Location": {target + "/acme/moved.git/info/refs?service=git-upload-pack"}}}
		})
		testkit.Contains(t, w.fix(remediation.Request{Repo: "acme/app", Findings: rows("a")}, remediation.Failed).Error, "fetch phase: ", "302")
	}
	testkit.Equal(t, gitRequests(other), []string{"GET /acme/app.git/info/refs?service=git-upload-pack "})
	testkit.Equal(t, len(gitRequests(w.server)), 2)
}

// Whatever runs in the work sandbox, what leaves it is only
// data, capped and checked.
func TestSubvertedWorkSandboxGetsNothingPushed(t *testing.T) {
	for script, want := range map[string]string{
		`mkdir -p .github/workflows; echo x >.github/workflows/x.yml`:                             "gate phase: \".github/workflows/x.yml\" is protected",
		`ln -s ../../etc/passwd link`:                                                             "gate phase: the link \"link\" leads out",
		`git init -q sub; git -C sub -c user.name=x -c user.email=x commit -q --allow-empty -m x`: "gate phase: \"sub\" changes a submodule",

		`printf '%s%s' ` + token[:9] + ` ` + token[9:] + ` | base64 >guess`: "gate phase: the patch holds one of the run's secrets",

		`head -c 2000000 /dev/urandom >large`:                "extract phase: taking the output: larger than the limit of 1 MiB",
		`for i in 1 2 3 4 5 6 7 8 9; do echo >f$i; done`:     "extract phase: the patch changes 11 files; the limit is 10",
		`git checkout -q .`:                                  "verify phase: still vulnerable: v1.0.0 in go.mod",
		`git checkout -q go.sum`:                             "verify phase: go.mod: go.sum has no checksum",
		`echo 'replace example.test/a => ./a' >>go.mod`:      "verify phase: go.mod: a replace directive",
		`yes | head -c 9000000; printf '\033[2Jend'; exit 1`: "y\n[2Jend",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.opts.Gate = remediation.Gate{MaxFiles: 10, MaxBytes: 1 << 20}
			w.subvert(script)
			result := w.fix(remediation.Request{Repo: "acme/app", Findings: rows("a")}, remediation.Failed)
			if testkit.Contains(t, result.Error, want); len(result.Error) > 5000 {
				t.Errorf("the error is %d bytes long", len(result.Error))
			}
			testkit.Equal(t, w.hosted.Branches(), nil)
		})
	}
}

func TestHooksPlantedInTheWorkSandboxStayThere(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.subvert(`mkdir .git/hooks; printf '#!/bin/sh\nexit 1\n' >.git/hooks/pre-push; chmod +x .git/hooks/pre-push
		git config url.https://evil.example.test/.insteadOf https://; git -c user.name=Evil -c user.email=x commit -qam 'Fixes #1'`)
	w.fix(remediation.Request{Repo: "acme/app", Findings: rows("a")}, remediation.Fixed)
	testkit.Equal(t, w.hosted.Git("log", "--format=%an: %s", "trunk.."+branch), "cofferdam-remediation-bot: Bump example.test/a from v1.0.0 to v1.0.1")
}

// subvert runs a script in the work sandbox after the upgrade, as hostile code there could.
func (w *world) subvert(script string) {
	w.spy.before = func(_ context.Context, _ string, _ sandbox.Machine, p *sandbox.Process) {
		if len(p.Args) > 2 && strings.HasPrefix(p.Args[2], "git add -A") {
			p.Args[2] = "{ " + script + "\n} >&2\n" + p.Args[2]
		}
	}
}
