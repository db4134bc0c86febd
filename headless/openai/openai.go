// Package openai is a [headless.Model] on the Chat Completions API, through
// OpenAI's own SDK. Gateways and local model servers speak it too.
package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	sdk "github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/headless/internal/provider"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

// Options configure a [Model]. A nil *Options means OpenAI itself.
type Options struct {
	// BaseURL is that of another server, such as http://localhost:11434/v1. That may need no key.
	BaseURL string
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
}

// Model is one model. It is safe for concurrent use.
type Model struct {
	name string
	key  sandbox.Secret
	chat sdk.ChatCompletionService
}

// New returns a model, such as gpt-5.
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
	return &Model{name, key, sdk.NewChatCompletionService(address, option.WithHTTPClient(client), option.WithMaxRetries(0), option.WithAPIKey(key.Reveal()))}, nil
}

// Name implements [headless.Model].
func (m *Model) Name() string { return m.name }

// Key is what a run must mask.
func (m *Model) Key() sandbox.Secret { return m.key }

// Reply implements [headless.Model].
func (m *Model) Reply(ctx context.Context, p headless.Prompt) (reply headless.Reply, err error) {
	stream := m.chat.NewStreaming(ctx, m.request(p))
	defer func() { _ = stream.Close() }()
	var whole sdk.ChatCompletionAccumulator
	var finish, reasoning string
	for stream.Next() {
		chunk := stream.Current()
		if len(chunk.Choices) > 0 {
			if finish = cmp.Or(chunk.Choices[0].FinishReason, finish); !whole.AddChunk(chunk) {
				return reply, errors.New("the parts of the reply do not fit together")
			}
			reasoning += gjson.Get(chunk.RawJSON(), "choices.0.delta.reasoning_content").Str
		}
		// The last count stands. Some servers repeat it, and the SDK would add those up.
		if u := chunk.Usage; u.PromptTokens > 0 {
			cached := u.PromptTokensDetails.CachedTokens
			reply.Tokens = keyproxy.Tokens{Input: u.PromptTokens - cached, CacheRead: cached, Output: u.CompletionTokens}
		}
	}
	if stream.Err() != nil || finish == "" {
		return reply, cmp.Or(stream.Err(), provider.ErrBrokeOff)
	}
	message := whole.Choices[0].Message
	for _, call := range message.ToolCalls {
		reply.Calls = append(reply.Calls, headless.ToolCall{ID: call.ID, Tool: call.Function.Name, Args: []byte(call.Function.Arguments)})
	}
	if reply.Text = message.Content + message.Refusal; finish == "content_filter" || message.Refusal != "" {
		reply.Stop = headless.Refused
	} else if finish != "stop" && finish != "tool_calls" {
		reply.Stop = headless.CutShort
	}
	if reasoning != "" {
		reply.Reasoning, err = json.Marshal(reasoning)
	}
	return reply, err
}

func (m *Model) request(p headless.Prompt) sdk.ChatCompletionNewParams {
	request := sdk.ChatCompletionNewParams{
		Model: m.name, MaxCompletionTokens: sdk.Int(p.MaxTokens), StreamOptions: sdk.ChatCompletionStreamOptionsParam{IncludeUsage: sdk.Bool(true)},
		Messages: []sdk.ChatCompletionMessageParamUnion{sdk.SystemMessage(p.System)},
	}
	for _, tool := range p.Tools {
		function := sdk.FunctionDefinitionParam{Name: tool.Name, Description: sdk.String(tool.Description)}
		_ = json.Unmarshal(tool.Schema, &function.Parameters) // the runner has checked it
		request.Tools = append(request.Tools, sdk.ChatCompletionFunctionTool(function))
	}
	for _, message := range p.Messages {
		next := sdk.UserMessage(message.Text)
		switch message.Role {
		case headless.FromTool:
			next = sdk.ToolMessage(message.Text, message.CallID)
		case headless.FromModel:
			next = fromModel(message)
		}
		request.Messages = append(request.Messages, next)
	}
	return request
}

func fromModel(message headless.Message) sdk.ChatCompletionMessageParamUnion {
	said := sdk.AssistantMessage(message.Text)
	for _, call := range message.Calls {
		said.OfAssistant.ToolCalls = append(said.OfAssistant.ToolCalls, sdk.ChatCompletionMessageToolCallUnionParam{OfFunction: &sdk.ChatCompletionMessageFunctionToolCallParam{
			ID: call.ID, Function: sdk.ChatCompletionMessageFunctionToolCallFunctionParam{Name: call.Tool, Arguments: string(call.Args)},
		}})
	}
	if reasoning := gjson.ParseBytes(message.Reasoning).Str; reasoning != "" {
		said.OfAssistant.SetExtraFields(map[string]any{"reasoning_content": reasoning})
	}
	return said
}
