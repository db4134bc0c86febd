package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"

	"github.com/cofferdam/cofferdam/cmd/internal/dial"
	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/workflow"
	"github.com/cofferdam/cofferdam/workflow/devserver"
)

func get(t *testing.T, address, token string) string {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address, nil)
	testkit.Must(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	testkit.Must(t, err)
	body, err := io.ReadAll(response.Body)
	testkit.Must(t, err, response.Body.Close())
	return response.Status + " " + string(body)
}

// freeAddress has a free port 1,000 above it too, for the UI. Both lie below the ports that the system hands out.
func freeAddress(t *testing.T) string {
	isFree := func(port int) bool {
		l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", port))
		return err == nil && l.Close() == nil
	}
	port := 20000 + os.Getpid()%5000
	for !isFree(port) || !isFree(port+1000) {
		port++
	}
	return fmt.Sprint("127.0.0.1:", port)
}

func TestOneCommandTakesAlertsToAPullRequestOnASchedule(t *testing.T) {
	w := newWorld(t, "schedule: {type: hourly, interval_hours: 6}", "")
	address := freeAddress(t)
	w.env = append(w.env, "TEMPORAL_ADDRESS="+address)
	worker := w.start("--dev")
	var runs string
	testkit.Eventually(t, func() bool {
		runs = get(t, worker.Endpoints+"/api/v1/workflows/fix-acme/runs", apiToken)
		return strings.Contains(runs, "workflow_id") && !strings.Contains(runs, "running")
	})
	testkit.Equal(t, gjson.Get(runs[len("200 OK "):], "runs.#.status").Raw, `["completed","completed"]`)
	testkit.Equal(t, len(w.repo.Pulls()), 1)
	testkit.Contains(t, *w.posted.Load(), "fixed  acme/app  "+lib, "/pull/1  passed")
	testkit.Contains(t, get(t, worker.Endpoints+"/healthz", ""), "200 OK")
	testkit.Contains(t, get(t, worker.Endpoints+"/metrics", ""), "cofferdam_fixes_total{", `status="fixed"`, "temporal_activity_execution_latency")
	testkit.Contains(t, get(t, worker.Endpoints+"/api/v1/workflows/fix-acme/runs", "wrong"), "403")

	// The history outlasts Ctrl-C, and the schedule does not begin again.
	testkit.Must(t, syscall.Kill(-worker.Pid, syscall.SIGINT), worker.Wait())
	testkit.Equal(t, get(t, w.start("--dev").Endpoints+"/api/v1/workflows/fix-acme/runs", apiToken), runs)
	temporal, err := dial.Temporal(t.Context(), client.Options{HostPort: address})
	testkit.Must(t, err)
	defer temporal.Close()
	w.checkNothingIsLeft(temporal)
}

func (w *world) temporal() *devserver.Server {
	server, err := devserver.Start(w.t.Context(), devserver.Options{})
	testkit.Must(w.t, err)
	w.t.Cleanup(server.Stop)
	w.env = append(w.env, "TEMPORAL_ADDRESS="+server.Address)
	return server
}

func TestSlowTheCommandLineRunsShowsApprovesAndCancels(t *testing.T) {
	w := newWorld(t, "", "approval: true")
	server, program := w.temporal(), testkit.Build(t, "cmd/cofferdam")
	cofferdam := func(status int, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), program, append([]string{"workflow"}, args...)...)
		cmd.Dir, cmd.Env = w.dir, w.env
		out, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != status {
			t.Fatalf("%q: want exit status %d:\n%s", args, status, out)
		}
		return string(out)
	}
	waiting := func() (run string, fix []string) {
		run = strings.TrimSpace(cofferdam(0, "run", "Fix acme", "--detach"))
		testkit.Eventually(t, func() bool {
			fix = regexp.MustCompile(`workflow approve '(.*)' (.*)`).FindStringSubmatch(cofferdam(0, "show", run))
			return fix != nil
		})
		return run, fix[1:]
	}
	testkit.Contains(t, cofferdam(0, "validate", "workflows/acme.yaml"), `"Fix acme" is valid`)
	testkit.Contains(t, cofferdam(0, "apply"), "No schedule changed.")
	w.start()

	run, stale := waiting()
	testkit.Contains(t, cofferdam(0, "cancel", run), "Cancelled.")
	testkit.Equal(t, testkit.OpenRepo(t, w.repo.Dir).Branches(), nil)
	run, fix := waiting()
	testkit.Contains(t, cofferdam(1, "approve", stale[0], stale[1]), "not a fix that awaits approval")
	testkit.Contains(t, cofferdam(0, "show", fix[0]), "+require "+lib+" v1.0.1")
	cofferdam(0, "approve", fix[0], fix[1], "--as", "ann")
	w.await(workflow.NewClient(server.Client, ""), workflow.Ref{WorkflowID: run})
	testkit.Contains(t, cofferdam(0, "show", run), "fixes (cve_dependency_remediation): 1 fixed.", "v1.0.0 -> v1.0.1", "/pull/1")

	testkit.Contains(t, cofferdam(0, "run", "fix-acme", "--json"), `"summary": "1 skipped."`)
	testkit.Contains(t, cofferdam(0, "runs", "fix-acme"), "canceled", run)
	testkit.Contains(t, cofferdam(1, "run", "absent"), "no valid definition with the ID absent")
	testkit.Contains(t, cofferdam(2, "show", "absent"), "no such run")
	w.checkNothingIsLeft(server.Client)
}

// Each fix needs the package manager, then the agent, and then a repair of its CI.
func TestSlowAWorkerIsKilledDuringEachStep(t *testing.T) {
	for name, c := range map[string]struct {
		// The worker is killed when the nth request that matches reaches a server.
		request string
		nth     int
		// want is the number of pull requests, the number of agent runs and a part of the result.
		pulls, paid int
		says        string
	}{
		"alerts":       {"dependabot/alerts", 1, 1, 2, `"ci_status":"fixed"`},
		"guard":        {`GET .*/pulls\?`, 1, 1, 2, `"ci_status":"fixed"`},
		"fetch":        {"POST .*git-upload-pack", 1, 1, 2, `"ci_status":"fixed"`},
		"upgrade":      {`\.zip$`, 1, 1, 2, `"ci_status":"fixed"`},
		"agent":        {"^model$", 1, 0, 1, "agent phase: the worker was lost"},
		"push":         {"POST .*git-receive-pack", 1, 1, 2, `"ci_status":"fixed"`},
		"pull request": {"POST .*/pulls$", 1, 1, 2, `"ci_status":"fixed"`},
		"poll":         {"check-runs", 1, 1, 2, `"ci_status":"fixed"`},
		"repair":       {"^model$", 2, 1, 2, "repair phase: the worker was lost"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "", "")
			server := w.temporal()
			w.env = append(w.env, "REMEDIATION_CHECK_COMMAND=test -e mended", "WORKFLOW_HEARTBEAT_SECONDS=8")
			w.repo.SetChecks(func(commit string) githubtest.Checks {
				state := "success"
				if mended, _ := exec.CommandContext(t.Context(), "git", "--git-dir", w.repo.Dir, "show", commit+":mended").Output(); string(mended) == "once\n" {
					state = "failure"
				}
				return githubtest.Checks{Runs: []githubtest.CheckRun{{Name: "test", State: state}}}
			})
			w.start()
			w.start()

			runs, started := workflow.NewClient(server.Client, ""), make(chan workflow.Ref, 1)
			var mu sync.Mutex
			seen, killed := 0, 0
			w.at.Store(new(func(step string) {
				mu.Lock()
				defer mu.Unlock()
				if !regexp.MustCompile(c.request).MatchString(step) {
					return
				} else if seen++; seen != c.nth {
					return
				}
				for _, id := range []string{(<-started).WorkflowID, "cofferdam-fix:acme/app:go:" + lib} {
					about, err := server.Client.DescribeWorkflow(t.Context(), id, "")
					if err != nil {
						continue
					}
					for _, pending := range about.RawResponse.GetPendingActivities() {
						identity, _, _ := strings.Cut(pending.GetLastWorkerIdentity(), "@")
						if pid, _ := strconv.Atoi(identity); pid > 1 && pending.GetState() == enumspb.PENDING_ACTIVITY_STATE_STARTED && syscall.Kill(pid, syscall.SIGKILL) == nil {
							killed++
						}
					}
				}
			}))
			ref, err := runs.Start(t.Context(), "fix-acme", workflow.StartOptions{})
			testkit.Must(t, err)
			started <- ref
			testkit.Contains(t, string(w.await(runs, ref).Result), c.says)

			// The next tick adds nothing.
			ref, err = runs.Start(t.Context(), "fix-acme", workflow.StartOptions{})
			testkit.Must(t, err)
			testkit.Contains(t, string(w.await(runs, ref).Result), "1 skipped.")
			mu.Lock()
			defer mu.Unlock()
			testkit.Equal(t, []int{killed, len(w.repo.Pulls()), len(w.model.Requests())}, []int{1, c.pulls, c.paid})
			w.checkNothingIsLeft(server.Client)
		})
	}
}

func TestACancelTearsTheSandboxesDown(t *testing.T) {
	w := newWorld(t, "", "")
	runs := workflow.NewClient(w.temporal().Client, "")
	w.env = append(w.env, "REMEDIATION_CHECK_COMMAND=touch /sandbox/home/checking; sleep 600", "WORKFLOW_RECONCILE_SECONDS=600")
	w.start()
	ref, err := runs.Start(t.Context(), "fix-acme", workflow.StartOptions{})
	testkit.Must(t, err)
	testkit.Eventually(t, func() bool {
		marks, _ := filepath.Glob(w.dir + "/sandboxes/*/home/checking")
		return len(marks) > 0
	})
	testkit.Must(t, runs.Cancel(t.Context(), ref))
	left, err := os.ReadDir(w.dir + "/sandboxes")
	testkit.Must(t, err)
	testkit.Equal(t, []int{len(left), len(w.repo.Pulls())}, []int{1, 0})
}

func TestBadSettingsAreNamed(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "--dev")
	cmd.Dir, cmd.Env = t.TempDir(), strings.Fields("BE_THE_WORKER=1 TEMPORAL_ADDRESS=0.0.0.0:7233 TEMPORAL_TLS=ture WORKFLOW_QUERY_MAX_ROWS=0 WORKFLOW_OWNERS_FILE=absent")
	out, err := cmd.CombinedOutput()
	testkit.ErrorSays(t, err, "exit status 2")
	testkit.Contains(t, string(out), "TEMPORAL_ADDRESS: --dev", "TEMPORAL_TLS: ", "WORKFLOW_QUERY_MAX_ROWS: ", "WORKFLOW_OWNERS_FILE: ", "WORKFLOW_DIR: ", "REMEDIATION_STATE_DIR: ")
}
