package agent

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"net/url"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

// The flags and the output of each CLI were measured on these very versions.
const (
	claudePackage   = "@anthropic-ai/claude-code@2.1.358"
	codexPackage    = "@openai/codex@0.177.3"
	opencodePackage = "opencode-ai@1.19.5"
)

var providers = map[string]Profile{
	"anthropic":  {API: keyproxy.Messages, URL: "https://api.anthropic.com"},
	"openai":     {API: keyproxy.Responses, URL: "https://api.openai.com"},
	"deepseek":   {URL: "https://api.deepseek.com"},
	"groq":       {URL: "https://api.groq.com/openai/v1"},
	"mistral":    {URL: "https://api.mistral.ai"},
	"openrouter": {URL: "https://openrouter.ai/api/v1"},
	"xai":        {URL: "https://api.x.ai"},
}

var notInVariable = regexp.MustCompile(`[^A-Z0-9]`)

func asVariable(name string) string {
	return notInVariable.ReplaceAllString(strings.ToUpper(name), "_")
}

func profile(program, pkg, provider, model string) Profile {
	p := providers[provider]
	p.Program, p.Package, p.Model, p.API = program, pkg, model, cmp.Or(p.API, keyproxy.Chat)
	p.KeyVariable = asVariable(provider) + "_API_KEY"
	return p
}

// root is the address without /v1, as Anthropic's clients take it.
func (a Access) root() string { return strings.TrimSuffix(strings.TrimRight(a.URL, "/"), "/v1") }

// base is the address as OpenAI's clients take it. A gateway's own path may stand in for /v1.
func (a Access) base() string {
	if u, err := url.Parse(a.root()); err == nil && u.Path != "" && a.API != keyproxy.Messages {
		return strings.TrimRight(a.URL, "/")
	}
	return a.root() + "/v1"
}

// events yields the JSON lines of a CLI's output, with their types.
func events(output []byte) iter.Seq2[string, gjson.Result] {
	return func(yield func(string, gjson.Result) bool) {
		for line := range strings.Lines(string(output)) {
			if event := gjson.Parse(line); event.IsObject() && !yield(event.Get("type").Str, event) {
				return
			}
		}
	}
}

// tokens reads a count that an untrusted program gave, within what can be summed and stored.
func tokens(n gjson.Result) int64 { return int64(amount(n)) }

func amount(n gjson.Result) float64 { return min(max(n.Num, 0), 1e9) }

// Claude is Claude Code.
type Claude struct{}

// Profile implements [CLI]. The default model is named, because the CLI otherwise falls back on others after an error.
func (Claude) Profile(model string) (Profile, error) {
	return profile("claude", claudePackage, "anthropic", cmp.Or(model, "claude-opus-5-6")), nil
}

// Command implements [CLI].
func (Claude) Command(a Access) sandbox.Command {
	// Only --setting-sources keeps a repository from redirecting the key; --bare and --safe-mode do not.
	args := strings.Fields("claude -p --output-format json --dangerously-skip-permissions --setting-sources user --strict-mcp-config --no-session-persistence --model=" + a.Model)
	if !a.WebTools {
		args = append(args, "--disallowedTools=WebSearch,WebFetch")
	}
	if len(a.Headers) > 0 {
		args = append([]string{"sh", "-c", `export ANTHROPIC_CUSTOM_HEADERS="` + headerLines(a.Headers) + `"; exec "$@"`, "sh"}, args...)
	}
	return sandbox.Command{
		Args:    args,
		Env:     map[string]string{"ANTHROPIC_BASE_URL": a.root(), "IS_SANDBOX": "1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"},
		Secrets: map[string]sandbox.Secret{"ANTHROPIC_API_KEY": a.Key},
	}
}

// Read implements [CLI].
func (Claude) Read(output []byte) (r Report) {
	for kind, event := range events(output) {
		if kind != "result" {
			continue
		}
		usage := event.Get("usage")
		r = Report{Text: event.Get("result").Str, Usage: keyproxy.Usage{CostUSD: amount(event.Get("total_cost_usd")), Tokens: keyproxy.Tokens{
			Input: tokens(usage.Get("input_tokens")), Output: tokens(usage.Get("output_tokens")),
			CacheRead: tokens(usage.Get("cache_read_input_tokens")), CacheWrite: tokens(usage.Get("cache_creation_input_tokens")),
		}}}
		if event.Get("is_error").Bool() {
			r.Text, r.Failure = "", cmp.Or(r.Text, event.Get("subtype").Str)
		}
	}
	return r
}

// Codex is OpenAI's Codex.
type Codex struct{}

// Profile implements [CLI]. The default model is the latest of the CLI's own line that has a known price.
func (Codex) Profile(model string) (Profile, error) {
	return profile("codex", codexPackage, "openai", cmp.Or(model, "gpt-6-astra")), nil
}

// Command implements [CLI].
func (Codex) Command(a Access) sandbox.Command {
	// Codex takes an address only from its file. Plugins and apps would call other hosts.
	const config = `model_provider = "run"
check_for_update_on_startup = false
web_search = %q
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false }
model_providers.run = { name = "run", base_url = %q, env_key = "RUN_KEY", wire_api = "responses", env_http_headers = { %s } }
shell_environment_policy.exclude = ["RUN_*"]`
	const script = `mkdir -p "$HOME/.codex"
printf '%s\nprojects."%s".trust_level = "untrusted"\n' "$1" "$PWD" >"$HOME/.codex/config.toml"
exec codex exec --json --dangerously-bypass-approvals-and-sandbox --ephemeral --strict-config -m "$2" -`
	var headers []string
	for name, variable := range a.Headers {
		headers = append(headers, fmt.Sprintf("%q = %q", name, variable))
	}
	search := "disabled"
	if a.WebTools {
		search = "live"
	}
	return sandbox.Command{
		Args:    []string{"sh", "-ec", script, "sh", fmt.Sprintf(config, search, a.base(), strings.Join(headers, ", ")), a.Model},
		Secrets: map[string]sandbox.Secret{"RUN_KEY": a.Key},
	}
}

// Read implements [CLI].
func (Codex) Read(output []byte) (r Report) {
	for kind, event := range events(output) {
		switch usage := event.Get("usage"); {
		case kind == "item.completed" && event.Get("item.type").Str == "agent_message":
			r.Text = event.Get("item.text").Str
		case kind == "turn.failed":
			r.Failure = cmp.Or(event.Get("error.message").Str, kind)
		case kind == "turn.completed":
			cached := tokens(usage.Get("cached_input_tokens"))
			r.Tokens = keyproxy.Tokens{Input: max(0, tokens(usage.Get("input_tokens"))-cached), CacheRead: cached, Output: tokens(usage.Get("output_tokens"))}
		}
	}
	return r
}

// Opencode is opencode. Its model is required, as provider/model.
type Opencode struct{}

// Profile implements [CLI]. A provider other than anthropic and openai is taken to speak Chat.
func (Opencode) Profile(model string) (Profile, error) {
	provider, name, _ := strings.Cut(model, "/")
	if provider == "" || name == "" {
		return Profile{}, fmt.Errorf("opencode needs a model of the form provider/model, such as anthropic/claude-sonnet-5, and has %.100q", model)
	}
	return profile("opencode", opencodePackage, provider, name), nil
}

// Command implements [CLI].
func (Opencode) Command(a Access) sandbox.Command {
	type object = map[string]any
	headers := object{}
	for name, variable := range a.Headers {
		headers[name] = "{env:" + variable + "}"
	}
	// The model is declared, so that one newer than the CLI works.
	provider := object{"options": object{"baseURL": a.base(), "apiKey": "{env:RUN_KEY}", "headers": headers}, "models": object{a.Model: object{}}}
	name := map[keyproxy.API]string{keyproxy.Messages: "anthropic", keyproxy.Responses: "openai"}[a.API]
	if name == "" {
		name, provider["npm"] = "run", "@ai-sdk/openai-compatible"
	}
	config := object{"autoupdate": false, "share": "disabled", "snapshot": false, "formatter": false, "lsp": false, "provider": object{name: provider}}
	if !a.WebTools {
		config["permission"] = object{"webfetch": "deny", "websearch": "deny"}
	}
	text, _ := json.Marshal(config)
	env := map[string]string{"OPENCODE_CONFIG_CONTENT": string(text)}
	for feature := range strings.FieldsSeq("PROJECT_CONFIG EXTERNAL_SKILLS CLAUDE_CODE AUTOUPDATE MODELS_FETCH LSP_DOWNLOAD") {
		env["OPENCODE_DISABLE_"+feature] = "1"
	}
	// It installs packages into a configuration directory that it can write to.
	// Putting npm offline would stop that too, and the agent's own installs with it.
	const script = `mkdir -p "$HOME/.config/opencode"; chmod a-w "$HOME/.config/opencode"
exec opencode run --format json --auto --pure --title fix -m "$1"`
	return sandbox.Command{Args: []string{"sh", "-ec", script, "sh", name + "/" + a.Model}, Env: env, Secrets: map[string]sandbox.Secret{"RUN_KEY": a.Key}}
}

// Read implements [CLI].
func (Opencode) Read(output []byte) (r Report) {
	for kind, event := range events(output) {
		switch used := event.Get("part.tokens"); kind {
		case "text":
			r.Text = event.Get("part.text").Str
		case "error":
			r.Failure = cmp.Or(event.Get("error.data.message").Str, event.Get("error.name").Str, kind)
		case "step_finish":
			r.Add(keyproxy.Usage{CostUSD: amount(event.Get("part.cost")), Tokens: keyproxy.Tokens{
				Input: tokens(used.Get("input")), Output: tokens(used.Get("output")) + tokens(used.Get("reasoning")),
				CacheRead: tokens(used.Get("cache.read")), CacheWrite: tokens(used.Get("cache.write")),
			}})
		}
	}
	return r
}
