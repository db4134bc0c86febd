package headless

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/cofferdam/cofferdam/sandbox"
)

// Tool is something that a model can call.
type Tool struct {
	// Name has up to 64 letters, digits, dashes and underscores.
	Name        string
	Description string
	// Schema is the JSON Schema of its arguments.
	Schema json.RawMessage
	// Access is [Mutating] unless it is set, and such a tool needs [BypassPermissions].
	Access Access
	// Run returns anything that marshals as JSON. The model is shown that, or the error, as evidence.
	Run func(ctx context.Context, call Call, args json.RawMessage) (any, error) `json:"-"`
}

// Call says who is calling a tool. The model has no say in it.
type Call struct {
	Owner, ThreadID string
	SkillArgs       map[string]string
}

// Access says whether a tool changes anything.
type Access bool

// The kinds of access.
const (
	Mutating Access = false
	ReadOnly Access = true
)

// Func makes a tool of a function. Args is a struct: its json tags name the arguments,
// omitempty makes one optional, and a jsonschema tag describes one. It panics if Args can have no schema.
func Func[Args, Result any](name, description string, access Access, run func(context.Context, Call, Args) (Result, error)) Tool {
	schema, err := jsonschema.For[Args](nil)
	if err != nil {
		panic(err)
	}
	resolved, err := schema.Resolve(nil)
	if err != nil {
		panic(err)
	}
	text, _ := json.Marshal(schema)
	return Tool{name, description, text, access, func(ctx context.Context, call Call, raw json.RawMessage) (any, error) {
		var args Args
		var plain any
		if err := errors.Join(json.Unmarshal(raw, &plain), resolved.Validate(plain), json.Unmarshal(raw, &args)); err != nil {
			return nil, fmt.Errorf("the arguments are not valid: %w", err)
		}
		return run(ctx, call, args)
	}}
}

// Toolset is tools that need a connection, which is opened for each run that could use them.
type Toolset interface {
	// Name begins the name of each tool, as in name__tool. It has no underscore.
	Name() string
	// Open connects as an owner, or gives [ErrNoCredential]. The session lasts until it is closed or ctx ends.
	Open(ctx context.Context, owner string) (Session, error)
}

// ErrNoCredential says that an owner has no credential of their own for a [Toolset].
var ErrNoCredential = errors.New("the owner has no credential for it")

// Session is an open [Toolset].
type Session struct {
	// Tools are named without the toolset's prefix.
	Tools []Tool
	// Secrets are masked for the rest of the run. They count even if Open failed.
	Secrets []sandbox.Secret
	Close   func()
}

var (
	toolName    = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	toolsetName = regexp.MustCompile(`^[a-z][a-z0-9-]{0,29}$`)
)

// checkNames makes sure that no grant can mean two tools.
func checkNames(tools []Tool, toolsets []Toolset) error {
	prefixes, taken := map[string]bool{"files": true, "shell": true, "artifacts": true}, map[string]bool{}
	for _, set := range toolsets {
		if !toolsetName.MatchString(set.Name()) || prefixes[set.Name()] {
			return fmt.Errorf("the toolset's name %q is taken, or is not in lower-case letters, digits and dashes", set.Name())
		}
		prefixes[set.Name()] = true
	}
	for _, tool := range tools {
		name := strings.ToLower(tool.Name)
		if prefix, _, _ := strings.Cut(name, "__"); !toolName.MatchString(name) || taken[name] || prefixes[prefix] || tool.Run == nil || !json.Valid(tool.Schema) {
			return fmt.Errorf("the tool %q needs a valid name that no other tool or toolset has, a Schema and Run", tool.Name)
		}
		taken[name] = true
	}
	return nil
}
