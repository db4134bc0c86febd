// Package syncenv loads the settings of Cartography's modules. It stands apart
// from the other loaders, so that the sync worker links none of their code.
package syncenv

import (
	"strings"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/internal/settings/env"
)

// Policy reads what the operator allows.
func Policy(e *env.Reader) cartography.Policy {
	const modules, hosts = "CARTOGRAPHY_ENABLED_MODULES", "CARTOGRAPHY_ALLOWED_HOSTS"
	p := cartography.Policy{Enabled: e.List(modules), AllowedHosts: e.List(hosts)}
	// A list of nothing but commas would otherwise enable all.
	if len(p.Enabled) == 0 && e.Text(modules) != "" {
		p.Enabled = strings.Fields(e.Text(modules))
	}
	e.Check(modules, cartography.Policy{Enabled: p.Enabled}.Validate())
	e.Check(hosts, cartography.Policy{AllowedHosts: p.AllowedHosts}.Validate())
	return p
}

// Runner loads a runner.
func Runner(getenv func(string) string) (*cartography.Runner, error) {
	e := env.New(getenv)
	opts := cartography.Options{Policy: Policy(e), Program: e.Text("CARTOGRAPHY_BIN"), Getenv: getenv}
	if err := e.Err(); err != nil {
		return nil, err
	}
	return cartography.New(opts)
}
