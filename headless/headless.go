// Package headless runs a model with tools, unattended: as an owner, within a
// budget, and behind one fence that every tool call passes.
//
// Start with [New], and call [Runner.Run]. Packages anthropic and openai each
// have a [Model], package store has the [Store], and package mcp makes a
// [Toolset] of an MCP server. [Func] makes a [Tool] of a Go function.
package headless

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

// The permissions that an [Owner] can hold.
const (
	// CallTools is needed for any tool.
	CallTools = "chat:tools:call"
	// BypassPermissions lets a mutating tool run with nobody there to confirm it.
	BypassPermissions = "chat:bypass_permissions"
)

// Owner is who a run acts as. The zero grants allow no tool.
type Owner struct {
	Name string
	// Tools are [path.Match] patterns for the names of tools, in any case.
	Tools       []string
	Permissions []string
	// MonthlyUSD bounds all their runs in a month of UTC. Zero means [Options.MonthlyUSD].
	MonthlyUSD float64
}

// Options configure a [Runner]. Model and Store are required.
type Options struct {
	Model Model
	Store Store
	// Tools, Toolsets and Skills are all that runs can ask for, besides the tools of a [Workspace].
	Tools    []Tool
	Toolsets []Toolset
	Skills   []Skill

	// Budget is that of a run which sets none.
	Budget Budget
	// MonthlyUSD is the quota of an owner who has none. The default is 100.
	MonthlyUSD float64
	// Prices are added to the built-in ones. A model in neither is charged the highest.
	Prices keyproxy.Prices

	// Secrets are masked in all that is stored, streamed or shown to the model. So are the model's key and the toolsets' credentials.
	Secrets []sandbox.Secret
	// Sandbox runs the shell. Without it, there is none.
	Sandbox sandbox.Driver
	// ArtifactDir gets a directory for each run that has artifacts.
	ArtifactDir string
	// Lease is how long a silent run keeps its thread from being resumed. The default is 30 seconds.
	Lease time.Duration
	// Logger gets the audit records too. Nil discards them.
	Logger *slog.Logger
}

// Request is one run.
type Request struct {
	// ThreadID names the run, in letters, digits, dashes and underscores. Empty means a new one.
	ThreadID string
	Title    string
	// Owner is pinned when the run first begins.
	Owner Owner
	// Recheck, if set, returns the owner as they are now. It is asked before each turn and each tool
	// call, and a grant must be in both. If it fails, as it should for an archived owner, so does the run.
	Recheck func(context.Context) (Owner, error)

	// Prompt follows that of the Skill, which is rendered with SkillArgs. Both are trusted; put what is not in Rows.
	Prompt    string
	Skill     string
	SkillArgs map[string]string
	// Rows are JSON, and are shown to the model as evidence unless they are nil.
	Rows []json.RawMessage

	// Tools are names, and the run fails at its start without any of them.
	// OptionalTools are patterns, and what is not granted is withheld.
	Tools, OptionalTools []string
	Workspace            Workspace
	Artifacts            []Artifact
	Budget               Budget

	// OnEvent, if set, is given each new event once it is stored.
	OnEvent func(Event)
}

// Status is how a run ended.
type Status string

// The statuses.
const (
	Success Status = "success"
	// Partial has an answer, but that was cut short, or a toolset was down, or a call's outcome is not known.
	Partial Status = "partial"
	// Blocked says that the fence stopped a tool call, or that the model refused.
	Blocked         Status = "blocked"
	BudgetExhausted Status = "budget_exhausted"
	Failure         Status = "failure"
)

// IsClean reports whether s is [Success] or [Partial].
func (s Status) IsClean() bool { return s == Success || s == Partial }

// Result is what came of a run.
type Result struct {
	Status   Status `json:"status"`
	ThreadID string `json:"thread_id"`
	// Summary is the model's last words, and so is untrusted.
	Summary string `json:"summary"`
	// Error says why it is not a [Success].
	Error  string `json:"error,omitempty"`
	Budget Ledger `json:"budget"`
	// Called names the tools that it used without an error, and Withheld the optional ones that it did not get.
	Called    []string    `json:"tools_called,omitempty"`
	Withheld  []string    `json:"tools_withheld,omitempty"`
	Artifacts []Published `json:"artifacts,omitempty"`
}

// Runner makes runs. It is safe for concurrent use.
type Runner struct {
	opts    Options
	secrets redact.Set
}

// New returns a runner.
func New(opts Options) (*Runner, error) {
	if opts.Model == nil || opts.Store == nil {
		return nil, errors.New("a runner needs a Model and a Store")
	} else if !(opts.MonthlyUSD >= 0) || opts.Lease < 0 {
		return nil, errors.New("a limit is negative")
	}
	opts.Budget = opts.Budget.or(Budget{Tokens: 2_000_000, USD: 2, Turns: 40, Time: 10 * time.Minute})
	opts.MonthlyUSD, opts.Lease = cmp.Or(opts.MonthlyUSD, 100), cmp.Or(opts.Lease, 30*time.Second)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	r := &Runner{opts: opts, secrets: withSecrets(redact.Set{}, opts.Secrets...)}
	if keyed, ok := opts.Model.(interface{ Key() sandbox.Secret }); ok && redact.IsDistinct(keyed.Key().Reveal()) {
		r.secrets = withSecrets(r.secrets, keyed.Key())
	}
	faults := []error{opts.Budget.validate(), opts.Prices.Validate(), checkNames(opts.Tools, opts.Toolsets)}
	for i, skill := range opts.Skills {
		if faults = append(faults, skill.Validate()); slices.ContainsFunc(opts.Skills[:i], func(s Skill) bool { return s.Name == skill.Name }) {
			faults = append(faults, fmt.Errorf("there are two skills %s", skill.Name))
		}
	}
	if err := errors.Join(faults...); err != nil {
		return nil, err
	}
	return r, nil
}

func withSecrets(set redact.Set, secrets ...sandbox.Secret) redact.Set {
	for _, secret := range secrets {
		set = set.With(secret.Reveal())
	}
	return set
}
