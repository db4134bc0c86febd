package keyproxy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	maxDepth = 32
	// usualMaxOutput stands in where a request sets no limit of its own.
	usualMaxOutput = 128_000
	// promptOverhead is the tokens that a provider adds to explain tools.
	promptOverhead = 2000
)

var (
	// clientTools are the types of tool that the client runs, or that reach nothing. Any other may be the provider's.
	clientTools = regexp.MustCompile(`^(|custom|function|namespace|local_shell|apply_patch|tool_search.*|(bash|text_editor|computer|memory)_\d+)$`)
	// webSettings switch the provider's own tools on, beside the list of tools.
	webSettings = []string{"mcp_servers", "web_search_options", "search_parameters", "enable_search", "plugins", "prompt", "container"}
	webModels   = regexp.MustCompile(`(?i)search|sonar|compound|:online`)
	// clientData is what the provider does not act on, whatever keys it holds.
	clientData = []string{"input_schema", "parameters", "schema", "metadata", "client_metadata"}
	// references bring in tokens that the size of the body does not show.
	references = []string{"source", "image_url", "file", "file_id", "file_data", "file_url", "previous_response_id", "conversation"}
)

// request is a client's request, fit to be sent on.
type request struct {
	api   API
	body  []byte
	model string
	// maxOutput is the most tokens that the reply can have.
	maxOutput int64
	// premium says that it asks for a faster and dearer tier.
	premium bool
	// unbounded says that worstCase is only a guess.
	unbounded bool

	allowWeb bool
}

// screen reads a request, and takes the provider's web tools out of it. A
// request with nothing to change keeps its bytes.
func screen(api API, body []byte, allowWeb bool) (request, error) {
	r := request{api: api, body: body, allowWeb: allowWeb, unbounded: allowWeb}
	top := gjson.ParseBytes(body)
	if !json.Valid(body) || !top.IsObject() {
		return r, errors.New("the body is not a JSON object")
	}
	text, err := r.walk("", top, 0)
	if err != nil {
		return r, err
	}
	fields := top.Map()
	isOn := func(name string) bool { return fields[name].Type != gjson.Null && fields[name].Type != gjson.False }
	switch r.model = fields["model"].Str; {
	case isOn("background"):
		return r, errors.New("a background request cannot be metered")
	case !allowWeb && (webModels.MatchString(r.model) || isOn("models")):
		return r, errors.New("a model that searches the web is not allowed")
	case api == Chat && isOn("stream"):
		// Unless it is asked to, a Chat stream does not say what it used.
		text = strings.TrimRight(text, " \t\r\n")
		text = text[:len(text)-1] + `,"stream_options":{"include_usage":true}}`
	}
	if text != top.Raw {
		r.body = []byte(text)
	}
	limits := map[API][]string{Messages: {"max_tokens"}, Responses: {"max_output_tokens"}, Chat: {"max_tokens", "max_completion_tokens"}}
	for _, name := range limits[api] {
		r.maxOutput = max(r.maxOutput, int64(min(fields[name].Float(), 1e9)))
	}
	r.maxOutput = cmp.Or(r.maxOutput, usualMaxOutput) * int64(min(max(fields["n"].Float(), 1), 1e3))
	r.premium = !slices.Contains([]string{"", "auto", "default", "standard", "standard_only", "flex"}, fields["service_tier"].Str) ||
		!slices.Contains([]string{"", "standard"}, fields["speed"].Str)
	return r, nil
}

// walk returns the text of a value without what is not allowed in it. key is the name that it stands under.
func (r *request) walk(key string, value gjson.Result, depth int) (text string, err error) {
	r.unbounded = r.unbounded || value.Type != gjson.Null && slices.Contains(references, key) || key == "type" && strings.HasPrefix(value.Str, "compact")
	switch {
	case value.Type == gjson.String && !r.allowWeb && (key == "url" || strings.HasSuffix(key, "_url")) && !strings.HasPrefix(value.Str, "data:"):
		return "", errors.New("the provider may not be asked to fetch a URL")
	case value.Type != gjson.JSON || slices.Contains(clientData, key) || key == "input" && depth > 1:
		return value.Raw, nil
	case depth > maxDepth:
		return "", fmt.Errorf("the body is nested deeper than %d levels", maxDepth)
	}
	var kept []string
	seen, changed := map[string]bool{}, false
	value.ForEach(func(name, member gjson.Result) bool {
		// The provider might read the other of the two.
		if folded := strings.ToLower(name.Str); value.IsObject() && seen[folded] {
			err = fmt.Errorf("the key %.40q is given twice", name.Str)
			return false
		} else if value.IsObject() {
			seen[folded] = true
		}
		if r.drops(key, name.Str, member, depth) {
			changed = true
			return true
		}
		text, err = r.walk(name.Str, member, depth+1)
		changed = changed || text != member.Raw
		if kept = append(kept, ","); value.IsObject() {
			kept = append(kept, name.Raw, ":")
		}
		kept = append(kept, text)
		return err == nil
	})
	if err != nil || !changed {
		return value.Raw, err
	}
	if text = strings.TrimPrefix(strings.Join(kept, ""), ","); value.IsObject() {
		return "{" + text + "}", nil
	}
	return "[" + text + "]", nil
}

func (r *request) drops(parent, name string, member gjson.Result, depth int) bool {
	if depth == 0 {
		return r.api == Chat && name == "stream_options" || !r.allowWeb && slices.Contains(webSettings, name)
	}
	return parent == "tools" && !r.allowWeb && !clientTools.MatchString(member.Get("type").String())
}

// worstCase counts each byte as a token, and each token at the dearest rate.
func (r request) worstCase() count {
	prompt := int64(len(r.body)) + promptOverhead
	if r.api == Messages {
		return count{Tokens{CacheWrite: prompt, Output: r.maxOutput}, prompt}
	}
	return count{Tokens: Tokens{CacheWrite: prompt, Output: r.maxOutput}}
}
