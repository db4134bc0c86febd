// Package durable loads the settings of workflows, for the
// binaries. It is apart from package settings, which does not link Temporal.
package durable

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/cofferdam/cofferdam/internal/settings"
	"github.com/cofferdam/cofferdam/internal/settings/env"
	"github.com/cofferdam/cofferdam/internal/settings/syncenv"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/workflow"
	"github.com/cofferdam/cofferdam/workflow/cartsync"
)

// TaskQueue reads the task queue's name.
func TaskQueue(e *env.Reader) string {
	return cmp.Or(e.Text("TEMPORAL_TASK_QUEUE"), workflow.DefaultTaskQueue)
}

// Catalog reads where definitions are, and what they may use.
func Catalog(e *env.Reader) workflow.Catalog {
	// There is one cap, and either name sets it.
	query, forwarded := e.Count("WORKFLOW_QUERY_MAX_ROWS"), e.Count("TEMPORAL_WORKFLOW_MAX_RESULT_ROWS")
	return workflow.Catalog{
		Dir: cmp.Or(e.Text("WORKFLOW_DIR"), "workflows"), Enabled: e.List("TEMPORAL_ENABLED_WORKFLOWS"),
		MaxRows: min(cmp.Or(query, forwarded), cmp.Or(forwarded, query)), Cartography: syncenv.Policy(e),
	}
}

var webhookVariable = regexp.MustCompile(`^WORKFLOW_WEBHOOK_(\w+)_URL=`)

// Options reads all that a worker's engine needs but the fixer.
func Options(e *env.Reader, log *slog.Logger) workflow.Options {
	owners := workflow.OwnersFile(e.Text("WORKFLOW_OWNERS_FILE"))
	_, err := owners.Read()
	e.Check("WORKFLOW_OWNERS_FILE", err)
	opts := workflow.Options{
		Catalog: Catalog(e), TaskQueue: TaskQueue(e), StateDir: settings.StateDir(e), Owners: owners,
		FindingsDir: e.Text("WORKFLOW_FINDINGS_DIR"), Webhooks: map[string]sandbox.Secret{}, CA: e.Authorities(),
		MaxBytes: e.Count("WORKFLOW_RESULT_MAX_BYTES"), Heartbeat: e.Seconds("WORKFLOW_HEARTBEAT_SECONDS"), ReconcileEvery: e.Seconds("WORKFLOW_RECONCILE_SECONDS"),
		WatchEvery: e.Seconds("WORKFLOW_WATCH_POLL_SECONDS"), Logger: log,
		Sync: cartsync.Limits{
			TaskQueue: e.Text("CARTOGRAPHY_TASK_QUEUE"), Attempts: e.Count("CARTOGRAPHY_SYNC_RETRY_ATTEMPTS"),
			Timeout: e.Seconds("CARTOGRAPHY_MODULE_TIMEOUT_SECONDS"), Wait: e.Seconds("CARTOGRAPHY_MODULE_WAIT_SECONDS"),
		},
	}
	e.Check("CARTOGRAPHY_SYNC_RETRY_ATTEMPTS", cartsync.Limits{Attempts: opts.Sync.Attempts}.Validate())
	e.Check("CARTOGRAPHY_MODULE_TIMEOUT_SECONDS", cartsync.Limits{Timeout: opts.Sync.Timeout}.Validate())
	e.Check("CARTOGRAPHY_MODULE_WAIT_SECONDS", cartsync.Limits{Wait: opts.Sync.Wait}.Validate())
	for _, variable := range os.Environ() {
		if match := webhookVariable.FindStringSubmatch(variable); match != nil && variable != match[0] {
			opts.Webhooks[strings.ToLower(match[1])] = sandbox.NewSecret(strings.TrimSpace(variable[len(match[0]):]))
		}
	}
	return opts
}

// StoreVariable has the address of the store.
const StoreVariable = "CHAT_STORE"

// StoreAddress reads where transcripts and reports are kept.
func StoreAddress(e *env.Reader) string {
	if address := e.Text(StoreVariable); address != "" {
		return address
	}
	return filepath.Join(settings.StateDir(e), "chat.db")
}
