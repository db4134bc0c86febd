// Package workflow runs Cofferdam durably, on Temporal.
//
// Start with [Register], which adds it all to a worker of yours: workflows
// configured in YAML, their schedules, and the built-in activity types, of which
// cve_dependency_remediation is the main one. Add your own with [ActivityType]
// and [ChildType]. A [Client] starts runs, shows them, approves and cancels.
//
// Temporal's history is the only record of a run. No payload holds a secret, and
// what is too large for one goes through [Blobs].
package workflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	flow "go.temporal.io/sdk/workflow"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/internal/trust"
	"github.com/cofferdam/cofferdam/internal/wait"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/forge"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/workflow/cartsync"
)

// DefaultTaskQueue is the task queue where none is given.
const DefaultTaskQueue = "cofferdam-workflows"

// Fixer is the steps of a fix. [*remediation.Fixer] is one.
type Fixer interface {
	Fix(context.Context, remediation.Request) ([]remediation.Result, error)
	Deliver(context.Context, remediation.Delivery) (remediation.Result, error)
	Repair(context.Context, remediation.RepairRequest) remediation.RepairResult
}

// Options configure [Register]. Catalog.Dir and StateDir are required.
type Options struct {
	// Catalog is where the definitions are, and what they may use.
	Catalog
	// TaskQueue must be the worker's own. The default is [DefaultTaskQueue].
	TaskQueue string
	// StateDir holds the default Blobs and Store. Workers of one task queue must share those.
	StateDir string
	// Blobs carries what is too large for a payload.
	Blobs Blobs
	// Store remembers which findings and scans have been handled, and which findings are backing off.
	Store remediation.Store
	// Owners says who may use what. The default knows only [DefaultOwner], who may use everything.
	Owners Owners
	// Audit is told of runs and decisions. The default writes them to Logger, and to Chat's store.
	Audit Auditor

	// Fixer makes fixes, Alerts finds them, and Checks watches their CI. Without
	// one of the first two, its activity type fails. Without Checks, nothing is watched.
	Fixer  Fixer
	Alerts forge.Alerter
	Checks *githubchecks.Checker
	// Parallel and ParallelAgents are how many fixes and agents this worker has
	// at work. The defaults are 4 and 1; they should not be above the Fixer's.
	Parallel, ParallelAgents int

	// Graph is what query and watch_scans read. Without it, they fail.
	Graph cartography.Graph
	// WatchEvery is how often it is polled for watch_scans. The default is 20 seconds.
	WatchEvery time.Duration
	// Sync says where the modules of cartography_sync run, and for how long.
	Sync cartsync.Limits

	// Chat makes the AI runs of agent_chat and cve_repo_report, which fail without it. The
	// built-in skill and the graph's tool are added to it; add a store's report tools yourself.
	Chat *headless.Options

	// FindingsDir is where findings_file reads, laid out by owner as the definitions are. The default is their directory.
	FindingsDir string
	// Webhooks are the addresses that definitions may post to, by name.
	Webhooks map[string]sandbox.Secret
	// CA holds PEM certificates for webhooks to trust besides the system's.
	CA []byte

	// MaxBytes caps the rows that go into or come out of an activity. The default is 1,000,000.
	MaxBytes int
	// Heartbeat is how long a silent worker is waited for. The default is a minute.
	Heartbeat time.Duration
	// ReconcileEvery is how often schedules are brought into line with the definitions. The default is 30 seconds.
	ReconcileEvery time.Duration
	// Logger gets progress, and what the log type writes. Nil discards it.
	Logger *slog.Logger
}

// Engine is what [Register] has added to a worker.
type Engine struct {
	*Client
	opts    Options
	http    *http.Client
	chats   *headless.Runner
	secrets redact.Set
	// slots and agentSlots hold a value for each fix and each agent that is at work.
	slots, agentSlots wait.Slots

	stop   context.CancelFunc
	upkeep sync.WaitGroup
	// busy is held for reading by each activity.
	busy sync.RWMutex
}

// Register adds the workflows and activities to w, which must not have started,
// and begins to keep the schedules and the watches. Close the Engine after stopping w.
func Register(c client.Client, w worker.Registry, opts Options) (*Engine, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	opts.setDefaults()
	e := &Engine{
		Client: NewClient(c, opts.TaskQueue), opts: opts,
		http:  trust.Client(opts.CA, 1<<20),
		slots: make(wait.Slots, opts.Parallel), agentSlots: make(wait.Slots, opts.ParallelAgents),
	}
	for _, address := range opts.Webhooks {
		e.secrets = e.secrets.With(address.Reveal())
	}
	if err := e.setUpChats(); err != nil {
		return nil, err
	}
	RegisterWorkflows(w, opts.Types...)
	addActivity(e, w, beginActivity, e.begin)
	addActivity(e, w, triggerActivity, e.trigger)
	addActivity(e, w, auditActivity, e.audit)
	addActivity(e, w, dispatchActivity, e.dispatchInline)
	addActivity(e, w, outputActivity, e.finishInline)
	for _, t := range opts.types() {
		t.addActivities(e, w)
	}
	var ctx context.Context
	ctx, e.stop = context.WithCancel(context.Background())
	e.upkeep.Go(func() { e.repeat(ctx, "keeping the schedules", opts.ReconcileEvery, e.keepUp) })
	e.upkeep.Go(func() { e.repeat(ctx, "watching scans", opts.WatchEvery, e.watchScans) })
	return e, nil
}

// RegisterWorkflows adds only the workflows, the built-in ones and those of types, as a replayer needs.
func RegisterWorkflows(w interface {
	RegisterWorkflowWithOptions(any, flow.RegisterOptions)
}, types ...Type) {
	add := func(name string, fn any) { w.RegisterWorkflowWithOptions(fn, flow.RegisterOptions{Name: name}) }
	add(configuredWorkflow, configured)
	add(batchWorkflow, fixBatch)
	add(fixWorkflow, fixGroup)
	cartsync.RegisterWorkflows(w)
	for _, t := range (Catalog{Types: types}).types() {
		if t.workflow != nil {
			add(t.Name, t.workflow)
		}
	}
}

// Validate reports a value that [Register] would refuse.
func (o Options) Validate() error {
	switch {
	case o.Dir == "":
		return errors.New("the directory of definitions is required")
	case o.StateDir == "" && (o.Blobs == nil || o.Store == nil):
		return errors.New("a state directory is required, or else both Blobs and a Store")
	case min(o.Parallel, o.ParallelAgents, o.MaxRows, o.MaxBytes) < 0 || min(o.Heartbeat, o.ReconcileEvery, o.WatchEvery) < 0:
		return errors.New("a limit is negative")
	case o.Heartbeat != 0 && o.Heartbeat < 5*time.Second:
		return errors.New("the heartbeat's timeout must be at least 5 seconds")
	}
	for _, name := range slices.Sorted(maps.Keys(o.Webhooks)) {
		if u, err := url.Parse(o.Webhooks[name].Reveal()); err != nil || !trust.Confidential(u) {
			return fmt.Errorf("the address of the webhook %q must be an https URL, or an http one on loopback", name)
		}
	}
	return cmp.Or(o.Sync.Validate(), o.Cartography.Validate(), o.checkTypes())
}

func (o *Options) setDefaults() {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.FindingsDir = cmp.Or(o.FindingsDir, o.Dir)
	o.Parallel, o.ParallelAgents, o.MaxBytes = cmp.Or(o.Parallel, 4), cmp.Or(o.ParallelAgents, 1), cmp.Or(o.MaxBytes, 1_000_000)
	o.Heartbeat, o.ReconcileEvery = cmp.Or(o.Heartbeat, time.Minute), cmp.Or(o.ReconcileEvery, 30*time.Second)
	o.WatchEvery = cmp.Or(o.WatchEvery, 20*time.Second)
	if o.Blobs == nil {
		o.Blobs = DirBlobs(filepath.Join(o.StateDir, "blobs"))
	}
	if o.Store == nil {
		o.Store = remediation.DirStore(filepath.Join(o.StateDir, "findings"))
	}
	if o.Owners == nil {
		o.Owners = OwnersFile("")
	}
	if o.Audit == nil {
		o.Audit = logAuditor{o.Logger, o.Chat}
	}
}

// keepUp reconciles the schedules, and removes the sandboxes of workers that were killed.
func (e *Engine) keepUp(ctx context.Context) error {
	changes, err := e.Reconcile(ctx, e.opts.Catalog)
	for _, change := range changes {
		e.opts.Logger.InfoContext(ctx, "schedule", "change", change)
	}
	if reaper, ok := e.opts.Fixer.(sandbox.Reaper); ok {
		err = errors.Join(err, reaper.Reap(ctx))
	}
	return err
}

// repeat does a chore until ctx ends. A fault is told once, and not on every round.
func (e *Engine) repeat(ctx context.Context, name string, every time.Duration, chore func(context.Context) error) {
	complaint := ""
	for tick := time.Tick(every); ; {
		err := chore(ctx)
		if err != nil && err.Error() != complaint && ctx.Err() == nil {
			e.opts.Logger.WarnContext(ctx, name, "error", err)
		}
		complaint = fmt.Sprint(err)
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

// Close stops keeping the schedules and the watches, and waits for the activities that are still tearing their sandboxes down.
func (e *Engine) Close() {
	e.stop()
	e.upkeep.Wait()
	e.busy.Lock()
	defer e.busy.Unlock()
	e.http.CloseIdleConnections()
}
