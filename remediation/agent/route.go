package agent

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/sandbox"
)

// route is where a work sandbox sends its requests for the model, and with which key.
type route struct {
	sandbox.Endpoint
	key sandbox.Secret
}

// command returns the start of a command that can take the route, and the variable that holds each header.
func (r route) command(step string) (headers map[string]string, cmd sandbox.Command) {
	address, _ := url.Parse(r.URL) // New checked it, or a driver made it
	headers, cmd = map[string]string{}, sandbox.Command{
		Step: step, Env: map[string]string{}, Secrets: map[string]sandbox.Secret{},
		Network: sandbox.Network{Hosts: []string{sandbox.HostOf(address)}, CA: r.CA},
	}
	variable := func(header string) string {
		headers[header] = "RUN_" + asVariable(header)
		return headers[header]
	}
	for name, value := range r.Headers {
		cmd.Env[variable(name)] = value
	}
	for name, secret := range r.SecretHeaders {
		cmd.Secrets[variable(name)] = secret
	}
	return headers, cmd
}

// headerLines spells headers as HTTP does, for sh to fill in between double quotes.
func headerLines(variables map[string]string) string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		lines = append(lines, fmt.Sprintf("%s: $%s", name, variables[name]))
	}
	return strings.Join(lines, "\n")
}
