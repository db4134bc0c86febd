// Package cartsync runs Cartography's modules on Temporal, so that two runs of
// one module never overlap. It links none of the remediation code.
//
// [Register] makes a worker a sync worker: the only one to hold the modules'
// credentials. Start the workflow [SyncWorkflow] on it, call [Sync] from a
// workflow of your own, or use the type cartography_sync of package workflow.
package cartsync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	flow "go.temporal.io/sdk/workflow"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/internal/plaintext"
	"github.com/cofferdam/cofferdam/workflow/internal/beat"
)

// DefaultTaskQueue is that of the sync workers, where none is given.
const DefaultTaskQueue = "cofferdam-cartography"

// The names that Temporal knows. Histories hold them, so none may change.
const (
	// SyncWorkflow takes a [Request], and gives a [Result].
	SyncWorkflow   = "cartography_modules"
	moduleWorkflow = "cartography_module"
	runActivity    = "cofferdam/cartography"
	// lockPrefix begins the ID of a module's workflow, of which Temporal runs one at a time.
	lockPrefix = "cofferdam-cartography-module:"

	configError = "CartographyConfigError"
	moduleError = "CartographyModuleFailed"
)

// Register adds the workflows to w, and the activity that runs modules with
// runner. Wait, once w has stopped, returns when no module is left running. log may be nil.
func Register(w worker.Registry, runner *cartography.Runner, log *slog.Logger) (wait func()) {
	RegisterWorkflows(w)
	a := &activities{runner: runner, log: cmp.Or(log, slog.New(slog.DiscardHandler))}
	w.RegisterActivityWithOptions(a.run, activity.RegisterOptions{Name: runActivity})
	return func() {
		a.busy.Lock()
		defer a.busy.Unlock()
	}
}

// RegisterWorkflows adds only the workflows, as a replayer and a worker that calls [Sync] need.
func RegisterWorkflows(w interface {
	RegisterWorkflowWithOptions(any, flow.RegisterOptions)
}) {
	w.RegisterWorkflowWithOptions(Sync, flow.RegisterOptions{Name: SyncWorkflow})
	w.RegisterWorkflowWithOptions(holdLock, flow.RegisterOptions{Name: moduleWorkflow})
}

type activities struct {
	runner *cartography.Runner
	log    *slog.Logger
	// busy is held for reading by each activity.
	busy sync.RWMutex
}

// run trusts nothing of its payload. The runner checks the module and its parameters, and makes the command line.
func (a *activities) run(ctx context.Context, m module) (ModuleResult, error) {
	a.busy.RLock()
	defer a.busy.RUnlock()
	defer beat.Start(ctx)()
	if activity.GetInfo(ctx).WorkflowExecution.ID != lockPrefix+m.Run.Module {
		return ModuleResult{}, temporal.NewNonRetryableApplicationError("refused: a module runs only in the workflow that is its lock", configError, nil)
	}
	limit := min(m.timeout(), maxTimeout)
	heard, stop := beat.WhileHeard(ctx)
	defer stop()
	bounded, cancel := context.WithTimeoutCause(heard, limit, fmt.Errorf("timed out at the module's limit of %s", limit))
	defer cancel()
	outcome, err := a.runner.Run(bounded, m.Run)
	result := ModuleResult{Module: m.Run.Module, Status: Completed, ExitCode: outcome.ExitCode, Seconds: outcome.Took.Seconds(), Tail: outcome.Tail}
	a.log.InfoContext(ctx, "a module has ended", "module", plaintext.Cut(m.Run.Module, 60), "took", outcome.Took, "error", err)
	lastLine := strings.TrimSpace(outcome.Tail)
	switch lastLine = lastLine[strings.LastIndex(lastLine, "\n")+1:]; {
	case err == nil:
		return result, nil
	case errors.Is(err, cartography.ErrRefused):
		return ModuleResult{}, temporal.NewNonRetryableApplicationError(plaintext.Cut(err.Error(), 4000), configError, nil)
	case errors.Is(context.Cause(ctx), worker.ErrWorkerShutdown):
		err = errors.New("the worker was stopped")
	case ctx.Err() != nil:
		return ModuleResult{}, ctx.Err()
	case bounded.Err() == nil && lastLine != "":
		err = fmt.Errorf("%w: %s", err, plaintext.Cut(lastLine, 300))
	}
	return ModuleResult{}, temporal.NewApplicationError(err.Error(), moduleError, result)
}
