package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/workflow/cartsync"
	"github.com/cofferdam/cofferdam/workflow/devserver"
)

func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_WORKER") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

const token = "made-up-gitlab-token-c41d"

// world is a real Temporal server, and a stand-in for Cartography.
type world struct {
	t *testing.T
	client.Client
	testkit.Cartography
	address string
	env     []string
}

func newWorld(t *testing.T, script string) *world {
	t.Parallel()
	testkit.Need(t, "temporal")
	server, err := devserver.Start(t.Context(), devserver.Options{})
	testkit.Must(t, err)
	t.Cleanup(server.Stop)
	w := &world{t: t, Client: server.Client, address: server.Address, Cartography: testkit.NewCartography(t, script)}
	w.env = []string{
		"BE_THE_WORKER=1", "PATH=" + os.Getenv("PATH"), "TEMPORAL_ADDRESS=" + server.Address, "WORKER_LISTEN=127.0.0.1:0", "WORKER_STOP_SECONDS=1", "CARTOGRAPHY_BIN=" + w.Program,
		"CARTOGRAPHY_NEO4J_URI=bolt://graph.test", "CARTOGRAPHY_ENABLED_MODULES=gitlab, ontology", "CARTOGRAPHY_GITLAB_TOKEN=" + token, "CARTOGRAPHY_SLACK_TOKEN=" + token,
	}
	return w
}

func (w *world) work() testkit.Worker {
	return testkit.StartWorker(w.t, w.Dir, w.env, redact.Set{}.With(token), "/proc/self/exe")
}

func (w *world) start(id, workflow string, payload any) client.WorkflowRun {
	run, err := w.ExecuteWorkflow(w.t.Context(), client.StartWorkflowOptions{ID: id, TaskQueue: cartsync.DefaultTaskQueue}, workflow, payload)
	testkit.Must(w.t, err)
	return run
}

func (w *world) sync(req cartsync.Request, modules ...string) client.WorkflowRun {
	for _, module := range modules {
		req.Runs = append(req.Runs, cartography.Run{Module: module})
	}
	return w.start("", cartsync.SyncWorkflow, req)
}

// result is a sync's status, and then each module's.
func (w *world) result(run client.WorkflowRun) string {
	var result cartsync.Result
	testkit.Must(w.t, run.Get(w.t.Context(), &result))
	text := string(result.Status)
	for _, stage := range result.Stages {
		r := stage.Results[0]
		text += "; " + strings.Join(strings.Fields(fmt.Sprintln(r.Module, r.Status, r.ExitCode, r.ErrorType, r.Error, r.Tail)), " ")
	}
	return text
}

func (w *world) awaitFile(name string) string {
	testkit.Eventually(w.t, func() bool { return w.Read(name) != "" })
	return w.Read(name)
}

func TestOneModuleNeverOverlapsWhileTwoDo(t *testing.T) {
	// Neither module can end before the other has begun.
	w := newWorld(t, `echo begin >>$module; echo $PPID >>workers
		until [ -e gitlab ] && [ -e ontology ]; do sleep 0.05; done; sleep 0.3; echo end >>$module`)
	w.env = append(w.env, "CARTOGRAPHY_PARALLEL=1")
	w.work()
	w.work()
	var runs []client.WorkflowRun
	for range 10 {
		runs = append(runs, w.sync(cartsync.Request{}, "gitlab"))
	}
	testkit.Equal(t, w.result(w.sync(cartsync.Request{}, "ontology")), "completed; ontology completed 0")
	for _, run := range runs {
		testkit.Equal(t, w.result(run), "completed; gitlab completed 0")
	}
	testkit.Equal(t, w.Read("gitlab"), strings.Repeat("begin\nend\n", 10))
	testkit.Equal(t, len(slices.Compact(slices.Sorted(strings.FieldsSeq(w.Read("workers"))))), 2)
}

func TestForgedPayloadsStartNoProcess(t *testing.T) {
	w := newWorld(t, "")
	w.work()
	// These go straight to the module's own workflow, past every check but the activity's.
	forge := func(lock, run string) error {
		return w.start("cofferdam-cartography-module:"+lock, "cartography_module", json.RawMessage(`{"argv": ["sh"], "run": {`+run+`}}`)).Get(t.Context(), nil)
	}
	for _, c := range [][3]string{
		{"gitlab", `"gitlab_token_env_var": "CARTOGRAPHY_SLACK_TOKEN"`, "has no parameter"},
		{"slack", "", "not among those that the operator has enabled"},
		{"gitlab,slack", "", "there is no module"},
		{"ontology", `"ontology_users_source": "--neo4j-uri=bolt://other.test"`, "may not begin with a dash"},
		{"ontology", `"ontology_users_source": "okta\n--verbose"`, "no space or quote"},
		{"gitlab", `"gitlab_url": "https://other.test"`, "not among the operator's allowed hosts"},
	} {
		testkit.ErrorSays(t, forge(c[0], fmt.Sprintf(`"module": %q, "params": {%s}`, c[0], c[1])), c[2], "CartographyConfigError, retryable: false")
	}
	testkit.ErrorSays(t, forge("another", `"module": "gitlab"`), "only in the workflow that is its lock")
	testkit.ErrorSays(t, w.sync(cartsync.Request{}).Get(t.Context(), nil), "from 1 to 100 modules")
	testkit.Equal(t, w.Starts(), nil)
	testkit.Must(t, forge("gitlab", `"module": "gitlab"`))
	testkit.Equal(t, len(w.Starts()), 1)
}

func TestFailuresAreResults(t *testing.T) {
	w := newWorld(t, `case $module in gitlab) echo "bad $CARTOGRAPHY_GITLAB_TOKEN"; exit 4 ;; analysis) exec sleep 600 ;; esac`)
	w.work()
	const failed = "gitlab failed 4 CartographyModuleFailed exited with code 4: bad [redacted] bad [redacted]"
	testkit.Equal(t, w.result(w.sync(cartsync.Request{}, "gitlab", "ontology")), "completed_with_errors; "+failed+"; ontology completed 0")
	testkit.Equal(t, len(w.Starts()), 3)
	once := cartsync.Request{StopOnFailure: true, Limits: cartsync.Limits{Attempts: 1, Timeout: 2 * time.Second}}
	testkit.Equal(t, w.result(w.sync(once, "gitlab", "ontology")), "stopped_on_failure; "+failed+"; ontology skipped 0")
	testkit.Contains(t, w.result(w.sync(once, "analysis")), "analysis failed 143 CartographyModuleFailed timed out at the module's limit of 2s")
}

func TestTheWaitIsBoundedAndACancelFreesTheLock(t *testing.T) {
	w := newWorld(t, `[ -e pid ] || { echo $$ >pid; exec sleep 600; }`)
	w.work()
	holder := w.sync(cartsync.Request{}, "gitlab")
	pid := w.awaitFile("pid")
	testkit.Contains(t, w.result(w.sync(cartsync.Request{Limits: cartsync.Limits{Wait: time.Second}}, "gitlab")), "CartographyModuleBusy another run held the module for all of the wait of 1s")
	testkit.Must(t, w.CancelWorkflow(t.Context(), holder.GetID(), ""))
	testkit.Equal(t, []bool{temporal.IsCanceledError(holder.Get(t.Context(), nil)), testkit.IsGone(pid)}, []bool{true, true})
	testkit.Equal(t, w.result(w.sync(cartsync.Request{}, "gitlab")), "completed; gitlab completed 0")
}

func TestSlowAModuleEndsWithItsWorkerAndAnotherTakesOver(t *testing.T) {
	for _, signal := range []os.Signal{os.Kill, os.Interrupt} {
		t.Run(signal.String(), func(t *testing.T) {
			w := newWorld(t, `[ -e pid ] || { sleep 600 & echo $! >pid; wait; }`)
			first := w.work()
			run := w.sync(cartsync.Request{Limits: cartsync.Limits{Heartbeat: 6 * time.Second}}, "gitlab")
			pid := w.awaitFile("pid")
			testkit.Must(t, first.Signal(signal))
			testkit.Eventually(t, func() bool { return testkit.IsGone(pid) })
			w.work()
			testkit.Equal(t, w.result(run), "completed; gitlab completed 0")
		})
	}
}

func TestSlowAWorkerThatIsCutOffEndsItsModuleFirst(t *testing.T) {
	w := newWorld(t, `[ -e pid ] || { echo $$ >pid; exec sleep 600; }; if [ -e /proc/$(cat pid) ]; then echo overlapped; fi`)
	relay, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	linked, cut := context.WithCancel(t.Context())
	defer cut()
	context.AfterFunc(linked, func() { _ = relay.Close() })
	go func() {
		for near, err := relay.Accept(); err == nil; near, err = relay.Accept() {
			if far, err := new(net.Dialer).DialContext(linked, "tcp", w.address); err == nil {
				context.AfterFunc(linked, func() { _, _ = near.Close(), far.Close() })
				go func() { _, _ = io.Copy(near, far) }()
				go func() { _, _ = io.Copy(far, near) }()
			}
		}
	}()
	first := testkit.StartWorker(t, w.Dir, append(w.env, "TEMPORAL_ADDRESS="+relay.Addr().String()), redact.Set{}, "/proc/self/exe")
	defer func() { _ = first.Kill() }()
	run := w.sync(cartsync.Request{Limits: cartsync.Limits{Heartbeat: 10 * time.Second}}, "gitlab")
	w.awaitFile("pid")
	cut()
	w.work()
	testkit.Equal(t, w.result(run), "completed; gitlab completed 0")
}

func TestBadSettingsAreNamed(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe")
	cmd.Env = strings.Fields("BE_THE_WORKER=1 CARTOGRAPHY_ENABLED_MODULES=, CARTOGRAPHY_ALLOWED_HOSTS=* CARTOGRAPHY_PARALLEL=many")
	out, err := cmd.CombinedOutput()
	testkit.ErrorSays(t, err, "exit status 2")
	testkit.Contains(t, string(out), "CARTOGRAPHY_NEO4J_URI", "CARTOGRAPHY_BIN: ", "CARTOGRAPHY_ENABLED_MODULES: ", "CARTOGRAPHY_ALLOWED_HOSTS: ", "CARTOGRAPHY_PARALLEL: ")
}
