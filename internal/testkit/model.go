package testkit

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"
)

// ModelKey is the only key that a [Model] takes.
const ModelKey = "made-up-provider-key-7c1e04b95a"

// Every reply of a [Model] reports these tokens.
const (
	ModelInput     = 1000
	ModelCacheRead = 2000
	ModelOutput    = 100
)

// Turn is what a scripted model does with a task: one shell command, if any, and then its last words.
type Turn struct{ Shell, Say string }

// Model is a scripted provider of the Messages, Responses and Chat APIs.
type Model struct {
	URL string

	mu       sync.Mutex
	requests []string
}

// NewModel starts a provider. script is given the body of each request.
func NewModel(t testing.TB, script func(body string) Turn) *Model {
	m := &Model{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		data, _ := io.ReadAll(r.Body)
		body := string(data)
		reply := map[string]func(modelReply){"/v1/messages": modelReply.messages, "/v1/responses": modelReply.responses, "/v1/chat/completions": modelReply.chat}[r.URL.Path]
		if reply == nil {
			http.NotFound(w, r)
			return
		} else if r.Header.Get("X-Api-Key") != ModelKey && r.Header.Get("Authorization") != "Bearer "+ModelKey {
			w.Header().Set("X-Should-Retry", "false")
			http.Error(w, `{"error": {"message": "wrong key"}}`, http.StatusUnauthorized)
			return
		}
		m.mu.Lock()
		m.requests = append(m.requests, body)
		m.mu.Unlock()
		turn := script(body)
		if strings.Contains(body, callID) {
			turn.Shell = ""
		}
		w.Header().Set("Content-Type", "text/event-stream")
		reply(modelReply{w, turn, body})
	}))
	t.Cleanup(server.Close)
	m.URL = server.URL
	return m
}

// Requests returns the bodies of the requests that had the key.
func (m *Model) Requests() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

const callID = "call_scripted_1"

type modelReply struct {
	w http.ResponseWriter
	Turn
	request string
}

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

// event sends the members of one event. Chat's have no kind.
func (r modelReply) event(kind, members string, args ...any) {
	data := fmt.Sprintf(members, args...)
	if kind != "" {
		_, _ = fmt.Fprintf(r.w, "event: %s\n", kind)
		data = strings.TrimSuffix(`"type":"`+kind+`",`+data, ",")
	}
	_, _ = fmt.Fprintf(r.w, "data: {%s}\n\n", data)
	_ = http.NewResponseController(r.w).Flush()
}

// call returns the name of the client's shell tool, and its arguments as a JSON string.
func (r modelReply) call() (name, arguments string) {
	if name = gjson.Get(r.request, `[tools.#(name=="Bash").name,tools.#(name=="bash").name,tools.#(function.name=="bash").function.name].0`).Str; name == "" {
		return "exec_command", quote(`{"yield_time_ms":30000,"cmd":` + quote(r.Shell) + `}`)
	}
	return name, quote(`{"description":"scripted","command":` + quote(r.Shell) + `}`)
}

func (r modelReply) messages() {
	r.event("message_start", `"message":{"id":"msg_%d","type":"message","role":"assistant","model":%q,"content":[],"usage":{"input_tokens":%d,"cache_read_input_tokens":%d,"output_tokens":1}}`,
		len(r.request), gjson.Get(r.request, "model").Str, ModelInput, ModelCacheRead)
	block, delta, stop := `"type":"text","text":""`, `"type":"text_delta","text":`+quote(r.Say), "end_turn"
	if name, arguments := r.call(); r.Shell != "" {
		block, delta, stop = fmt.Sprintf(`"type":"tool_use","id":%q,"name":%q,"input":{}`, callID, name), `"type":"input_json_delta","partial_json":`+arguments, "tool_use"
	}
	r.event("content_block_start", `"index":0,"content_block":{%s}`, block)
	r.event("content_block_delta", `"index":0,"delta":{%s}`, delta)
	r.event("content_block_stop", `"index":0`)
	r.event("message_delta", `"delta":{"stop_reason":%q},"usage":{"output_tokens":%d}`, stop, ModelOutput)
	r.event("message_stop", "")
}

func (r modelReply) responses() {
	r.event("response.created", `"response":{"id":"resp_1","created_at":1,"model":%q}`, gjson.Get(r.request, "model").Str)
	item := `"type":"message","id":"msg_1","role":"assistant","content":[{"type":"output_text","text":` + quote(r.Say) + `}]`
	if name, arguments := r.call(); r.Shell != "" {
		item = fmt.Sprintf(`"type":"function_call","id":"fc_1","status":"completed","call_id":%q,"name":%q,"arguments":%s`, callID, name, arguments)
	}
	r.event("response.output_item.added", `"output_index":0,"item":{%s}`, item)
	if r.Shell == "" {
		r.event("response.output_text.delta", `"item_id":"msg_1","delta":%s`, quote(r.Say))
	}
	r.event("response.output_item.done", `"output_index":0,"item":{%s}`, item)
	r.event("response.completed", `"response":{"id":"resp_1","usage":{"input_tokens":%d,"input_tokens_details":{"cached_tokens":%d},"output_tokens":%d,"total_tokens":%d}}`,
		ModelInput+ModelCacheRead, ModelCacheRead, ModelOutput, ModelInput+ModelCacheRead+ModelOutput)
}

func (r modelReply) chat() {
	const chunk = `"id":"chat_1","object":"chat.completion.chunk","created":1,"model":"scripted","choices":[%s]`
	delta, stop := `"content":`+quote(r.Say), "stop"
	if name, arguments := r.call(); r.Shell != "" {
		delta, stop = fmt.Sprintf(`"tool_calls":[{"index":0,"id":%q,"type":"function","function":{"name":%q,"arguments":%s}}]`, callID, name, arguments), "tool_calls"
	}
	r.event("", chunk, `{"index":0,"delta":{"role":"assistant",`+delta+`}}`)
	r.event("", chunk, `{"index":0,"delta":{},"finish_reason":"`+stop+`"}`)
	if gjson.Get(r.request, "stream_options.include_usage").Bool() {
		r.event("", chunk+`,"usage":{"prompt_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d},"completion_tokens":%d}`, "", ModelInput+ModelCacheRead, ModelCacheRead, ModelOutput)
	}
	_, _ = io.WriteString(r.w, "data: [DONE]\n\n")
}
