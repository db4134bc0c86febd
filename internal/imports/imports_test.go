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
	forbidden := map[string][]string{"internal": below[:2], "remediation": below[:2], "sandbox": below, "githubchecks": below, "proxylock": below, "cmd/cofferdam-keyproxy": below}
	for line := range strings.Lines(string(out)) {
		name, dependencies, _ := strings.Cut(strings.TrimPrefix(line, module), " ")
		top, _, _ := strings.Cut(name, "/")
		for _, prefix := range slices.Concat(forbidden[top], forbidden[name]) {
			if strings.Contains(" "+dependencies, " "+prefix) {
				t.Errorf("%s links %s", name, prefix)
			}
		}
	}
}
