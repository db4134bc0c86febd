package workflow_test

import (
	"bytes"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	flow "go.temporal.io/sdk/workflow"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/workflow"
)

var recordInto = flag.String("record", "", "a new directory of testdata/histories to record the tests' runs in")

// histories calls visit for a run, and for every workflow below it.
func (r *rig) histories(ref workflow.Ref, visit func(*historypb.History)) {
	history := &historypb.History{}
	for events := r.server.Client.GetWorkflowHistory(r.t.Context(), ref.WorkflowID, ref.RunID, false, 0); events.HasNext(); {
		event, err := events.Next()
		testkit.Must(r.t, err)
		if history.Events = append(history.Events, event); event.GetChildWorkflowExecutionStartedEventAttributes() != nil {
			child := event.GetChildWorkflowExecutionStartedEventAttributes().GetWorkflowExecution()
			r.histories(workflow.Ref{WorkflowID: child.GetWorkflowId(), RunID: child.GetRunId()}, visit)
		}
	}
	visit(history)
}

var machineName = regexp.MustCompile(`"identity":\s*"[^"]*"|"name":\s*"[^"]*",\s*"kind":\s*"TASK_QUEUE_KIND_STICKY"`)

// record replays a run that has just ended and, with -record, keeps its histories.
func (r *rig) record(name string, ref workflow.Ref) {
	n := 0
	r.histories(ref, func(history *historypb.History) {
		text, err := temporalproto.CustomJSONMarshalOptions{}.Marshal(history)
		text = machineName.ReplaceAllFunc(text, func(match []byte) []byte {
			return map[bool][]byte{true: []byte(`"identity":"worker"`), false: []byte(`"name":"worker","kind":"TASK_QUEUE_KIND_STICKY"`)}[match[1] == 'i']
		})
		if testkit.Must(r.t, err, replay(text)); *recordInto != "" {
			n++
			testkit.Write(r.t, filepath.Join("testdata/histories", *recordInto), files{fmt.Sprintf("%s-%d.json", name, n): string(text) + "\n"})
		}
	})
}

func replay(text []byte) error {
	history, err := client.HistoryFromJSON(bytes.NewReader(text), client.HistoryJSONOptions{})
	if err != nil {
		return err
	}
	replayer := worker.NewWorkflowReplayer()
	workflow.RegisterWorkflows(replayer, count)
	started := history.GetEvents()[0].GetWorkflowExecutionStartedEventAttributes()
	return replayer.ReplayWorkflowHistoryWithOptions(slog.New(slog.DiscardHandler), history, worker.ReplayWorkflowHistoryOptions{
		OriginalExecution: flow.Execution{ID: started.GetWorkflowId(), RunID: started.GetOriginalExecutionRunId()},
	})
}

// Users' runs that are under way must replay on every later release. If this
// fails, guard the change with GetVersion: never record a history again.
func TestRecordedHistoriesReplay(t *testing.T) {
	names, _ := filepath.Glob("testdata/histories/*/*.json")
	refused := 0
	for _, name := range names {
		text, err := os.ReadFile(name)
		if testkit.Must(t, err); replay(text) != nil {
			t.Errorf("%s: %v", name, replay(text))
		}
		if altered := strings.Replace(string(text), "cofferdam/publish", "cofferdam/other", 1); altered != string(text) {
			testkit.ErrorSays(t, replay([]byte(altered)), "TMPRL1100")
			refused++
		}
	}
	if refused == 0 {
		t.Error("no history was found that shows that a replay can fail")
	}
}
