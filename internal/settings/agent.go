package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/settings/env"
	"github.com/cofferdam/cofferdam/proxylock"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/agent"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

const (
	agentPrefix = "SANDBOX_AGENT_"
	proxyPrefix = agentPrefix + "CREDENTIAL_PROXY_"

	// AgentMode is the variable that says when the agent is called.
	AgentMode = agentPrefix + "MODE"
	// LockFile is the variable that names the lock of a LiteLLM proxy.
	LockFile = proxyPrefix + "REQUIREMENTS_FILE"
	// ProxyTemplate is the variable that names its template.
	ProxyTemplate = proxyPrefix + "TEMPLATE"
)

// agentSettings each ask for an agent, after agentPrefix.
var agentSettings = strings.Fields(`MODE PROVIDER MODEL TEMPLATE API_KEY API_KEY_COMMAND BASE_URL PRICES_FILE ALLOW_WEB_TOOLS PARALLEL
	CREDENTIAL_PROXY_ENABLED CREDENTIAL_PROXY_MAX_BUDGET CREDENTIAL_PROXY_UPSTREAM_URL CREDENTIAL_PROXY_REQUIREMENTS_FILE CREDENTIAL_PROXY_TEMPLATE`)

// Agent adds the coding agent to the options, if a setting asks for one. A provider's
// own variable, such as ANTHROPIC_API_KEY, asks for nothing: people keep it set for other programs.
func (a *App) Agent(getenv func(string) string) error {
	e, opts := env.New(getenv), a.Options
	mode := e.Choice(AgentMode, "auto", "always", "never")
	opts.MaxRepairs = e.CountOrNone("REMEDIATION_CI_FIX_MAX_ATTEMPTS")
	if mode == "never" || !slices.ContainsFunc(agentSettings, func(name string) bool { return e.Text(agentPrefix+name) != "" }) {
		return e.Err()
	}
	clis := map[string]agent.CLI{"claude": agent.Claude{}, "codex": agent.Codex{}, "opencode": agent.Opencode{}}
	o := agent.Options{
		CLI:           clis[e.Choice(agentPrefix+"PROVIDER", "claude", "codex", "opencode")],
		Model:         e.Text(agentPrefix + "MODEL"),
		AllowWebTools: e.Flag(agentPrefix + "ALLOW_WEB_TOOLS"),
		Prices:        env.Parse(e, agentPrefix+"PRICES_FILE", keyproxy.ReadPrices),
		CA:            e.Authorities(),
		Template:      e.Text(agentPrefix + "TEMPLATE"),
		Logger:        opts.Logger,
	}
	if strings.EqualFold(o.Template, agent.NoTemplate) {
		o.Template = agent.NoTemplate
	}
	readProxy(e, &o, sandbox.HasTemplates(a.Driver))
	if profile, err := o.CLI.Profile(o.Model); err != nil {
		e.Check(agentPrefix+"MODEL", err)
	} else {
		readKey(e, &o, profile)
	}
	opts.AlwaysAgent, opts.ParallelAgents, opts.Store = mode == "always", e.Count(agentPrefix+"PARALLEL"), remediation.DirStore(filepath.Join(StateDir(e), "agent-runs"))
	err := e.Err()
	if err == nil {
		opts.Agent, err = agent.New(o)
		e.Check(agentPrefix+"MODEL", err)
	}
	return e.Err()
}

func readKey(e *env.Reader, o *agent.Options, profile agent.Profile) {
	if command := e.Text(agentPrefix + "API_KEY_COMMAND"); command != "" {
		o.MintKey = agent.KeyCommand(command)
	} else if o.Key = sandbox.NewSecret(cmp.Or(e.Text(agentPrefix+"API_KEY"), e.Text(profile.KeyVariable))); o.Key.IsZero() {
		e.Check(agentPrefix+"API_KEY", fmt.Errorf("an agent was asked for, and has no key; set this, %sAPI_KEY_COMMAND or %s", agentPrefix, profile.KeyVariable))
	}
	if profile.URL+o.URL == "" {
		e.Check(agentPrefix+"MODEL", fmt.Errorf("the address of this provider is not known; set %sUPSTREAM_URL", proxyPrefix))
	}
}

func readProxy(e *env.Reader, o *agent.Options, hasTemplates bool) {
	const enabled, gateway, upstream, template = proxyPrefix + "ENABLED", agentPrefix + "BASE_URL", proxyPrefix + "UPSTREAM_URL", ProxyTemplate
	for _, name := range []string{gateway, upstream} {
		if e.Text(name) != "" {
			o.URL = e.Text(name)
			e.Check(name, keyproxy.CheckUpstream(o.URL))
		}
	}
	on, budget := e.Flag(enabled), e.Dollars(proxyPrefix+"MAX_BUDGET")
	if on && e.Text(gateway) != "" {
		e.Check(gateway, fmt.Errorf("it excludes %s; to put the proxy in front of a gateway, set %s in its place", enabled, upstream))
	}
	if o.NoProxy = !on && e.Text(enabled)+e.Text(gateway) != ""; o.NoProxy {
		for _, name := range []string{upstream, LockFile, template} {
			if e.Text(name) != "" {
				e.Check(name, fmt.Errorf("it needs the proxy, which %s=false or %s switches off", enabled, gateway))
			}
		}
		if budget != 0 {
			o.Logger.Warn(proxyPrefix + "MAX_BUDGET has no effect, because the proxy is off")
		}
		return
	}
	o.Proxy.MaxBudgetUSD, o.Proxy.Program = budget, e.Path(proxyPrefix+"PROGRAM")
	if hasTemplates && e.Text(template) != "" {
		o.Proxy.LiteLLM = &agent.LiteLLM{Template: e.Text(template)}
	} else if file := e.Text(LockFile); file != "" {
		lock, err := proxylock.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%w; make it with: cofferdam proxy lock 'litellm[proxy]==VERSION'", err)
		}
		e.Check(LockFile, err)
		o.Proxy.LiteLLM = &agent.LiteLLM{Lock: lock, Index: proxylock.Index{CA: o.CA}}
	} else if e.Text(template) != "" {
		e.Check(template, fmt.Errorf("%w, and name it in %s", agent.ErrNoLock, LockFile))
	}
}

// StateDir reads where the binaries keep what outlasts a run.
func StateDir(e *env.Reader) string {
	switch {
	case e.Text("REMEDIATION_STATE_DIR") != "":
		return e.Text("REMEDIATION_STATE_DIR")
	case filepath.IsAbs(e.Text("XDG_STATE_HOME")):
		return filepath.Join(e.Text("XDG_STATE_HOME"), "cofferdam")
	case e.Text("HOME") == "":
		e.Check("REMEDIATION_STATE_DIR", errors.New("with no home directory, it must say where to keep state"))
	}
	return filepath.Join(e.Text("HOME"), ".local/state/cofferdam")
}
