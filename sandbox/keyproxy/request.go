package keyproxy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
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

	outputLimits = map[API][]string{Messages: {"max_tokens"}, Responses: {"max_output_tokens"}, Chat: {"max_tokens", "max_completion_tokens"}}
	usualTiers   = []string{"", "auto", "default", "standard", "standard_only", "flex"}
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
}

// screen reads a request, and takes the provider's web tools out of it. A
// request with nothing to change keeps its bytes.
func screen(api API, body []byte, allowWeb bool) (request, error) {
	// The decoder refuses a key that is given twice: the provider might read the other one.
	s := &screening{
		request: request{api: api, body: body, unbounded: allowWeb}, allowWeb: allowWeb,
		decoder: jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowInvalidUTF8(true)), settings: map[string]gjson.Result{},
	}
	if s.decoder.PeekKind() != '{' {
		return request{}, errors.New("the body is not a JSON object")
	}
	if _, err := s.members("", false); err != nil {
		return request{}, err
	}
	end := s.decoder.InputOffset()
	isOn := func(name string) bool {
		return s.settings[name].Type != gjson.Null && s.settings[name].Type != gjson.False
	}
	switch s.model = s.settings["model"].Str; {
	case len(bytes.TrimSpace(body[end:])) > 0:
		return request{}, errors.New("more follows the JSON object")
	case isOn("background"):
		return request{}, errors.New("a background request cannot be metered")
	case !allowWeb && (webModels.MatchString(s.model) || isOn("models")):
		return request{}, errors.New("a model that searches the web is not allowed")
	case api == Chat && isOn("stream"):
		// Unless it is asked to, a Chat stream does not say what it used.
		s.edits = append(s.edits, edit{end - 1, end - 1, `,"stream_options":{"include_usage":true}`})
	}
	if len(s.edits) > 0 {
		s.body, end = nil, 0
		for _, e := range s.edits {
			s.body, end = append(append(s.body, body[end:e.from]...), e.text...), e.to
		}
		s.body = append(s.body, body[end:]...)
	}
	for _, name := range outputLimits[api] {
		s.maxOutput = max(s.maxOutput, int64(min(s.settings[name].Float(), 1e9)))
	}
	s.maxOutput = cmp.Or(s.maxOutput, usualMaxOutput) * int64(min(max(s.settings["n"].Float(), 1), 1e3))
	s.premium = !slices.Contains(usualTiers, s.settings["service_tier"].Str) || !slices.Contains(usualTiers, s.settings["speed"].Str)
	return s.request, nil
}

// screening is one pass over a request's body.
type screening struct {
	request
	allowWeb bool
	decoder  *jsontext.Decoder
	// settings are the members at the top. An object or an array reads as true.
	settings map[string]gjson.Result
	// edits are in the order of the body.
	edits []edit
}

// edit puts text in the place of a span of the body.
type edit struct {
	from, to int64
	text     string
}

// members reads the object or array that stands under key, and returns its member "type".
func (s *screening) members(key string, inTool bool) (kind string, err error) {
	open, err := s.decoder.ReadToken()
	isObject, depth := open.Kind() == '{', s.decoder.StackDepth()
	if depth > maxDepth {
		return "", fmt.Errorf("the body is nested deeper than %d levels", maxDepth)
	}
	kept, dropped := false, false
	for err == nil && s.decoder.PeekKind() != '}' && s.decoder.PeekKind() != ']' {
		start, edits, name := s.decoder.InputOffset(), len(s.edits), ""
		if isObject {
			token, err := s.decoder.ReadToken()
			if err != nil {
				return "", err
			}
			name = token.String()
		}
		drop := depth == 1 && (s.api == Chat && name == "stream_options" || !s.allowWeb && slices.Contains(webSettings, name))
		var value gjson.Result
		if value, err = s.value(name, inTool || drop || key == "tools"); err != nil {
			return "", err
		} else if depth == 1 {
			s.settings[name] = value
		}
		if name == "type" {
			kind = value.Str
		}
		switch drop = drop || key == "tools" && !s.allowWeb && !clientTools.MatchString(value.Str); {
		case drop:
			s.edits, dropped = append(s.edits[:edits], edit{start, s.decoder.InputOffset(), ""}), true
		case dropped && !kept:
			// It has become the first, and loses its comma.
			s.edits = slices.Insert(s.edits, edits, edit{start, start + int64(bytes.IndexByte(s.body[start:], ',')) + 1, ""})
		}
		kept = kept || !drop
	}
	if err == nil {
		_, err = s.decoder.ReadToken()
	}
	return kind, err
}

// value reads the value under name. An object or an array comes back as true, with its "type" in Str.
func (s *screening) value(name string, inTool bool) (gjson.Result, error) {
	next, depth := s.decoder.PeekKind(), s.decoder.StackDepth()
	s.unbounded = s.unbounded || next != 'n' && slices.Contains(references, name)
	if next == '{' || next == '[' {
		if slices.Contains(clientData, name) || name == "input" && depth > 1 {
			return gjson.Result{Type: gjson.True}, s.decoder.SkipValue()
		}
		kind, err := s.members(name, inTool)
		return gjson.Result{Type: gjson.True, Str: kind}, err
	}
	raw, err := s.decoder.ReadValue()
	isAddress := next == '"' && !s.allowWeb && !inTool && (name == "url" || strings.HasSuffix(name, "_url"))
	if err == nil && isAddress && !bytes.HasPrefix(raw, []byte(`"data:`)) {
		err = errors.New("the provider may not be asked to fetch a URL")
	}
	if err != nil || depth > 1 && name != "type" && name != "" {
		return gjson.Result{}, err
	}
	value := gjson.ParseBytes(raw)
	s.unbounded = s.unbounded || name == "type" && strings.HasPrefix(value.Str, "compact")
	return value, nil
}

// worstCase counts each byte as a token, and each token at the dearest rate.
func (r request) worstCase() count {
	prompt := int64(len(r.body)) + promptOverhead
	if r.api == Messages {
		return count{Tokens{CacheWrite: prompt, Output: r.maxOutput}, prompt}
	}
	return count{Tokens: Tokens{CacheWrite: prompt, Output: r.maxOutput}}
}
