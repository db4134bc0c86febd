package testkit

import (
	"cmp"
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

// Turn is what a scripted model does with a request.
type Turn struct {
	// Shell is one command for a coding agent to run, the first time that it asks.
	Shell string
	// Calls are each the name of a tool, a space and its arguments. Only Messages and Chat take more than one.
	Calls []string
	// Say is its last words, if it calls nothing. Think goes before either.
	Say, Think string
	// Stop, if set, is "length" or "refusal", or "never" to break the stream off.
	Stop string
	// Status, if set, refuses the request.
	Status int
}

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
		if turn.Shell != "" && !strings.Contains(body, callPrefix) {
			turn.Calls = []string{shellCall(body, turn.Shell)}
		} else if turn.Status != 0 {
			http.Error(w, `{"error": `+quote(turn.Say)+`}`, turn.Status)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		reply(modelReply{w, turn, body})
	}))
	t.Cleanup(server.Close)
	m.URL = server.URL
	return m
}

// InTurn is a script that takes the turns of a conversation in order, and then says "Done.".
func InTurn(turns ...Turn) func(body string) Turn {
	return func(body string) Turn {
		if n := len(gjson.Get(body, `messages.#(role=="assistant")#`).Array()); n < len(turns) {
			return turns[n]
		}
		return Turn{Say: "Done."}
	}
}

// Calling is a turn of calls.
func Calling(calls ...string) Turn { return Turn{Calls: calls} }

// Requests returns the bodies of the requests that had the key.
func (m *Model) Requests() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

const callPrefix = "call_scripted_"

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

// shellCall is a call of whichever shell tool the client has.
func shellCall(request, command string) string {
	if name := gjson.Get(request, `[tools.#(name=="Bash").name,tools.#(name=="bash").name,tools.#(function.name=="bash").function.name].0`).Str; name != "" {
		return name + ` {"description":"scripted","command":` + quote(command) + `}`
	}
	return `exec_command {"yield_time_ms":30000,"cmd":` + quote(command) + `}`
}

// call returns the parts of the nth call, each as a JSON string.
func (r modelReply) call(n int) (id, name, arguments string) {
	name, arguments, _ = strings.Cut(r.Calls[n], " ")
	return quote(fmt.Sprint(callPrefix, len(r.request), "_", n)), quote(name), quote(arguments)
}

// stop picks the reason in an API's own words, which are those for an answer, calls, length and a refusal.
func (r modelReply) stop(words ...string) string {
	return words[cmp.Or(map[string]int{"length": 2, "refusal": 3}[r.Stop], min(len(r.Calls), 1))]
}

func (r modelReply) messages() {
	r.event("message_start", `"message":{"id":"msg_%d","type":"message","role":"assistant","model":%q,"content":[],"usage":{"input_tokens":%d,"cache_read_input_tokens":%d,"output_tokens":1}}`,
		len(r.request), gjson.Get(r.request, "model").Str, ModelInput, ModelCacheRead)
	index := 0
	block := func(start, delta string) {
		r.event("content_block_start", `"index":%d,"content_block":{%s}`, index, start)
		r.event("content_block_delta", `"index":%d,"delta":{%s}`, index, delta)
		r.event("content_block_stop", `"index":%d`, index)
		index++
	}
	if r.Think != "" {
		block(`"type":"thinking","thinking":"","signature":"signed"`, `"type":"thinking_delta","thinking":`+quote(r.Think))
	}
	for n := range r.Calls {
		id, name, arguments := r.call(n)
		block(`"type":"tool_use","id":`+id+`,"name":`+name+`,"input":{}`, `"type":"input_json_delta","partial_json":`+arguments)
	}
	if len(r.Calls) == 0 {
		block(`"type":"text","text":""`, `"type":"text_delta","text":`+quote(r.Say))
	}
	if r.Stop != "never" {
		r.event("message_delta", `"delta":{"stop_reason":%q},"usage":{"output_tokens":%d}`, r.stop("end_turn", "tool_use", "max_tokens", "refusal"), ModelOutput)
		r.event("message_stop", "")
	}
}

func (r modelReply) responses() {
	r.event("response.created", `"response":{"id":"resp_1","created_at":1,"model":%q}`, gjson.Get(r.request, "model").Str)
	item := `"type":"message","id":"msg_1","role":"assistant","content":[{"type":"output_text","text":` + quote(r.Say) + `}]`
	if len(r.Calls) > 0 {
		id, name, arguments := r.call(0)
		item = fmt.Sprintf(`"type":"function_call","id":"fc_1","status":"completed","call_id":%s,"name":%s,"arguments":%s`, id, name, arguments)
	}
	r.event("response.output_item.added", `"output_index":0,"item":{%s}`, item)
	if len(r.Calls) == 0 {
		r.event("response.output_text.delta", `"item_id":"msg_1","delta":%s`, quote(r.Say))
	}
	r.event("response.output_item.done", `"output_index":0,"item":{%s}`, item)
	r.event("response.completed", `"response":{"id":"resp_1","usage":{"input_tokens":%d,"input_tokens_details":{"cached_tokens":%d},"output_tokens":%d,"total_tokens":%d}}`,
		ModelInput+ModelCacheRead, ModelCacheRead, ModelOutput, ModelInput+ModelCacheRead+ModelOutput)
}

func (r modelReply) chat() {
	const chunk = `"id":"chat_1","object":"chat.completion.chunk","created":1,"model":"scripted","choices":[%s]`
	delta := func(members string) { r.event("", chunk, `{"index":0,"delta":{"role":"assistant",`+members+`}}`) }
	if r.Think != "" {
		delta(`"reasoning_content":` + quote(r.Think))
	}
	for n := range r.Calls {
		id, name, arguments := r.call(n)
		delta(fmt.Sprintf(`"tool_calls":[{"index":%d,"id":%s,"type":"function","function":{"name":%s,"arguments":%s}}]`, n, id, name, arguments))
	}
	if len(r.Calls) == 0 {
		delta(`"content":` + quote(r.Say))
	}
	if r.Stop == "never" {
		return
	}
	r.event("", chunk, `{"index":0,"delta":{},"finish_reason":"`+r.stop("stop", "tool_calls", "length", "content_filter")+`"}`)
	if gjson.Get(r.request, "stream_options.include_usage").Bool() {
		r.event("", chunk+`,"usage":{"prompt_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d},"completion_tokens":%d}`, "", ModelInput+ModelCacheRead, ModelCacheRead, ModelOutput)
	}
	_, _ = io.WriteString(r.w, "data: [DONE]\n\n")
}
