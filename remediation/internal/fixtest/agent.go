package fixtest

import (
	"encoding/json"
	"maps"
	"strings"

	"github.com/cofferdam/cofferdam/remediation/agent"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

// Script is a coding agent that sends its prompt to the model, with Node.js, and
// then runs as a shell script. What it prints is its report.
type Script string

// Profile implements [agent.CLI].
func (Script) Profile(string) (agent.Profile, error) {
	return agent.Profile{Model: "claude-sonnet-4-5", API: keyproxy.Messages}, nil
}

// Command implements [agent.CLI].
func (s Script) Command(a agent.Access) sandbox.Command {
	const ask = `const body = JSON.stringify({model: process.env.MODEL, max_tokens: 100, prompt_text: require("fs").readFileSync(0, "utf8")})
const headers = Object.entries(JSON.parse(process.env.HEADERS)).map(([name, variable]) => [name, process.env[variable]])
fetch(process.env.URL + "/v1/messages", {method: "POST", headers, body})
	.then(async reply => { const text = await reply.text(); if (!reply.ok) { console.error(reply.status, text); process.exit(1) } })`
	variables := map[string]string{"x-api-key": "KEY"}
	maps.Copy(variables, a.Headers)
	headers, _ := json.Marshal(variables)
	return sandbox.Command{
		Args:    []string{"sh", "-ec", `node -e "$1"; ` + string(s), "sh", ask},
		Env:     map[string]string{"URL": a.URL, "MODEL": a.Model, "HEADERS": string(headers)},
		Secrets: map[string]sandbox.Secret{"KEY": a.Key},
	}
}

// Read implements [agent.CLI].
func (Script) Read(output []byte) agent.Report {
	return agent.Report{Text: strings.TrimSpace(string(output))}
}
