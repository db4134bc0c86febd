package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/internal/testkit"
)

const npmInstall = "npm install --package-lock-only --ignore-scripts --no-audit --no-fund --no-update-notifier "

// race is a repository, and the upgrades that the command and a person each make in it.
type race struct {
	ecosystem string
	// upgrades are each "package from to".
	upgrades []string
	// others are also needed, as package@version.
	others string
	// large adds 50,000 files and, for npm, brings the lockfile to 5 MB.
	large bool
}

var (
	oneGo  = []string{"golang.org/x/text/language 0.3.6 0.3.8"}
	oneNPM = []string{"lodash 4.17.15 4.17.21"}
)

func BenchmarkOneFix(b *testing.B) {
	b.Run("go", race{ecosystem: "go", upgrades: oneGo}.run)
	b.Run("npm", race{ecosystem: "npm", upgrades: oneNPM, others: "express@4.17.1"}.run)
}

func BenchmarkLargeRepository(b *testing.B) {
	b.Run("go", race{ecosystem: "go", upgrades: oneGo, large: true}.run)
	b.Run("npm", race{ecosystem: "npm", upgrades: oneNPM, others: "express@4.17.1", large: true}.run)
}

func BenchmarkTwentyFixes(b *testing.B) {
	b.Run("go", race{ecosystem: "go", upgrades: strings.Split(`github.com/gorilla/websocket 1.4.0 1.4.1,github.com/gorilla/mux 1.7.4 1.8.0,
github.com/google/uuid 1.3.0 1.3.1,github.com/pkg/errors 0.8.1 0.9.1,github.com/spf13/pflag 1.0.3 1.0.5,github.com/BurntSushi/toml 1.2.0 1.2.1,
github.com/mitchellh/mapstructure 1.4.1 1.4.3,github.com/mitchellh/go-homedir 1.0.0 1.1.0,github.com/hashicorp/go-version 1.5.0 1.6.0,
github.com/golang-jwt/jwt/v4 4.5.0 4.5.2,github.com/go-chi/chi/v5 5.0.7 5.0.8,github.com/dustin/go-humanize 1.0.0 1.0.1,
github.com/cespare/xxhash/v2 2.1.2 2.2.0,github.com/golang/snappy 0.0.3 0.0.4,github.com/joho/godotenv 1.4.0 1.5.1,
github.com/julienschmidt/httprouter 1.2.0 1.3.0,github.com/lib/pq 1.10.7 1.10.9,github.com/rs/xid 1.4.0 1.5.0,
github.com/tidwall/match 1.1.0 1.1.1,github.com/davecgh/go-spew/spew 1.1.0 1.1.1`, ",")}.run)
	b.Run("npm", race{ecosystem: "npm", others: "express@4.17.1", upgrades: strings.Split(`lodash 4.17.15 4.17.21,minimist 1.2.5 1.2.6,ini 1.3.5 1.3.6,
y18n 4.0.0 4.0.1,path-parse 1.0.6 1.0.7,ansi-regex 5.0.0 5.0.1,json5 2.2.1 2.2.2,word-wrap 1.2.3 1.2.4,decode-uri-component 0.2.0 0.2.1,
moment 2.29.1 2.29.4,underscore 1.12.0 1.12.1,async 3.2.1 3.2.2,node-fetch 2.6.0 2.6.1,ws 7.4.5 7.4.6,kind-of 6.0.2 6.0.3,
nanoid 3.1.30 3.1.31,marked 4.0.9 4.0.10,json-schema 0.2.3 0.4.0,http-cache-semantics 4.1.0 4.1.1,follow-redirects 1.15.5 1.15.6`, ",")}.run)
}

// run times the whole command against the commands that a person would type for
// each upgrade, turn and turn about, each with an empty home and so empty caches.
// Both read the registries that the operator's tools are set to.
func (r race) run(b *testing.B) {
	testkit.Need(b, "bwrap", "socat", "git", "npm")
	registry, err := exec.CommandContext(b.Context(), "npm", "config", "get", "registry").Output()
	testkit.Must(b, err)
	env := append(registryEnv(b), "npm_config_registry="+strings.TrimSpace(string(registry)))
	repo, findings, byHand := r.prepare(b, env)
	program := testkit.Build(b, "cmd/cofferdam")

	var ours, bare time.Duration
	var peakMiB float64
	check := func() {
		branches := repo.Branches()
		testkit.Equal(b, len(branches), len(r.upgrades))
		added := repo.Git(append([]string{"log", "--patch", "--format=", "^HEAD"}, branches...)...)
		for _, upgrade := range r.upgrades {
			testkit.Contains(b, added, strings.Fields(upgrade)[2])
		}
		repo.Git(append([]string{"branch", "-D"}, branches...)...)
	}
	for b.Loop() {
		fix := exec.CommandContext(b.Context(), program, "fix", repo.Dir, "--findings", findings)
		fix.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + b.TempDir()}, env...)
		took, peak := measure(b, fix)
		ours, peakMiB = ours+took, max(peakMiB, peak)
		check()
		for i, upgrade := range byHand {
			dir, start := b.TempDir(), time.Now()
			testkit.Run(b, dir, env, "sh", "-ec", `git clone -q "$1" .; `+upgrade+`; git -c user.name=x -c user.email=x commit -qam Bump; git push -q origin "HEAD:refs/heads/bump$2"`, "sh", repo.Dir, strconv.Itoa(i))
			bare += time.Since(start)
		}
		check()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours.Seconds()/float64(b.N), "fix-s")
	b.ReportMetric(bare.Seconds()/float64(b.N), "bare-s")
	b.ReportMetric(float64(ours)/float64(bare), "ratio")
	b.ReportMetric(peakMiB, "worker-MiB")
}

// prepare returns the repository, the path of its findings, and the commands for each upgrade.
func (r race) prepare(b *testing.B, env []string) (repo *testkit.Repo, findings string, byHand []string) {
	source, wanted := "package app\n", r.others
	for _, upgrade := range r.upgrades {
		words := strings.Fields(upgrade)
		pkg, from, to := strings.TrimSuffix(strings.TrimSuffix(words[0], "/language"), "/spew"), words[1], words[2]
		findings += fmt.Sprintf(`{"ecosystem": %q, "package": %q, "patched_version": %q}`+"\n", r.ecosystem, pkg, to)
		if r.ecosystem == "go" {
			source, wanted, byHand = source+fmt.Sprintf("import _ %q\n", words[0]), wanted+" "+pkg+"@v"+from, append(byHand, "go get "+pkg+"@v"+to+"; go mod tidy")
		} else {
			wanted, byHand = wanted+" "+pkg+"@"+from, append(byHand, npmInstall+pkg+"@"+to)
		}
	}
	files, lock := testkit.Files{"go.mod": "module app\n\ngo 1.21\n", "app.go": source}, "go get"+wanted+"; go mod tidy"
	if r.ecosystem == "npm" {
		files, lock = testkit.Files{"package.json": "{}\n"}, npmInstall+wanted
	}
	if r.large {
		enlarge(files)
	}
	repo, scratch := testkit.NewRepo(b, files), b.TempDir()
	testkit.Run(b, repo.Dir, env, "sh", "-ec", lock)
	repo.Git("config", "gc.auto", "0")
	repo.Commit(nil).Git("gc", "-q")
	testkit.Write(b, scratch, testkit.Files{"findings.json": findings})
	return repo, scratch + "/findings.json", byHand
}

// enlarge makes its packages up. npm asks the registry nothing about what is already locked.
func enlarge(files testkit.Files) {
	for i := range 50_000 {
		files[fmt.Sprintf("assets/%d/%d.txt", i/100, i)] = strings.Repeat(fmt.Sprintf("This is file %d.\n", i), 50)
	}
	if files["package.json"] == "" {
		return
	}
	const packages, width = 8000, 6
	needs := func(parent int) string {
		var list []string
		for i := parent*width + 1; i <= min((parent+1)*width, packages); i++ {
			list = append(list, fmt.Sprintf(`"made-up-package-%d": "^1.0.0"`, i))
		}
		return `"dependencies": {` + strings.Join(list, ", ") + "}"
	}
	entries := []string{`"": {` + needs(0) + "}"}
	for i := 1; i <= packages; i++ {
		entries = append(entries, fmt.Sprintf(`"node_modules/made-up-package-%d": {"version": "1.0.0", "integrity": "sha512-%085dA==", "license": "MIT", "funding": {"url": "https://example.test/%0290d"}, %s}`, i, i, i, needs(i)))
	}
	files["package.json"] = "{\n  " + needs(0) + "\n}\n"
	files["package-lock.json"] = "{\n  \"lockfileVersion\": 3, \"packages\": {" + strings.Join(entries, ", ") + "}\n}\n"
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// measure runs a command that has to succeed. Its peak memory is its own, and not that of its children.
func measure(b *testing.B, cmd *exec.Cmd) (took time.Duration, peakMiB float64) {
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	start, ended := time.Now(), make(chan error)
	testkit.Must(b, cmd.Start())
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			if err != nil {
				b.Fatalf("%v\n%s", err, &out)
			}
			return time.Since(start), peakMiB
		case <-time.After(20 * time.Millisecond):
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			if match := highWaterMark.FindSubmatch(status); match != nil {
				kB, _ := strconv.ParseFloat(string(match[1]), 64)
				peakMiB = kB / 1024
			}
		}
	}
}
