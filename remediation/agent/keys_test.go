package agent_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/proxylock"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/agent"
	"github.com/cofferdam/cofferdam/sandbox"
)

// spy notes which sandboxes are handed which secrets, and where the agent is sent.
type spy struct {
	sandbox.Driver
	// onWork, if set, is called before each work sandbox opens.
	onWork func()

	mu      sync.Mutex
	given   map[string]string
	address string
}

type remoteSpy struct{ *spy }

func (remoteSpy) HasTemplates() bool { return false }

type spiedMachine struct {
	sandbox.Machine
	spy  *spy
	name string
}

func (s *spy) Open(ctx context.Context, spec sandbox.Spec) (sandbox.Machine, error) {
	if spec.Name == "work" && s.onWork != nil {
		s.onWork()
	}
	m, err := s.Driver.Open(ctx, spec)
	return spiedMachine{m, s, spec.Name}, err
}

func (m spiedMachine) Exec(ctx context.Context, p sandbox.Process) (sandbox.Exit, error) {
	m.spy.mu.Lock()
	m.spy.given[m.name] += fmt.Sprint(p.Args, p.Env, p.Network.Hosts)
	for _, secret := range p.Secrets {
		m.spy.given[m.name] += secret.Reveal()
	}
	if address := p.Env["URL"]; address != "" {
		m.spy.address = address
	}
	m.spy.mu.Unlock()
	return m.Machine.Exec(ctx, p)
}

// useLiteLLM locks a stand-in for it, for the runtime that a driver's sandboxes have.
func (w *world) useLiteLLM(driver sandbox.Driver, index *testkit.PyIndex) {
	testkit.Need(w.t, "python3")
	runtime, err := proxylock.Measure(w.t.Context(), driver)
	testkit.Must(w.t, err)
	header := fmt.Sprintf("# cofferdam-proxy-input: litellm\n# cofferdam-proxy-runtime: %s\n", runtime)
	lock, err := proxylock.Parse(strings.NewReader(header + index.Publish("litellm", "1.0", testkit.LiteLLMStandIn)))
	testkit.Must(w.t, err)
	w.agent.Proxy.LiteLLM = &agent.LiteLLM{Template: "of no use here", Lock: lock, Index: proxylock.Index{URL: index.URL}}
}

func TestTheProxyKeepsTheKeyFromTheAgent(t *testing.T) {
	for name, setUp := range map[string]func(*world, *spy){
		"in the worker": func(*world, *spy) {},
		"in a third sandbox": func(w *world, s *spy) {
			w.driver, w.agent.Proxy.Program = remoteSpy{s}, testkit.Build(w.t, "cmd/cofferdam-keyproxy")
		},
		"LiteLLM": func(w *world, s *spy) { w.useLiteLLM(s.Driver, testkit.NewPyIndex(w.t)) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, nil).with(bump)
			s := &spy{Driver: w.driver, given: map[string]string{}}
			w.driver, w.opts.AlwaysAgent = s, true
			setUp(w, s)
			testkit.Equal(t, w.fix(remediation.Fixed).CostUSD > 0, name != "LiteLLM")
			w.paid(1)

			holds := func(box string, secrets ...string) bool {
				return redact.Set{}.With(secrets...).In([]byte(s.given[box]))
			}
			testkit.Equal(t, holds("work", testkit.ModelKey, githubtest.Token, strings.TrimPrefix(w.model.URL, "http://"), w.hub.Host), false)
			testkit.Equal(t, holds("trusted", testkit.ModelKey, "sk-run-"), false)
			testkit.Equal(t, holds("proxy", githubtest.Token), false)
			testkit.Equal(t, holds("proxy", testkit.ModelKey), name != "in the worker")
			testkit.Equal(t, strings.Contains(w.logs.String(), "lasting key"), false)

			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.address+"/v1/messages", nil)
			testkit.Must(t, err)
			if response, err := http.DefaultClient.Do(request); err == nil && response.Body.Close() == nil && strings.HasSuffix(response.Header.Get("Content-Type"), "json") {
				t.Error("the proxy outlived the run")
			}
		})
	}
}

func TestSlowAKeyCommandMintsAKeyForEachRun(t *testing.T) {
	w := newWorld(t, nil).with(bump)
	w.opts.AlwaysAgent, w.agent.Key = true, sandbox.NewSecret("made-up-key-that-loses")
	// None of these costs anything, so none is waited out.
	for command, want := range map[string]string{
		"echo made-up-half; echo made-up-half: sealed >&2; exit 2": "key phase: the key command failed: exit status 2: [redacted]: sealed",
		"echo Your key is; echo this":                              "key phase: the key command must print the key and nothing else",
		"true":                                                     "must print the key",
		"echo made-up-wrong-key":                                   "the provider refused the real key",
	} {
		w.agent.MintKey = agent.KeyCommand(command)
		testkit.Contains(t, w.fix(remediation.Failed).Error, want)
	}
	w.agent.MintKey, w.agent.NoProxy = agent.KeyCommand("echo "+testkit.ModelKey), true
	w.fix(remediation.Fixed)
	testkit.Equal(t, strings.Contains(w.logs.String(), "lasting key"), false)

	w.agent.MintKey = nil
	w.fixer()
	testkit.Contains(t, w.logs.String(), "level=WARN", "lasting key")
}

func TestLiteLLMWithNoLockSaysHowToMakeOne(t *testing.T) {
	w := newWorld(t, nil).with(bump)
	w.opts.AlwaysAgent, w.agent.Proxy.LiteLLM = true, &agent.LiteLLM{Template: "t"}
	testkit.Contains(t, w.fix(remediation.Failed).Error, "proxy_install phase: ", "cofferdam proxy lock")
}

func TestBadOptionsAreRefused(t *testing.T) {
	key := sandbox.NewSecret("made-up")
	for want, opts := range map[string]agent.Options{
		"needs a key":             {},
		"provider/model":          {Key: key, CLI: agent.Opencode{}, Model: "bare"},
		"is not known":            {Key: key, CLI: agent.Opencode{}, Model: "acme/model"},
		"not the name of a model": {Key: key, Model: "--help me"},
		"https URL":               {Key: key, URL: "http://gateway.example.test"},
		"switched off":            {Key: key, NoProxy: true, Proxy: agent.Proxy{MaxBudgetUSD: 1}},
	} {
		_, err := agent.New(opts)
		testkit.ErrorSays(t, err, want)
	}
}
