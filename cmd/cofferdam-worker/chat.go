package main

import (
	"cmp"
	"errors"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/cofferdam/cofferdam/cmd/internal/durable"
	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/headless/anthropic"
	"github.com/cofferdam/cofferdam/headless/mcp"
	"github.com/cofferdam/cofferdam/headless/openai"
	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/internal/settings"
	"github.com/cofferdam/cofferdam/internal/settings/env"
	"github.com/cofferdam/cofferdam/internal/strict"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

const providerVariable, toolsVariable = "CHAT_LLM_PROVIDER", "CHAT_TOOLS_FILE"

// loadChat reads the options of AI runs, all but the store. They are nil unless a provider is named.
func loadChat(e *env.Reader, log *slog.Logger) *headless.Options {
	if e.Text(providerVariable) == "" {
		if e.Text("CHAT_LLM_MODEL")+e.Text("CHAT_LLM_API_KEY")+e.Text("CHAT_LLM_BASE_URL")+e.Text(toolsVariable) != "" {
			e.Check(providerVariable, errors.New("it must be anthropic or openai, for the other settings of AI runs to count"))
		}
		return nil
	}
	opts := &headless.Options{
		Model: loadModel(e), Prices: env.Parse(e, "CHAT_LLM_PRICES_FILE", keyproxy.ReadPrices), MonthlyUSD: e.Dollars("CHAT_MONTHLY_QUOTA_USD"),
		Budget: headless.Budget{
			Tokens: int64(e.Count("CHAT_MAX_TOKENS")), USD: e.Dollars("CHAT_MAX_COST_USD"), Turns: e.Count("CHAT_MAX_TURNS"), Time: e.Seconds("TEMPORAL_CHAT_ACTIVITY_TIMEOUT_SECONDS"),
		},
		ArtifactDir: filepath.Join(settings.StateDir(e), "artifacts"), Lease: e.Seconds("WORKFLOW_HEARTBEAT_SECONDS"), Secrets: ownSecrets(e, log),
	}
	if e.Text(toolsVariable) != "" {
		e.Check(toolsVariable, readTools(e, opts, log))
	}
	return opts
}

func loadModel(e *env.Reader) (model headless.Model) {
	var err error
	provider, name, address := e.Choice(providerVariable, "anthropic", "openai"), e.Text("CHAT_LLM_MODEL"), e.Text("CHAT_LLM_BASE_URL")
	key := e.Text("CHAT_LLM_API_KEY")
	// A provider's own key goes to no other server.
	if address == "" {
		key = cmp.Or(key, e.Text(strings.ToUpper(provider)+"_API_KEY"))
	}
	if provider == "openai" {
		model, err = openai.New(name, sandbox.NewSecret(key), &openai.Options{BaseURL: address, CA: e.Authorities()})
	} else {
		model, err = anthropic.New(name, sandbox.NewSecret(key), &anthropic.Options{BaseURL: address, CA: e.Authorities()})
	}
	e.Check("CHAT_LLM_MODEL, _API_KEY or _BASE_URL", err)
	return model
}

var secretVariable = regexp.MustCompile(`(?s)^(\w*(?:TOKEN|API_KEY|SECRET|SECRET_ACCESS_KEY|PASSWORD))=\s*(.*\S)`)

// ownSecrets is every credential in the worker's environment, in case one turns up in the graph or in a tool's result.
func ownSecrets(e *env.Reader, log *slog.Logger) (secrets []sandbox.Secret) {
	variables := os.Environ()
	if address, err := url.Parse(e.Text(durable.StoreVariable)); err == nil {
		password, _ := address.User.Password()
		variables = append(variables, durable.StoreVariable+"_PASSWORD="+password)
	}
	for _, variable := range variables {
		if match := secretVariable.FindStringSubmatch(variable); match != nil && redact.IsDistinct(match[2]) {
			secrets = append(secrets, sandbox.NewSecret(match[2]))
		} else if match != nil {
			log.Warn("a value is too short or too plain to be masked in AI runs", "variable", match[1])
		}
	}
	return secrets
}

type toolsFile struct {
	Skills  []headless.Skill `json:"skills"`
	Servers []struct {
		Name        string            `json:"name" required:"true"`
		Command     []string          `json:"command"`
		Programs    []string          `json:"programs"`
		Env         map[string]string `json:"env"`
		Hosts       []string          `json:"hosts"`
		URL         string            `json:"url"`
		ReadOnly    []string          `json:"read_only"`
		Credentials []struct {
			Owner string `json:"owner" required:"true"`
			Name  string `json:"name" required:"true"`
			From  string `json:"from" required:"true"`
		} `json:"credentials"`
	} `json:"mcp_servers"`
}

func readTools(e *env.Reader, opts *headless.Options, log *slog.Logger) error {
	content, err := os.Open(e.Text(toolsVariable))
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	file, driver := strict.Read(content.Name(), content), settings.HostSandbox(e, log)
	for _, document := range file.Documents {
		var listed toolsFile
		document.Decode(&listed)
		for i, node := range document.Get("skills").Items() {
			if err := listed.Skills[i].Validate(); err != nil {
				node.Fail("%v", err)
			}
		}
		opts.Skills = append(opts.Skills, listed.Skills...)
		for i, node := range document.Get("mcp_servers").Items() {
			s, credentials := listed.Servers[i], map[string]map[string]sandbox.Secret{}
			for j, node := range node.Get("credentials").Items() {
				c := s.Credentials[j]
				if e.Text(c.From) == "" {
					node.Fail("from must name a variable that is set")
				}
				if credentials[c.Owner] == nil {
					credentials[c.Owner] = map[string]sandbox.Secret{}
				}
				credentials[c.Owner][c.Name] = sandbox.NewSecret(e.Text(c.From))
			}
			server, err := mcp.New(s.Name, mcp.Options{
				Command: s.Command, Sandbox: driver, Programs: s.Programs, Env: s.Env, Hosts: s.Hosts, URL: s.URL, CA: e.Authorities(), Credentials: credentials, ReadOnly: s.ReadOnly,
			})
			if opts.Toolsets = append(opts.Toolsets, server); err != nil {
				node.Fail("%v", err)
			}
		}
	}
	return file.Err()
}
