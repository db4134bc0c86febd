package main

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/internal/testkit"
)

// BenchmarkOneFix times the whole command against the commands that a person
// would type, turn and turn about, each with an empty home and so empty caches.
// Both read the registries that the operator's tools are set to.
func BenchmarkOneFix(b *testing.B) {
	testkit.Need(b, "bwrap", "socat", "git", "npm")
	registry, err := exec.CommandContext(b.Context(), "npm", "config", "get", "registry").Output()
	testkit.Must(b, err)
	env := append(registryEnv(b), "npm_config_registry="+strings.TrimSpace(string(registry)))
	const npmInstall = "npm install --package-lock-only --ignore-scripts --no-audit --no-fund --no-update-notifier "

	for _, c := range []struct {
		ecosystem, pkg, patched string
		files                   testkit.Files
		lock, upgrade           string
	}{
		{
			"go", "golang.org/x/text", "0.3.8",
			testkit.Files{"go.mod": "module app\n\ngo 1.21\n", "app.go": "package app\n\nimport _ \"golang.org/x/text/language\"\n"},
			"go get golang.org/x/text@v0.3.6 && go mod tidy", "go get golang.org/x/text@v0.3.8 && go mod tidy",
		},
		{
			"npm", "lodash", "4.17.21", testkit.Files{"package.json": "{}\n"},
			npmInstall + "express@4.17.1 lodash@4.17.15", npmInstall + "lodash@4.17.21",
		},
	} {
		b.Run(c.ecosystem, func(b *testing.B) {
			repo, scratch := testkit.NewRepo(b, c.files), b.TempDir()
			testkit.Run(b, repo.Dir, env, "sh", "-ec", c.lock)
			repo.Commit(nil)
			testkit.Write(b, scratch, testkit.Files{"findings.json": fmt.Sprintf(`{"ecosystem": %q, "package": %q, "patched_version": %q}`, c.ecosystem, c.pkg, c.patched)})
			timed := func(script string) time.Duration {
				start := time.Now()
				testkit.Run(b, b.TempDir(), env, "sh", "-ec", script, "sh", repo.Dir, scratch+"/findings.json")
				took := time.Since(start)
				branch := repo.Branches()[0]
				testkit.Contains(b, repo.Git("diff", "trunk", branch), c.patched)
				repo.Git("branch", "-D", branch)
				return took
			}
			var ours, bare time.Duration
			for b.Loop() {
				ours += timed(`cofferdam fix "$1" --findings "$2"`)
				bare += timed(`git clone -q "$1" .; ` + c.upgrade + `; git -c user.name=x -c user.email=x commit -qam Bump; git push -q origin HEAD:refs/heads/bump`)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ours.Seconds()/float64(b.N), "fix-s")
			b.ReportMetric(bare.Seconds()/float64(b.N), "bare-s")
			b.ReportMetric(float64(ours)/float64(bare), "ratio")
		})
	}
}
