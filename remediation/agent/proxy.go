package agent

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/linuxbin"
	"github.com/cofferdam/cofferdam/proxylock"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

const (
	proxyPort         = 4000
	startTimeout      = 4 * time.Minute
	liteLLMHealthPath = "/health/liveliness"
)

// Proxy configures what stands between the agent and its key. The zero Proxy is
// package keyproxy: in the worker or, on a [sandbox.Remote] driver, in a sandbox of its own.
type Proxy struct {
	// MaxBudgetUSD bounds what one run spends. The default is 5.
	MaxBudgetUSD float64
	// Program is the static cofferdam-keyproxy that a remote driver is sent. The default is the
	// one beside the running program if that fits, and otherwise a build with the worker's Go.
	Program string
	// LiteLLM, if set, takes the place of the built-in proxy.
	LiteLLM *LiteLLM
}

// LiteLLM is where a LiteLLM proxy comes from. It always has a sandbox of its own.
type LiteLLM struct {
	// Template is an image with litellm on its PATH, which a driver with templates uses as it was built.
	Template string
	// Lock is installed from Index for each run, when no template can be used.
	Lock  *proxylock.Lock
	Index proxylock.Index
}

// ErrNoLock says that LiteLLM was chosen, and that there is nothing to install it from.
var ErrNoLock = errors.New("this sandbox driver has no templates, so LiteLLM needs a lock; make one with: " +
	"cofferdam proxy lock --output litellm.txt 'litellm[proxy]==VERSION'")

var errProxyDied = errors.New("the key proxy ended while it was in use")

func (a *Agent) healthPath() string {
	if a.opts.Proxy.LiteLLM != nil {
		return liteLLMHealthPath
	}
	return keyproxy.HealthPath
}

func (a *Agent) budget() float64 { return cmp.Or(a.opts.Proxy.MaxBudgetUSD, keyproxy.DefaultBudgetUSD) }

// withProxy calls use with a key for this run alone, and returns what was metered, if anything meters.
func (a *Agent) withProxy(ctx context.Context, driver sandbox.Driver, upstream Access, use func(route) error) (*keyproxy.Usage, error) {
	runKey := sandbox.NewSecret("sk-run-" + rand.Text())
	at := func(proxy sandbox.Endpoint) error { return use(route{proxy, runKey}) }
	opts := keyproxy.Options{
		Upstream: upstream.URL, UpstreamKey: upstream.Key, RunKey: runKey, MaxBudgetUSD: a.budget(),
		Prices: a.opts.Prices, AllowWebTools: a.opts.AllowWebTools, CA: a.opts.CA, Logger: a.opts.Logger,
	}
	switch _, remote := driver.(sandbox.Remote); {
	case a.opts.Proxy.LiteLLM != nil:
		return nil, a.opts.Proxy.LiteLLM.serve(ctx, driver, opts, upstream, at)
	case remote:
		return serveInSandbox(ctx, driver, opts, a.proxy, at)
	}
	return serveInWorker(ctx, opts, at)
}

func serveInWorker(ctx context.Context, opts keyproxy.Options, use func(sandbox.Endpoint) error) (*keyproxy.Usage, error) {
	proxy, err := keyproxy.New(opts)
	var l net.Listener
	if err == nil {
		l, err = new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	}
	if err != nil {
		return nil, &sandbox.PhaseError{Step: "proxy_start", Err: err}
	}
	var usage keyproxy.Usage
	var serving sync.WaitGroup
	ctx, stop := context.WithCancel(ctx)
	defer serving.Wait()
	defer stop()
	// If it fails, the agent says so.
	serving.Go(func() { usage, _ = proxy.Serve(ctx, l) })
	return &usage, use(sandbox.Endpoint{URL: "http://" + l.Addr().String()})
}

// inProxySandbox runs a proxy that prepare has installed. It can reach the provider alone, and no repository's code is ever there.
func inProxySandbox(ctx context.Context, driver sandbox.Driver, spec sandbox.Spec, opts keyproxy.Options, prepare func(*sandbox.Sandbox) (sandbox.Service, error), use func(sandbox.Endpoint) error) error {
	if deadline, bounded := ctx.Deadline(); bounded {
		spec.Lifetime = time.Until(deadline) + time.Minute
	}
	spec.Name = "proxy"
	return sandbox.With(ctx, driver, spec, nil, func(box *sandbox.Sandbox) error {
		service, err := prepare(box)
		if err != nil {
			return err
		}
		upstream, _ := url.Parse(opts.Upstream)
		service.Step, service.Timeout, service.Port = "proxy_start", startTimeout, proxyPort
		service.Network = sandbox.Network{Hosts: []string{sandbox.HostOf(upstream)}, CA: opts.CA}
		service.Secrets = map[string]sandbox.Secret{"KEYPROXY_UPSTREAM_KEY": opts.UpstreamKey, "KEYPROXY_RUN_KEY": opts.RunKey}
		ended := make(chan error, 1)
		service.Ended = func(err error) { ended <- err }
		endpoint, err := box.Serve(ctx, service)
		if err == nil {
			err = use(endpoint)
		}
		if err != nil || len(ended) == 0 {
			return err
		}
		// The agent would be blamed otherwise.
		died, _ := errors.AsType[*sandbox.PhaseError](<-ended)
		return &sandbox.PhaseError{Step: "proxy", Err: fmt.Errorf("%w: %w", errProxyDied, died.Err)}
	})
}

func serveInSandbox(ctx context.Context, driver sandbox.Driver, opts keyproxy.Options, program *linuxbin.Program, use func(sandbox.Endpoint) error) (*keyproxy.Usage, error) {
	totals := &capped.Tail{Limit: 1000}
	err := inProxySandbox(ctx, driver, sandbox.Spec{}, opts, func(box *sandbox.Sandbox) (sandbox.Service, error) {
		machine, err := box.Run(ctx, sandbox.Command{Step: "proxy_install", Args: []string{"uname", "-m"}})
		if err != nil {
			return sandbox.Service{}, err
		}
		binary, err := program.For(ctx, linuxbin.Arch(machine.Text))
		if err != nil {
			return sandbox.Service{}, &sandbox.PhaseError{Step: "proxy_install", Err: err}
		}
		prices, _ := json.Marshal(opts.Prices)
		return sandbox.Service{HealthPath: keyproxy.HealthPath, Command: sandbox.Command{
			Args: []string{"sh", "-ec", `chmod +x keyproxy; exec ./keyproxy --listen "$1"`, "sh", "127.0.0.1:" + strconv.Itoa(proxyPort)},
			Env: map[string]string{
				"KEYPROXY_UPSTREAM_URL": opts.Upstream, "KEYPROXY_MAX_BUDGET_USD": fmt.Sprint(opts.MaxBudgetUSD),
				"KEYPROXY_PRICES_FILE": "prices.json", "KEYPROXY_ALLOW_WEB_TOOLS": fmt.Sprint(opts.AllowWebTools),
			},
			Data: totals,
		}}, box.WriteFiles(ctx, "proxy_install", map[string][]byte{"keyproxy": binary, "prices.json": prices})
	}, use)
	var usage keyproxy.Usage
	for line := range bytes.Lines([]byte(totals.String())) {
		_ = json.Unmarshal(line, &usage) // the last whole line is the total
	}
	return &usage, err
}

func (l *LiteLLM) serve(ctx context.Context, driver sandbox.Driver, opts keyproxy.Options, upstream Access, use func(sandbox.Endpoint) error) error {
	spec, program := sandbox.Spec{Tools: []string{proxylock.Python}}, proxylock.Program
	if sandbox.HasTemplates(driver) && l.Template != "" {
		spec, program = sandbox.Spec{Template: l.Template}, "litellm"
	} else if l.Lock == nil {
		return &sandbox.PhaseError{Step: "proxy_install", Err: ErrNoLock}
	}
	return inProxySandbox(ctx, driver, spec, opts, func(box *sandbox.Sandbox) (service sandbox.Service, err error) {
		if spec.Template == "" {
			if err := l.Lock.Install(ctx, box, l.Index); err != nil {
				return service, err
			}
		}
		namespace, base := "openai", upstream.base()
		if upstream.API == keyproxy.Messages {
			namespace, base = "anthropic", upstream.root()
		}
		const config = `model_list:
  - model_name: "*"
    litellm_params: {model: "%s/*", api_base: %q, api_key: os.environ/KEYPROXY_UPSTREAM_KEY}
general_settings: {master_key: os.environ/KEYPROXY_RUN_KEY}
litellm_settings: {max_budget: %f, drop_params: true}
`
		service.Args = strings.Fields(fmt.Sprint(program, " --config config.yaml --host 127.0.0.1 --port ", proxyPort))
		service.Env, service.HealthPath = map[string]string{"LITELLM_LOCAL_MODEL_COST_MAP": "True"}, liteLLMHealthPath
		return service, box.WriteFiles(ctx, "proxy_config", map[string][]byte{"config.yaml": fmt.Appendf(nil, config, namespace, base, opts.MaxBudgetUSD)})
	}, use)
}
