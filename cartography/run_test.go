package cartography_test

import (
	"context"
	"encoding/base64"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/internal/testkit"
)

func newRunner(t *testing.T, opts cartography.Options, settings map[string]string) *cartography.Runner {
	opts.Getenv = func(name string) string {
		if value, ok := settings[name]; ok {
			return value
		}
		return map[string]string{"PATH": os.Getenv("PATH"), "CARTOGRAPHY_NEO4J_URI": "bolt://graph.test"}[name]
	}
	runner, err := cartography.New(opts)
	testkit.Must(t, err)
	return runner
}

func TestAModuleGetsOnlyItsOwnCredentials(t *testing.T) {
	t.Setenv("INHERITED", "by nobody")
	program := testkit.NewCartography(t, "")
	runner := newRunner(t, cartography.Options{Program: program.Program}, map[string]string{
		"CARTOGRAPHY_NEO4J_USER": "sync", "CARTOGRAPHY_NEO4J_PASSWORD": "graph password", "CARTOGRAPHY_GITHUB_TOKEN": "under its old name",
		"CARTOGRAPHY_SLACK_TOKEN": "slack's", "CARTOGRAPHY_AWS_PROFILE": "audit", "AWS_ACCESS_KEY_ID": "the worker's own",
	})
	for _, module := range []string{"github", "kubernetes"} {
		_, err := runner.Run(t.Context(), cartography.Run{Module: module})
		testkit.Must(t, err)
	}
	const graph = "--neo4j-uri=bolt://graph.test --neo4j-user=sync --neo4j-password-env-var=NEO4J_PASSWORD --selected-modules="
	path := "PATH=" + os.Getenv("PATH")
	testkit.Equal(t, program.Starts(), []testkit.Start{{
		Args: strings.Fields(graph + "github --github-config-env-var=CARTOGRAPHY_GITHUB_CONFIG --github-commit-lookback-days=30"),
		Env:  []string{"CARTOGRAPHY_GITHUB_CONFIG=under its old name", "NEO4J_PASSWORD=graph password", path},
	}, {
		Args: strings.Fields(graph + "kubernetes --k8s-kubeconfig=/etc/cartography/kube.config"),
		Env:  []string{"AWS_PROFILE=audit", "NEO4J_PASSWORD=graph password", path},
	}})

	_, err := runner.Run(t.Context(), cartography.Run{Module: "duo"})
	testkit.ErrorSays(t, err, "needs CARTOGRAPHY_DUO_API_KEY and CARTOGRAPHY_DUO_API_SECRET")
	testkit.Equal(t, []any{errors.Is(err, cartography.ErrRefused), len(program.Starts())}, []any{true, 2})
}

func TestTheTailIsCappedAndMaskedAndTheExitCodeIsTrue(t *testing.T) {
	const token, password = "made-up-github-token-51c0", "made-up-password-77aa"
	config := base64.StdEncoding.EncodeToString([]byte(`{"organization": [{"token": "` + token + `", "name": "acme"}]}`))
	program := testkit.NewCartography(t, `[ $module = analysis ] && kill -KILL $$
		seq 200000; echo "$CARTOGRAPHY_GITHUB_CONFIG" | base64 -d; env >&2; printf 'made-up-pass'; sleep 0.05; echo word-77aa the end; exit 3`)
	runner := newRunner(t, cartography.Options{Program: program.Program}, map[string]string{
		"CARTOGRAPHY_GITHUB_CONFIG": config, "CARTOGRAPHY_NEO4J_PASSWORD": password,
	})
	outcome, err := runner.Run(t.Context(), cartography.Run{Module: "github"})
	testkit.ErrorSays(t, err, "exited with code 3")
	testkit.Contains(t, outcome.Tail, "200000", `"token": "[redacted]", "name": "acme"`, "CONFIG=[redacted]", "PASSWORD=[redacted]", "[redacted] the end")
	testkit.Equal(t, []any{outcome.ExitCode, len(outcome.Tail) <= 16<<10}, []any{3, true})
	outcome, _ = runner.Run(t.Context(), cartography.Run{Module: "analysis"})
	testkit.Equal(t, outcome.ExitCode, 137)
}

func TestTheWholeGroupIsEnded(t *testing.T) {
	const children = `sh -c 'trap "" TERM; echo $$ >deaf; exec sleep 600' &
		sh -c 'trap "echo TERM >heard; exit" TERM; echo $$ >polite; while :; do sleep 0.05; done' 2>/dev/null &
		until [ -s deaf ] && [ -s polite ]; do sleep 0.02; done; `
	for name, c := range map[string]struct {
		script string
		code   int
	}{"it obeys": {"echo >ready; wait", 143}, "it is deaf": {`trap "" TERM; echo >ready; wait`, 137}, "it leaves them behind": {"exit 0", 0}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			program := testkit.NewCartography(t, children+c.script)
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				for ctx.Err() == nil && program.Read("ready") == "" {
					time.Sleep(20 * time.Millisecond)
				}
				cancel()
			}()
			outcome, err := newRunner(t, cartography.Options{Program: program.Program, Grace: 2 * time.Second}, nil).Run(ctx, cartography.Run{Module: "analysis"})
			testkit.Equal(t, []any{outcome.ExitCode, errors.Is(err, context.Canceled), program.Read("heard")}, []any{c.code, c.code != 0, "TERM\n"})
			testkit.Eventually(t, func() bool { return testkit.IsGone(program.Read("deaf")) && testkit.IsGone(program.Read("polite")) })
		})
	}
}

func TestTheContractNamesAFlagThatIsGone(t *testing.T) {
	program := testkit.NewCartography(t, "cat help")
	check := func(help string, enabled ...string) error {
		testkit.Write(t, program.Dir, testkit.Files{"help": help})
		opts := cartography.Options{Program: program.Program, Policy: cartography.Policy{Enabled: enabled}}
		return newRunner(t, opts, map[string]string{"CARTOGRAPHY_GITLAB_TOKEN": "made-up"}).CheckContract(t.Context())
	}
	renamed := strings.Replace(cartography.Help(), "│ --gitlab-url", "│ --gitlab-url-new", 1)
	testkit.Must(t, check(cartography.Help()), check(renamed, "github"))
	testkit.ErrorSays(t, check(renamed), "gitlab needs --gitlab-url, which")
	testkit.ErrorSays(t, check(""), "every module needs --neo4j-uri")
	testkit.Equal(t, strings.Contains(strings.Join(program.Starts()[0].Env, " "), "made-up"), false)
}

func TestLiveContract(t *testing.T) {
	if _, err := exec.LookPath("cartography"); err != nil {
		t.Skip("put Cartography on PATH to compare the registry with it")
	}
	testkit.Must(t, newRunner(t, cartography.Options{}, nil).CheckContract(t.Context()))
}
