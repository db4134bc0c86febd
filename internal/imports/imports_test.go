// Package imports holds the direction of the project's imports.
package imports

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
)

const module = "github.com/cofferdam/cofferdam/"

func TestImportsRunOneWay(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-buildvcs=false", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	testkit.Must(t, err)
	testkit.Contains(t, string(out), module+"workflow ", "go.temporal.io/sdk/worker")
	const temporal = "go.temporal.io/"
	below := []string{temporal, module + "workflow", module + "remediation"}
	forbidden := map[string][]string{"internal": below[:2], "remediation": below[:2], "sandbox": below, "githubchecks": below, "proxylock": below, "cmd/cofferdam-keyproxy": below, "cartography": below, "headless": below}
	// What holds the modules' credentials has none of the code that fixes, calls GitHub or calls a model.
	forbidden["cmd/cofferdam-cartography-worker"] = []string{
		module + "remediation", module + "githubchecks", module + "headless", module + "sandbox/", module + "workflow ",
		"github.com/google/go-github", "github.com/anthropics/", "github.com/openai/",
	}
	heavy := []string{"github.com/neo4j/", "github.com/anthropics/", "github.com/openai/", "github.com/modelcontextprotocol/", "github.com/jackc/", "modernc.org/"}
	only := map[string][]string{"workflow": heavy, "headless": heavy}
	testkit.Contains(t, string(out), module+"cmd/cofferdam-cartography-worker ")
	for line := range strings.Lines(string(out)) {
		name, dependencies, _ := strings.Cut(strings.TrimPrefix(line, module), " ")
		top, _, _ := strings.Cut(name, "/")
		for _, prefix := range slices.Concat(forbidden[top], forbidden[name], only[name]) {
			if strings.Contains(" "+strings.TrimSpace(dependencies)+" ", " "+prefix) {
				t.Errorf("%s links %s", name, prefix)
			}
		}
	}
}
