package e2b_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
)

// The official SDK is an independent client of the test server. The two versions create by different routes.
func TestSlowTheOfficialSDKWorksOnTheTestServer(t *testing.T) {
	testkit.Need(t, "node", "npm")
	script, err := os.ReadFile("testdata/sdk.mjs")
	testkit.Must(t, err)
	for version, route := range map[string]string{"2.45.0": "POST /sandboxes ", "2.52.0": "POST /v2/sandboxes "} {
		t.Run(version, func(t *testing.T) {
			s, dir := newServer(t), t.TempDir()
			testkit.Write(t, dir, testkit.Files{"sdk.mjs": string(script), "note.txt": "copied"})
			if out, err := exec.CommandContext(t.Context(), "npm", "install", "--prefix", dir, "--ignore-scripts", "--no-audit", "--no-fund", "e2b@"+version).CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			testkit.Equal(t, testkit.Run(t, dir, s.Env(), "node", "sdk.mjs"), "all held\n")
			testkit.Equal(t, len(s.Log(route)), 2)
		})
	}
}
