package main

import (
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
)

func TestFix(t *testing.T) {
	testkit.Need(t, "bwrap", "socat", "git")
	proxy := testkit.NewGoProxy(t)
	proxy.Publish("example.test/lib", nil, "v1.0.0", "v1.0.1", "v1.1.0")
	repo := proxy.App("example.test/lib", "v1.0.0")
	proxy.Setenv()

	var out strings.Builder
	report := strings.NewReader(`[{"ecosystem": "go", "package": "example.test/lib", "patched_version": "1.0.1"}]`)
	testkit.Must(t, fix(t.Context(), repo.Dir, report, &out))

	const branch = "cofferdam/dependency-update/go-example-test-lib-1.0.1"
	testkit.Equal(t, out.String(), "fixed example.test/lib [v1.0.0] -> [v1.0.1] "+branch+"\n")
	testkit.Contains(t, repo.Show(branch, "go.mod"), "example.test/lib v1.0.1")
}
