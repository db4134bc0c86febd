package cartography

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
)

// These hold for whoever adds a module.
func TestTheRegistrysRules(t *testing.T) {
	testkit.Equal(t, len(registry), 52)
	namesAPlace := regexp.MustCompile(`_(url|uri|host|hostname|domain|endpoint)$`)
	isTheOperators := regexp.MustCompile(`_(file|dir|directory|path|kubeconfig|env_var|token|secret|password)$`)
	for module, items := range registry {
		testkit.Must(t, Policy{}.Check(Run{Module: module}))
		for _, i := range items {
			isChecked := slices.ContainsFunc(items, func(other item) bool { return other.isDestination && (other.name == i.name || other.parent == i.name) })
			if namesAPlace.MatchString(i.name) && !isChecked || isTheOperators.MatchString(i.name) {
				t.Errorf("%s: %s must be an address or a host, or may not be a parameter", module, i.name)
			}
			for _, from := range i.variables() {
				if !strings.HasPrefix(from, prefix) {
					t.Errorf("%s reads %s, which may be meant for another program", module, from)
				}
			}
		}
	}
}

// Help lists every flag as Cartography's own table does.
func Help() string {
	flags := strings.Fields("--neo4j-uri --neo4j-user --neo4j-password-env-var --neo4j-database --selected-modules")
	for _, items := range registry {
		for _, i := range items {
			flags = append(flags, i.flag(), strings.Split(i.argument, "=")[0])
		}
	}
	return "│ \x1b[1m" + strings.Join(flags, "\x1b[0m   TEXT  Unlike --gitlab-url, it is new. │\n│ ") + " │\n"
}
