// Package anthropic is a [headless.Model] on Anthropic's Messages API, through its own SDK.
package anthropic

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	sdk "github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/anthropics/anthropic-sdk-go/v2/packages/param"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/headless/internal/provider"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

// Options configure a [Model]. A nil *Options means Anthropic itself.
type Options struct {
	// BaseURL is that of a gateway, without /v1.
	BaseURL string
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
}

// Model is one model. It is safe for concurrent use.
type Model struct {
	name     string
	key      sandbox.Secret
	messages sdk.MessageService
}

// New returns a model, such as claude-sonnet-5.
func New(name string, key sandbox.Secret, opts *Options) (*Model, error) {
	opts = cmp.Or(opts, &Options{})
	client, err := provider.Connect(name, opts.BaseURL, key, opts.CA)
	if err != nil {
		return nil, err
	}
	address := option.WithEnvironmentProduction()
	if opts.BaseURL != "" {
		address = option.WithBaseURL(opts.BaseURL)
	}
	// Not the SDK's whole client, which would read the environment.
	return &Model{name, key, sdk.NewMessageService(address, option.WithHTTPClient(client), option.WithMaxRetries(0), option.WithAPIKey(key.Reveal()))}, nil
}

// Name implements [headless.Model].
func (m *Model) Name() string { return m.name }

// Key is what a run must mask.
func (m *Model) Key() sandbox.Secret { return m.key }

// Reply implements [headless.Model].
func (m *Model) Reply(ctx context.Context, p headless.Prompt) (reply headless.Reply, err error) {
	stream := m.messages.NewStreaming(ctx, m.request(p))
	defer func() { _ = stream.Close() }()
	var message sdk.Message
	for stream.Next() {
		if err := message.Accumulate(stream.Current()); err != nil {
			return reply, err
		}
	}
	if stream.Err() != nil || message.StopReason == "" {
		return reply, cmp.Or(stream.Err(), provider.ErrBrokeOff)
	}
	var thoughts []json.RawMessage
	for _, block := range message.Content {
		switch block.Type {
		case "text":
			reply.Text += block.Text
		case "tool_use":
			reply.Calls = append(reply.Calls, headless.ToolCall{ID: block.ID, Tool: block.Name, Args: block.Input})
		case "thinking", "redacted_thinking":
			thoughts = append(thoughts, json.RawMessage(block.RawJSON()))
			reply.Reasoning, err = json.Marshal(thoughts)
		}
	}
	if reply.Stop = headless.CutShort; message.StopReason == sdk.StopReasonRefusal {
		reply.Stop = headless.Refused
	} else if message.StopReason == sdk.StopReasonEndTurn || message.StopReason == sdk.StopReasonToolUse {
		reply.Stop = ""
	}
	u := message.Usage
	reply.Tokens = keyproxy.Tokens{Input: u.InputTokens, Output: u.OutputTokens, CacheRead: u.CacheReadInputTokens, CacheWrite: u.CacheCreationInputTokens}
	return reply, err
}

func (m *Model) request(p headless.Prompt) sdk.MessageNewParams {
	request := sdk.MessageNewParams{Model: m.name, MaxTokens: p.MaxTokens, System: []sdk.TextBlockParam{{Text: p.System}}, CacheControl: sdk.NewCacheControlEphemeralParam()}
	for _, tool := range p.Tools {
		request.Tools = append(request.Tools, sdk.ToolUnionParam{OfTool: &sdk.ToolParam{
			Name: tool.Name, Description: sdk.String(tool.Description), InputSchema: param.Override[sdk.ToolInputSchemaParam](tool.Schema),
		}})
	}
	for _, message := range p.Messages {
		switch last, content := len(request.Messages)-1, blocks(message); {
		case len(content) == 0:
		case message.Role == headless.FromModel:
			request.Messages = append(request.Messages, sdk.NewAssistantMessage(content...))
		case last >= 0 && request.Messages[last].OfUser != nil:
			// The results of one turn's calls must share a message.
			request.Messages[last].OfUser.Content = append(request.Messages[last].OfUser.Content, content...)
		default:
			request.Messages = append(request.Messages, sdk.NewUserMessage(content...))
		}
	}
	return request
}

func blocks(message headless.Message) (blocks []sdk.ContentBlockParamUnion) {
	if message.Role == headless.FromTool {
		return append(blocks, sdk.NewToolResultBlock(message.CallID, message.Text, message.IsError))
	}
	var thoughts []sdk.ContentBlockUnion
	_ = json.Unmarshal(message.Reasoning, &thoughts) // there may be none, or another provider's
	for _, thought := range thoughts {
		blocks = append(blocks, thought.ToParam())
	}
	if strings.TrimSpace(message.Text) != "" {
		blocks = append(blocks, sdk.NewTextBlock(message.Text))
	}
	for _, call := range message.Calls {
		blocks = append(blocks, sdk.NewToolUseBlock(call.ID, call.Args, call.Tool))
	}
	return blocks
}
