package agent_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/e2btest"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/agent"
	"github.com/cofferdam/cofferdam/remediation/internal/fixtest"
	"github.com/cofferdam/cofferdam/remediation/npm"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/container"
	"github.com/cofferdam/cofferdam/sandbox/e2b"
)

func (w *world) onContainers() {
	image := testkit.NewImage(w.t)
	var err error
	w.driver, err = container.New(&container.Options{Engine: "podman", Image: image.Name, RunArgs: image.RunArgs, CA: w.hub.CA, Proxy: http.ProxyFromEnvironment})
	testkit.Must(w.t, err)
}

// onE2B moves to a test server whose sandboxes can reach the world's own servers, and more.
func (w *world) onE2B(opts e2b.Options, more ...string) *e2btest.Server {
	s := e2btest.New(w.t, append(more, "https://"+w.hub.Host, w.modules.URL, w.modules.StorageURL, w.model.URL)...)
	opts.CA = w.hub.CA
	w.driver = s.Driver(&opts)
	w.t.Cleanup(func() {
		secrets := redact.Set{}.With(githubtest.Token, testkit.ModelKey, e2btest.Key, "sk-run-", "traffic-token-")
		testkit.Equal(w.t, secrets.In(fmt.Append(nil, s.Log(""), w.logs.String())), false)
	})
	return s
}

// The package manager's upgrade breaks the check, and the agent mends that through the key proxy.
func TestSlowFindingsToPullRequestOnEachDriver(t *testing.T) {
	for name, move := range map[string]func(*world){
		"local": func(*world) {}, "container": (*world).onContainers, "e2b": func(w *world) { w.onE2B(e2b.Options{}) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, nil).with(rename + "; echo Renamed.")
			move(w)
			w.opts.CheckCommand = "go build ./..."
			w.buildInCI()
			result := w.watch(remediation.Fixed, "passed")
			testkit.Equal(t, w.git.Changed(result.Branch), []string{"app.go", "go.mod", "go.sum"})
			testkit.Contains(t, w.pull().Body, "from v1.0.0 to v1.1.0", "> Renamed.")
			testkit.Equal(t, result.Tokens.Output, testkit.ModelOutput)
			w.paid(1)
		})
	}
}

func TestSlowAProxyThatIsLostIsNamedAndPaidFor(t *testing.T) {
	w := newWorld(t, nil).with(bump)
	var s *e2btest.Server
	w.model = testkit.NewModel(t, func(string) testkit.Turn {
		running := s.Running()
		s.Kill(running[len(running)-1])
		return testkit.Turn{Say: "hello"}
	})
	s, w.opts.AlwaysAgent = w.onE2B(e2b.Options{}), true
	for range 2 {
		testkit.Contains(t, w.fix(remediation.Failed).Error, "proxy phase: the key proxy ended while it was in use")
	}
	w.paid(1)
}

// E2B does not say which host it blocked, so the package manager's words have to.
func TestAHostThatE2BBlocksCallsNoAgent(t *testing.T) {
	w := newWorld(t, nil).with(bump)
	s := w.onE2B(e2b.Options{})
	s.Intercept = func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut && len(s.Running()) > 1 {
			r.Body = io.NopCloser(strings.NewReader(`{"denyOut": ["0.0.0.0/0"]}`))
		}
		next.ServeHTTP(rw, r)
	}
	testkit.Contains(t, w.fix(remediation.Failed).Error, "upgrade phase: ")
	testkit.Equal(t, len(s.Log("POST /v2/sandboxes")), 3) // one was refused for its lifetime
}

func TestSlowTheTrafficTokenIsNotPublished(t *testing.T) {
	w := newWorld(t, nil).with(bump + `; echo "$RUN_E2B_TRAFFIC_ACCESS_TOKEN" >token.txt`)
	w.onE2B(e2b.Options{})
	w.opts.AlwaysAgent = true
	testkit.Contains(t, w.fix(remediation.Failed).Error, "gate phase: ", "token.txt")
}

func TestSlowProbeReachesLiteLLMOnEachDriver(t *testing.T) {
	for name, move := range map[string]func(*world, *testkit.PyIndex){
		"local":     func(*world, *testkit.PyIndex) {},
		"container": func(w *world, _ *testkit.PyIndex) { w.onContainers() },
		"self-hosted e2b": func(w *world, index *testkit.PyIndex) {
			w.onE2B(e2b.Options{Domain: "e2b.example.test"}, index.URL, index.StorageURL)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, index := newWorld(t, nil), testkit.NewPyIndex(t)
			move(w, index)
			w.useLiteLLM(w.driver, index)
			w.agent.URL = w.model.URL
			coder, err := agent.New(w.agent)
			testkit.Must(t, err)
			testkit.Must(t, coder.ProbeProxy(t.Context(), w.driver))
			w.paid(0)
		})
	}
}

// installable is a script that claims to be in an npm package, which no registry has.
type installable struct{ fixtest.Script }

func (s installable) Profile(model string) (agent.Profile, error) {
	profile, err := s.Script.Profile(model)
	profile.Package, profile.Program = "absent@1.0.0", "coder"
	return profile, err
}

func TestSlowTemplates(t *testing.T) {
	const hasIt, install = "ln -s /bin/true bin/coder", "install phase: "
	for name, c := range map[string]struct{ template, domain, from, fault string }{
		"official":          {from: "coder"},
		"named":             {template: "mine", from: "mine"},
		"named, without it": {template: "bare", from: "bare", fault: install},
		"none":              {template: agent.NoTemplate, from: "base", fault: install},
		"self-hosted":       {template: "mine", domain: "e2b.example.test", from: "base", fault: install},
	} {
		t.Run(name, func(t *testing.T) {
			w, packages := newWorld(t, nil), testkit.NewNPMRegistry(t)
			s := w.onE2B(e2b.Options{Domain: c.domain}, packages.URL)
			s.Templates = map[string]string{"base": hasIt, "bare": "", "coder": hasIt, "mine": hasIt}
			coder, err := agent.New(agent.Options{CLI: installable{}, Key: w.agent.Key, URL: w.model.URL, Template: c.template, NPM: &npm.Options{Registry: packages.URL, CA: packages.CA}})
			testkit.Must(t, err)
			err = sandbox.With(t.Context(), w.driver, coder.Sandbox(w.driver), nil, func(box *sandbox.Sandbox) error { return coder.Install(t.Context(), w.driver, box) })
			if c.fault == "" {
				testkit.Must(t, err)
			} else {
				testkit.ErrorSays(t, err, c.fault, "404")
			}
			testkit.Contains(t, s.Log("POST /v2/sandboxes")[0], `"templateID":"`+c.from+`"`)
		})
	}
}

// On E2B each CLI has to send the traffic token to the proxy's sandbox, in its own way.
func TestSlowRealCLIsOnOtherDrivers(t *testing.T) {
	for _, name := range []string{"claude on e2b", "codex on e2b", "opencode-chat on e2b", "opencode-messages on e2b", "claude on containers"} {
		t.Run(name, func(t *testing.T) {
			cli, driver, _ := strings.Cut(name, " on ")
			w := newRealWorld(t, cli, nil, func(string) testkit.Turn { return testkit.Turn{Shell: bump + " && " + rename, Say: "Done."} })
			if w.opts.AlwaysAgent, w.agent.Template = true, agent.NoTemplate; driver == "containers" {
				w.onContainers()
			} else {
				packages, err := registry.Ask(t.Context(), "npm", "config", "get", "registry")
				testkit.Must(t, err)
				w.onE2B(e2b.Options{}, strings.TrimSpace(string(packages)))
			}
			result := w.fix(remediation.Fixed)
			testkit.Equal(t, w.git.Changed(result.Branch), []string{"app.go", "go.mod", "go.sum"})
			testkit.Equal(t, result.Tokens.Output, 2*testkit.ModelOutput)
		})
	}
}
