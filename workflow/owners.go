package workflow

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/internal/strict"
)

// DefaultOwner owns the definitions at the top of the directory.
const DefaultOwner = "default"

// Owner is a team or a person that definitions run as, and what they are
// granted. Each list holds [path.Match] patterns, in any case; "*" alone is everything.
type Owner struct {
	Name string `json:"name" required:"true"`
	// Archived stops the owner's runs.
	Archived bool `json:"archived,omitempty"`
	// Repos are such as "acme/pay-*".
	Repos []string `json:"repos,omitempty"`
	// Types are activity types.
	Types []string `json:"types,omitempty"`
	// Tools are what those may use, such as "webhook:security".
	Tools []string `json:"tools,omitempty"`
	// Permissions are for AI runs, and are spelt in full.
	Permissions []string `json:"permissions,omitempty" oneof:"chat:tools:call chat:bypass_permissions"`
	// MonthlyUSD is the quota of their AI runs. Zero means the worker's default.
	MonthlyUSD float64 `json:"monthly_usd,omitempty"`
	// Approvers may approve the owner's fixes.
	Approvers []string `json:"approvers,omitempty"`

	// now, if set, is the owner as it is today. A grant must be in both.
	now *Owner
}

// HasRepo reports whether the owner is granted the repository owner/name.
func (o Owner) HasRepo(name string) bool {
	return names.Matches(o.Repos, name) && (o.now == nil || o.now.HasRepo(name))
}

// HasTool reports whether the owner is granted a tool.
func (o Owner) HasTool(name string) bool {
	return names.Matches(o.Tools, name) && (o.now == nil || o.now.HasTool(name))
}

// Owners resolves owners. It is asked before each run, and again by each activity.
type Owners interface {
	// Resolve returns [ErrNoOwner] for a name that it does not know.
	Resolve(ctx context.Context, name string) (Owner, error)
}

// ErrNoOwner is an owner that does not exist.
var ErrNoOwner = errors.New("there is no such owner")

// OwnersFile is [Owners] in a YAML file with a list "owners", which is read each
// time. With no name, it knows only [DefaultOwner], who is granted everything.
type OwnersFile string

// Resolve implements [Owners].
func (f OwnersFile) Resolve(_ context.Context, name string) (Owner, error) {
	owners, err := f.Read()
	if i := slices.IndexFunc(owners, func(o Owner) bool { return o.Name == name }); i >= 0 {
		return owners[i], nil
	} else if err == nil {
		err = ErrNoOwner
	}
	return Owner{}, err
}

// Read returns all the owners, or else every fault of the file, with its line.
func (f OwnersFile) Read() (owners []Owner, err error) {
	if everything := []string{"*"}; f == "" {
		return []Owner{{Name: DefaultOwner, Repos: everything, Types: everything, Tools: everything, Permissions: []string{headless.CallTools, headless.BypassPermissions}, Approvers: everything}}, nil
	}
	content, err := os.Open(string(f))
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }()
	file := strict.Read(string(f), content)
	for _, document := range file.Documents {
		var listed struct {
			Owners []Owner `json:"owners" required:"true"`
		}
		document.Decode(&listed)
		for i, node := range document.Get("owners").Items() {
			owner := listed.Owners[i]
			if owner.Name != "" && !ownerName.MatchString(owner.Name) || slices.ContainsFunc(owners, func(o Owner) bool { return o.Name == owner.Name }) {
				node.Get("name").Fail("the name %.60q is taken, or is not in lower-case letters, digits, dashes and underscores", owner.Name)
			}
			for _, pattern := range slices.Concat(owner.Repos, owner.Types, owner.Tools, owner.Approvers) {
				if _, err := path.Match(pattern, ""); err != nil {
					node.Fail("%.60q is not a pattern", pattern)
				}
			}
			if i := slices.IndexFunc(owner.Repos, func(repo string) bool { return repo != "*" && strings.Count(repo, "/") != 1 }); i >= 0 {
				node.Get("repos").Fail("%.60q is not of the form owner/name or owner/*", owner.Repos[i])
			}
			if owner.MonthlyUSD <= 0 && node.Get("monthly_usd").Exists() {
				node.Get("monthly_usd").Fail("monthly_usd must be above zero; to stop an owner's AI runs, take away their types")
			}
			owners = append(owners, owner)
		}
	}
	if len(owners)+file.Faults() == 0 {
		file.Fail("it lists no owners")
	}
	if err := file.Err(); err != nil {
		return nil, err
	}
	return owners, nil
}

func (e *Engine) resolve(ctx context.Context, name string) (Owner, error) {
	owner, err := e.opts.Owners.Resolve(ctx, name)
	switch {
	case errors.Is(err, ErrNoOwner):
		return Owner{}, final("the owner %q is not known", name)
	case err != nil:
		return Owner{}, fmt.Errorf("resolving the owner %q: %w", name, err)
	case owner.Archived:
		return Owner{}, final("the owner %q is archived", name)
	}
	owner.Name = name
	return owner, nil
}

// AuditRecord is a run's beginning or end, or a decision.
type AuditRecord struct {
	// Action is run_started, run_refused, run_ended, approved, rejected, decision_refused or approval_expired.
	Action     string `json:"action"`
	Definition string `json:"definition"`
	Owner      string `json:"owner"`
	// Ref is the run, or the fix that a decision is about.
	Ref
	// By is who started the run or made the decision.
	By     string `json:"by,omitempty"`
	Detail string `json:"detail,omitempty"`
}

// Auditor records events, each at least once. If it fails, the run does not begin, or the approval does not count.
type Auditor interface {
	Audit(context.Context, AuditRecord) error
}

// logAuditor also writes to the store of AI runs, if there is one.
type logAuditor struct {
	log  *slog.Logger
	chat *headless.Options
}

func (a logAuditor) Audit(ctx context.Context, e AuditRecord) error {
	a.log.InfoContext(ctx, "audit", "action", e.Action, "definition", e.Definition, "owner", e.Owner, "workflow_id", e.WorkflowID, "run_id", e.RunID, "by", e.By, "detail", e.Detail)
	if a.chat == nil {
		return nil
	} else if e.By != "" {
		e.Detail = strings.TrimSuffix("by "+e.By+": "+e.Detail, ": ")
	}
	return a.chat.Store.Audit(ctx, headless.AuditRecord{At: time.Now(), Action: e.Action, Owner: e.Owner, Subject: e.WorkflowID, Detail: e.Detail})
}

func (e *Engine) audit(ctx context.Context, event AuditRecord) (struct{}, error) {
	return struct{}{}, e.opts.Audit.Audit(ctx, event)
}
