// Package mcp makes a [headless.Toolset] of a Model Context Protocol server, through the official SDK.
package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/internal/trust"
	"github.com/cofferdam/cofferdam/sandbox"
)

const (
	maxTools     = 500
	startTimeout = 2 * time.Minute
)

// Options describe a [Server]. Give Command or URL.
type Options struct {
	// Command is started for each run, in a sandbox, and spoken to over its standard streams.
	Command []string
	// Sandbox runs it, and must be on this host. Programs are others that it needs on PATH, such as node.
	Sandbox  sandbox.Driver
	Programs []string
	// Env is all that it is given besides the owner's credentials, and Hosts is all that it can reach.
	Env   map[string]string
	Hosts []string

	// URL is that of a server which speaks streamable HTTP.
	URL string
	// CA holds PEM certificates to trust besides the system's.
	CA []byte

	// Credentials are by owner: variables for a Command, or headers for a URL.
	// If there are any, an owner who has none does not get the server.
	Credentials map[string]map[string]sandbox.Secret
	// ReadOnly are [path.Match] patterns for the tools that change nothing. The server's own word does not count.
	ReadOnly []string
}

// Server is a [headless.Toolset]. It is safe for concurrent use.
type Server struct {
	name string
	opts Options
}

// New returns a server whose tools are called name__tool.
func New(name string, opts Options) (*Server, error) {
	_, isRemote := opts.Sandbox.(sandbox.Remote)
	switch u, err := url.Parse(opts.URL); {
	case (opts.URL == "") == (len(opts.Command) == 0):
		return nil, errors.New("give either a command or a URL")
	case opts.URL != "" && (err != nil || u.User != nil || !trust.Confidential(u)):
		return nil, errors.New("the URL must be an https one, or an http one on loopback, with no user in it")
	case opts.URL == "" && (opts.Sandbox == nil || isRemote):
		return nil, errors.New("a command needs a sandbox driver on this host")
	}
	return &Server{name, opts}, sandbox.Network{Hosts: opts.Hosts}.Validate()
}

// Name implements [headless.Toolset].
func (s *Server) Name() string { return s.name }

// Open implements [headless.Toolset].
func (s *Server) Open(ctx context.Context, owner string) (session headless.Session, err error) {
	credentials := s.opts.Credentials[owner]
	if len(credentials) == 0 && len(s.opts.Credentials) > 0 {
		return session, headless.ErrNoCredential
	}
	session.Secrets = slices.Collect(maps.Values(credentials))
	for _, secret := range credentials {
		if _, token, hasScheme := strings.Cut(secret.Reveal(), " "); hasScheme && s.opts.URL != "" {
			session.Secrets = append(session.Secrets, sandbox.NewSecret(token))
		}
	}
	ctx, end := context.WithCancelCause(ctx)
	defer time.AfterFunc(startTimeout, func() { end(fmt.Errorf("timed out at the limit of %s for its start", startTimeout)) }).Stop()
	transport, wait := s.transport(ctx, end, credentials)
	client, err := sdk.NewClient(&sdk.Implementation{Name: "cofferdam", Version: "1"}, &sdk.ClientOptions{Capabilities: &sdk.ClientCapabilities{}}).Connect(ctx, transport, nil)
	session.Close = func() {
		if client != nil {
			_ = client.Close()
		}
		end(nil)
		wait()
	}
	if err == nil {
		session.Tools, err = s.list(ctx, client)
	}
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
		session.Close()
	}
	return session, err
}

var notInName = regexp.MustCompile(`[^\w-]`)

func (s *Server) list(alive context.Context, client *sdk.ClientSession) (tools []headless.Tool, _ error) {
	for tool, err := range client.Tools(alive, nil) {
		if err != nil {
			return nil, err
		} else if len(tools) == maxTools {
			return nil, fmt.Errorf("it has more than %d tools", maxTools)
		}
		name := notInName.ReplaceAllString(tool.Name, "_")
		schema, _ := json.Marshal(tool.InputSchema)
		tools = append(tools, headless.Tool{
			Name: name, Description: tool.Description, Schema: schema, Access: headless.Access(names.Matches(s.opts.ReadOnly, tool.Name)),
			Run: func(ctx context.Context, _ headless.Call, args json.RawMessage) (any, error) {
				result, err := client.CallTool(ctx, &sdk.CallToolParams{Name: tool.Name, Arguments: args})
				if err != nil {
					return nil, cmp.Or(context.Cause(alive), err)
				}
				return valueOf(result)
			},
		})
	}
	return tools, nil
}

func valueOf(result *sdk.CallToolResult) (any, error) {
	var parts []string
	for _, content := range result.Content {
		text := "(content that is not text was left out)"
		switch c := content.(type) {
		case *sdk.TextContent:
			text = c.Text
		case *sdk.ResourceLink:
			text = c.URI
		case *sdk.EmbeddedResource:
			text = cmp.Or(cmp.Or(c.Resource, &sdk.ResourceContents{}).Text, text)
		}
		parts = append(parts, text)
	}
	if result.IsError {
		return nil, errors.New(strings.Join(parts, "\n"))
	} else if result.StructuredContent != nil {
		return result.StructuredContent, nil
	}
	return strings.Join(parts, "\n"), nil
}
