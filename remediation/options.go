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
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/golang"
	"github.com/cofferdam/cofferdam/remediation/npm"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Options configure a [Fixer]. A nil *Options, or any zero field, means the default.
type Options struct {
	// GitHub is where owner/name repositories live.
	GitHub GitHub
	// Ecosystems are the package managers to use. The default is Go and npm, on
	// the registries that the operator's own tools are set to.
	Ecosystems []ecosystem.Driver
	// AllowHosts are more hosts that work sandboxes may reach, as in [sandbox.Network].
	AllowHosts []string
	// Gate bounds what a patch may change.
	Gate Gate

	// BranchPrefix begins each branch name. The default is "cofferdam/dependency-update".
	BranchPrefix string
	// AuthorName and AuthorEmail go on commits. The defaults are
	// "cofferdam-remediation-bot" and "cofferdam-remediation@localhost".
	AuthorName, AuthorEmail string

	// Parallel is how many fixes run at once. The default is 4.
	Parallel int
	// Timeout bounds one fix, from plan to push. The default is 30 minutes.
	Timeout time.Duration
	// MaxOutput is how many bytes of each command's output are kept. The default is 50,000.
	MaxOutput int
	// Logger gets progress at the info level. The default discards it.
	Logger *slog.Logger
}

// GitHub names a GitHub host and the token for it.
type GitHub struct {
	// Host is a name, with a port if need be. The default is "github.com".
	Host string
	// Token is sent to Host, from trusted sandboxes, and nowhere else.
	Token sandbox.Secret
}

func (o Options) withDefaults() Options {
	o.GitHub.Host = cmp.Or(o.GitHub.Host, "github.com")
	o.BranchPrefix = cmp.Or(strings.TrimSuffix(o.BranchPrefix, "/"), "cofferdam/dependency-update")
	o.AuthorName = cmp.Or(o.AuthorName, "cofferdam-remediation-bot")
	o.AuthorEmail = cmp.Or(strings.TrimSpace(o.AuthorEmail), "cofferdam-remediation@localhost")
	o.Parallel = cmp.Or(o.Parallel, 4)
	o.Timeout = cmp.Or(o.Timeout, 30*time.Minute)
	o.Gate.MaxFiles = cmp.Or(o.Gate.MaxFiles, 5000)
	o.Gate.MaxBytes = cmp.Or(o.Gate.MaxBytes, 64<<20)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if len(o.Ecosystems) == 0 {
		o.Ecosystems = []ecosystem.Driver{golang.New(nil), npm.New(nil)}
	}
	return o
}

var (
	hostAndPort = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?$`)
	identity    = regexp.MustCompile(`^[^<>\pC]+$`)
	tokenText   = regexp.MustCompile(`^[!-~]*$`)
)

// Validate reports a value that [New] would refuse.
func (o Options) Validate() error {
	switch o = o.withDefaults(); {
	case !hostAndPort.MatchString(o.GitHub.Host):
		return errors.New("the GitHub host must be a bare name, such as github.com, and not a URL")
	case !tokenText.MatchString(o.GitHub.Token.Reveal()):
		return errors.New("the token holds a space or a character that no token has")
	case !names.IsBranch(o.BranchPrefix):
		return fmt.Errorf("%q cannot begin a branch name", o.BranchPrefix)
	case !identity.MatchString(o.AuthorName) || !identity.MatchString(o.AuthorEmail):
		return errors.New("a git author may not hold angle brackets or control characters")
	case o.Parallel < 0 || o.Timeout < 0 || o.MaxOutput < 0 || o.Gate.MaxFiles < 0 || o.Gate.MaxBytes < 0:
		return errors.New("a limit is negative")
	}
	for _, pattern := range o.Gate.Allow {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("the allowed path %q: %w", pattern, err)
		}
	}
	return sandbox.Network{Hosts: o.AllowHosts}.Validate()
}
