package headless

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

// Model is a language model. If it also has a method Key() sandbox.Secret, that is masked.
type Model interface {
	// Name is what it is priced by.
	Name() string
	// Reply takes one turn. After an error the turn is charged at its worst, unless that is [ErrUnanswered].
	Reply(ctx context.Context, p Prompt) (Reply, error)
}

// ErrUnanswered marks a request that the provider turned down or never got, and so did not charge for.
var ErrUnanswered = errors.New("the provider gave no answer")

// Prompt is all that a model is shown.
type Prompt struct {
	System   string
	Messages []Message
	Tools    []Tool
	// MaxTokens bounds the reply.
	MaxTokens int64
}

// Role says who a message is from.
type Role string

// The roles.
const (
	FromUser  Role = "user"
	FromModel Role = "model"
	FromTool  Role = "tool"
)

// Message is one part of a conversation.
type Message struct {
	Role Role   `json:"role,omitempty"`
	Text string `json:"text,omitempty"`
	// Calls and Reasoning are the model's. Reasoning is whatever its provider wants back with the next turn.
	Calls     []ToolCall      `json:"calls,omitempty"`
	Reasoning json.RawMessage `json:"reasoning,omitempty"`
	// CallID and IsError are a tool's.
	CallID  string `json:"call_id,omitempty"`
	IsError bool   `json:"is_error,omitempty"`
}

// ToolCall is a model's wish to use a tool.
type ToolCall struct {
	ID   string          `json:"id"`
	Tool string          `json:"tool"`
	Args json.RawMessage `json:"args"`
	// Fault is set by the fence, on one that can never be run.
	Fault string `json:"fault,omitempty"`
}

// Stop says why a reply ended before the model was done. It is empty otherwise.
type Stop string

// The reasons.
const (
	CutShort Stop = "cut_short"
	Refused  Stop = "refused"
)

// Reply is a model's turn.
type Reply struct {
	Message
	Stop Stop
	// Tokens is zero if the provider did not say. The turn is then charged at its worst.
	Tokens keyproxy.Tokens
}
