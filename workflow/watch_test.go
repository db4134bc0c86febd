package workflow

import (
	"errors"
	"testing"

	"go.temporal.io/sdk/testsuite"
	flow "go.temporal.io/sdk/workflow"

	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
)

// A real history takes many minutes to grow so long.
func TestALongWatchMovesToANewHistory(t *testing.T) {
	env := new(testsuite.WorkflowTestSuite).NewTestWorkflowEnvironment()
	env.SetCurrentHistoryLength(maxWatchEvents)
	env.ExecuteWorkflow(fixGroup, fix{Result: remediation.Result{PRNumber: 7}, Watch: &githubchecks.Watch{Errors: 2, Mended: true}})
	next, ok := errors.AsType[*flow.ContinueAsNewError](env.GetWorkflowError())
	if !ok {
		t.Fatalf("it ended in %v", env.GetWorkflowError())
	}
	carried := decode[fix](next.Input)
	testkit.Equal(t, []any{next.WorkflowType.Name, carried.Result.PRNumber, *carried.Watch}, []any{fixWorkflow, 7, githubchecks.Watch{Errors: 2, Mended: true}})
}
