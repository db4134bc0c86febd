package remediation

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/remediation/agent"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/forge"
	"github.com/cofferdam/cofferdam/remediation/golang"
	"github.com/cofferdam/cofferdam/remediation/npm"
	"github.com/cofferdam/cofferdam/remediation/python"
	"github.com/cofferdam/cofferdam/remediation/readonly"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Options configure a [Fixer]. A nil *Options, or any zero field, means the default.
type Options struct {
	// Forge is where owner/name repositories live; see package github. Its token
	// goes to its host, from the worker and trusted sandboxes, and nowhere else.
	// Without one, only paths and public URLs can be fixed.
	Forge forge.Forge
	// AllowRepos limits the forge's repositories to those that match one of these
	// [path.Match] patterns, such as "acme/*". The default allows all.
	AllowRepos []string
	// MaxOpen caps our open pull requests in one repository. The default is 10.
	MaxOpen int
	// NameAdvisories puts the CVE or GHSA IDs in pull requests.
	NameAdvisories bool

	// Policy says what not to fix, or not yet.
	Policy Policy
	// Advisories, if set, is what [Fixer.Scan] asks. A fix then passes over a version
	// that another advisory is about, and says so if it brings in a vulnerable package.
	Advisories Advisories

	// Ecosystems are the package managers to use. The default is [Ecosystems], on
	// the registries that the operator's own tools are set to.
	Ecosystems []ecosystem.Driver
	// AllowHosts are more hosts that work sandboxes may reach, as in [sandbox.Network].
	AllowHosts []string
	// Gate bounds what a patch may change.
	Gate Gate

	// CheckCommand, if set, is run by sh in a work sandbox after each upgrade, and
	// must succeed. The files that it changes join the patch.
	CheckCommand string
	// Tools are more programs to show in the sandboxes of the check command and the agent.
	Tools []string
	// Agent, if set, is called when the package manager is not enough: there is no
	// driver for the ecosystem, the driver fails, or the check command or CI does.
	Agent *agent.Agent
	// AlwaysAgent has it make every upgrade, in place of the package manager.
	AlwaysAgent bool
	// Store remembers agent runs, so that none is paid for twice. An Agent requires one.
	Store Store
	// ParallelAgents is how many agent runs go at once. The default is 1.
	ParallelAgents int
	// MaxRepairs is how many agent runs the CI of one pull request may cost. The default is 1; below zero, none.
	MaxRepairs int

	// BranchPrefix begins each branch name. The default is "cofferdam/dependency-update".
	BranchPrefix string
	// AuthorName and AuthorEmail go on commits. The defaults are
	// "cofferdam-remediation-bot" and "cofferdam-remediation@localhost".
	AuthorName, AuthorEmail string
	// SigningKey, if set, is an SSH private key with no passphrase, to sign
	// commits with. It enters trusted sandboxes alone, which then need ssh-keygen.
	SigningKey sandbox.Secret

	// Parallel is how many fixes run at once. The default is 4.
	Parallel int
	// Timeout bounds one fix, from plan to push, or one repair. Waiting for an agent's turn does not count. The default is 30 minutes.
	Timeout time.Duration
	// MaxOutput is how many bytes of each command's output are kept. The default is 50,000.
	MaxOutput int
	// Logger gets progress at the info level. The default discards it.
	Logger *slog.Logger
}

func (o Options) withDefaults() Options {
	o.MaxOpen = cmp.Or(o.MaxOpen, 10)
	o.BranchPrefix = cmp.Or(strings.TrimSuffix(o.BranchPrefix, "/"), "cofferdam/dependency-update")
	o.AuthorName = cmp.Or(o.AuthorName, "cofferdam-remediation-bot")
	o.AuthorEmail = cmp.Or(strings.TrimSpace(o.AuthorEmail), "cofferdam-remediation@localhost")
	o.Parallel = cmp.Or(o.Parallel, 4)
	o.ParallelAgents, o.MaxRepairs = cmp.Or(o.ParallelAgents, 1), cmp.Or(o.MaxRepairs, 1)
	o.Timeout = cmp.Or(o.Timeout, 30*time.Minute)
	o.Gate.MaxFiles = cmp.Or(o.Gate.MaxFiles, 5000)
	o.Gate.MaxBytes = cmp.Or(o.Gate.MaxBytes, 64<<20)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if len(o.Ecosystems) == 0 {
		o.Ecosystems = Ecosystems(nil)
	}
	return o
}

// Ecosystems returns the built-in drivers, which trust the PEM certificates in ca besides the system's. Those of package readonly have no registry.
func Ecosystems(ca []byte) []ecosystem.Driver {
	return []ecosystem.Driver{
		golang.New(&golang.Options{CA: ca}), npm.New(&npm.Options{CA: ca}), python.New(&python.Options{CA: ca}),
		readonly.Cargo(nil), readonly.Bundler(nil), readonly.Composer(nil),
	}
}

var identity = regexp.MustCompile(`^[^<>\pC]+$`)

// Validate reports a value that [New] would refuse.
func (o Options) Validate() error {
	switch o = o.withDefaults(); {
	case !o.SigningKey.IsZero() && !strings.Contains(o.SigningKey.Reveal(), "PRIVATE KEY-----"):
		return errors.New("the signing key is not an SSH private key")
	case !names.IsBranch(o.BranchPrefix):
		return fmt.Errorf("%q cannot begin a branch name", o.BranchPrefix)
	case !identity.MatchString(o.AuthorName) || !identity.MatchString(o.AuthorEmail):
		return errors.New("a git author may not hold angle brackets or control characters")
	case o.Agent != nil && o.Store == nil:
		return errors.New("an agent needs a store, so that no run is paid for twice")
	case o.Agent == nil && o.AlwaysAgent:
		return errors.New("there is no agent to make every upgrade")
	case o.ParallelAgents < 0 || o.MaxOpen < 0 || o.Parallel < 0 || o.Timeout < 0 || o.MaxOutput < 0 || o.Gate.MaxFiles < 0 || o.Gate.MaxBytes < 0:
		return errors.New("a limit is negative")
	}
	for _, pattern := range o.Gate.Allow {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("the allowed path %q: %w", pattern, err)
		}
	}
	for _, pattern := range o.AllowRepos {
		if _, err := path.Match(pattern, ""); err != nil || strings.Count(pattern, "/") != 1 {
			return fmt.Errorf("the allowed repository %q is not of the form owner/name or owner/*", pattern)
		}
	}
	return cmp.Or(o.Policy.validate(), sandbox.Network{Hosts: o.AllowHosts}.Validate())
}
