// Package agent runs a coding agent's command line in a work sandbox.
//
// Start with [New], and put the result in remediation.Options. By default the
// agent never has the real key: it gets one that is good for a single run, at a
// proxy that stops at a budget. Implement [CLI] to add an agent.
package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/internal/linuxbin"
	"github.com/cofferdam/cofferdam/remediation/npm"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

const installTimeout = 10 * time.Minute

// CLI is one coding agent's command line: [Claude], [Codex], [Opencode] or your own.
type CLI interface {
	// Profile says what a run needs. An empty model means the CLI's default.
	Profile(model string) (Profile, error)
	// Command runs it unattended in the workspace, on a prompt from standard
	// input. Only Args, Env and Secrets are used.
	Command(Access) sandbox.Command
	// Read makes a report of what it printed on standard output, which is untrusted.
	Read(output []byte) Report
}

// Profile is what a [CLI] needs for a model.
type Profile struct {
	// Package is the npm package to install, as name@version. It may be empty.
	Package string
	// Program is the name of what that installs, and of E2B's official template that has it. It may be empty.
	Program string
	// Model is the model, as its provider names it.
	Model string
	// API is what the provider speaks, and URL is where, if that is known.
	API keyproxy.API
	URL string
	// KeyVariable is where people keep that provider's key.
	KeyVariable string
}

// Access is how one run reaches its model.
type Access struct {
	// Profile's URL is where to send requests: a proxy, a gateway or the provider.
	Profile
	Key sandbox.Secret
	// Headers must go with each request. Each is mapped to the environment variable that holds its value.
	Headers map[string]string
	// WebTools says that the provider may search and fetch for the agent.
	WebTools bool
}

// Report is what a run said of itself, and what it cost. Only its diff shows what it did.
type Report struct {
	// Text is the agent's last message. It is untrusted, and not masked.
	Text string
	// Failure is why it stopped early, if it did. It is untrusted too.
	Failure string
	// Usage is what the built-in proxy metered or, without that, the CLI's own word.
	keyproxy.Usage
	// Paid says that the run cost money, or may have.
	Paid bool
	// Keys are those of the run, which must not be published.
	Keys []sandbox.Secret
}

// NoTemplate as [Options.Template] means the driver's plain image, in which each run installs the pinned CLI.
const NoTemplate = "none"

// Options configure an [Agent]. Key or MintKey is required.
type Options struct {
	// CLI is the agent. The default is [Claude].
	CLI CLI
	// Model is the model. The default is the CLI's.
	Model string
	// Template is what its sandbox starts from, on a driver that has templates. The default
	// is the CLI's official one; see also [NoTemplate]. A CLI that is in it is used, whatever its version.
	Template string

	// Key is the provider's key.
	Key sandbox.Secret
	// MintKey is called before each run for a key that wins over Key; see [KeyCommand].
	MintKey func(context.Context) (sandbox.Secret, error)
	// URL is where the key goes, in place of the provider: a gateway, say.
	URL string
	// Proxy configures the proxy that holds the key.
	Proxy Proxy
	// NoProxy hands the key itself to the agent, and so to the repository's code, with no budget.
	NoProxy bool

	// AllowWebTools lets the provider search and fetch for the agent, which gets round the sandbox's allow-list.
	AllowWebTools bool
	// Prices add to, and override, the built-in ones.
	Prices keyproxy.Prices
	// NPM says where the CLI is installed from. Nil means the operator's npm configuration.
	NPM *npm.Options
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
	// Logger gets warnings. Nil discards them.
	Logger *slog.Logger
}

// Agent is a CLI, a model and a key. It is safe for concurrent use.
type Agent struct {
	opts    Options
	profile Profile
	npm     *npm.Driver
	proxy   *linuxbin.Program
}

var modelName = regexp.MustCompile(`^(\w[\w.:/@\[\]-]{0,199})?$`)

// New returns an agent. It spends nothing.
func New(opts Options) (*Agent, error) {
	opts.CLI, opts.Logger = cmp.Or[CLI](opts.CLI, Claude{}), cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	profile, err := opts.CLI.Profile(opts.Model)
	switch profile.URL = cmp.Or(opts.URL, profile.URL); {
	case err != nil:
	case !modelName.MatchString(opts.Model):
		err = fmt.Errorf("%.100q is not the name of a model", opts.Model)
	case profile.URL == "":
		err = fmt.Errorf("the address of the provider of %s is not known, and must be given", opts.Model)
	case opts.Key.IsZero() && opts.MintKey == nil:
		err = errors.New("an agent needs a key")
	case opts.NoProxy && opts.Proxy != Proxy{}:
		err = errors.New("the proxy is both configured and switched off")
	default:
		err = keyproxy.CheckUpstream(profile.URL)
	}
	if err != nil {
		return nil, err
	}
	if opts.NoProxy && opts.MintKey == nil {
		opts.Logger.Warn("a lasting key will be within reach of the repository's code, with no budget; prefer the key proxy or a key command")
	} else if opts.Proxy.LiteLLM != nil {
		opts.Logger.Warn("LiteLLM is not known to enforce a budget without a database; set one at the provider too")
	}
	proxy := &linuxbin.Program{Name: "cofferdam-keyproxy", File: opts.Proxy.Program, Log: opts.Logger}
	return &Agent{opts, profile, npm.New(cmp.Or(opts.NPM, &npm.Options{CA: opts.CA})), proxy}, nil
}

// Sandbox returns what the work sandbox needs on a driver: its template and its tools.
func (a *Agent) Sandbox(driver sandbox.Driver) sandbox.Spec {
	if template := cmp.Or(a.opts.Template, a.profile.Program, NoTemplate); template != NoTemplate && sandbox.HasTemplates(driver) {
		return sandbox.Spec{Template: template}
	} else if a.profile.Package != "" {
		return sandbox.Spec{Tools: []string{"node", "npm"}}
	}
	return sandbox.Spec{}
}

// Install puts the pinned CLI in a sandbox's home, unless its template has one. It has no
// secret, because install scripts run. Call it before the repository is there to configure npm.
func (a *Agent) Install(ctx context.Context, driver sandbox.Driver, box *sandbox.Sandbox) error {
	if a.profile.Package == "" {
		return nil
	}
	if a.Sandbox(driver).Template != "" {
		_, err := box.Run(ctx, sandbox.Command{Step: "install", Args: []string{"sh", "-c", `command -v "$1"`, "sh", a.profile.Program}})
		if _, absent := errors.AsType[*sandbox.ExitError](err); !absent {
			return err
		}
	}
	tools, err := a.npm.Toolchain(ctx)
	if err != nil {
		return &sandbox.PhaseError{Step: "install", Err: err}
	}
	const script = `printf %s "$2" >/tmp/npmrc
npm install --prefix "$HOME/.agent" --userconfig /tmp/npmrc --cache "$HOME/.agent/cache" --no-audit --no-fund --no-update-notifier --loglevel=error -- "$1"
rm -rf "$HOME/.agent/cache"`
	_, err = box.Run(ctx, sandbox.Command{
		Step: "install", Args: []string{"sh", "-ec", script, "sh", a.profile.Package, tools.Home[".npmrc"]},
		Env: tools.Env, Network: tools.Network, Timeout: installTimeout,
	})
	return err
}

// Task is one run.
type Task struct {
	Prompt string
	// Env and Network are what the agent's own commands need, such as a registry.
	Env     map[string]string
	Network sandbox.Network
}

// Run has the installed agent work in box. driver opens the proxy's sandbox, if
// it needs one. An agent that fails is a report and not an error, and the
// report's cost holds whatever the error.
func (a *Agent) Run(ctx context.Context, driver sandbox.Driver, box *sandbox.Sandbox, task Task) (report Report, err error) {
	upstream, err := a.access(ctx)
	if err != nil {
		return report, err
	} else if a.opts.NoProxy {
		return a.run(ctx, box, task, route{sandbox.Endpoint{URL: upstream.URL, CA: a.opts.CA}, upstream.Key})
	}
	metered, err := a.withProxy(ctx, driver, upstream, func(proxy route) (err error) {
		report, err = a.run(ctx, box, task, proxy)
		return err
	})
	if report.Keys = append(report.Keys, upstream.Key); metered != nil {
		report.Usage, report.Paid = *metered, metered.CostUSD > 0 || errors.Is(err, errProxyDied)
		// The CLI's own words may send people to their provider's bill.
		if report.Failure != "" && report.CostUSD >= a.budget() {
			report.Failure = fmt.Sprintf("the key proxy's budget of $%g for one run is spent: %s", a.budget(), report.Failure)
		}
	}
	return report, err
}

// access returns the way to the provider itself, with the real key.
func (a *Agent) access(ctx context.Context) (access Access, err error) {
	access = Access{Profile: a.profile, Key: a.opts.Key}
	if a.opts.MintKey != nil {
		if access.Key, err = a.opts.MintKey(ctx); err != nil {
			return access, &sandbox.PhaseError{Step: "key", Err: err}
		}
	}
	return access, nil
}

func (a *Agent) run(ctx context.Context, box *sandbox.Sandbox, task Task, to route) (Report, error) {
	headers, cmd := to.command("agent")
	access := Access{a.profile, to.key, headers, a.opts.AllowWebTools}
	access.URL = to.URL
	own := a.opts.CLI.Command(access)
	maps.Copy(cmd.Env, task.Env)
	maps.Copy(cmd.Env, own.Env)
	maps.Copy(cmd.Secrets, own.Secrets)
	var output bytes.Buffer
	cmd.Args = slices.Concat([]string{"sh", "-c", `PATH=$HOME/.agent/node_modules/.bin:$PATH; exec "$@"`, "sh"}, own.Args)
	cmd.Network, cmd.Stdin, cmd.Data = task.Network.With(cmd.Network), strings.NewReader(task.Prompt), &output
	_, err := box.Run(ctx, cmd)
	report := a.opts.CLI.Read(output.Bytes())
	report.Paid, report.Keys = true, slices.AppendSeq([]sandbox.Secret{to.key}, maps.Values(to.SecretHeaders))
	if report.CostUSD == 0 {
		report.CostUSD = a.opts.Prices.Cost(access.Model, report.Tokens)
	}
	if exit, ok := errors.AsType[*sandbox.ExitError](err); ok {
		report.Failure, err = cmp.Or(report.Failure, exit.Error()), nil
	}
	return report, err
}
