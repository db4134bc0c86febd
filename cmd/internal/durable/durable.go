// Package durable loads the settings of Temporal and of workflows, for the
// binaries. It is apart from package settings, which does not link Temporal.
package durable

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strings"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"

	"github.com/cofferdam/cofferdam/internal/settings"
	"github.com/cofferdam/cofferdam/internal/settings/env"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/workflow"
)

// Connection reads Temporal's own variables, as its command line does: the address, the namespace, TLS and the API key.
func Connection(e *env.Reader, log *slog.Logger) client.Options {
	// Temporal's loader takes a flag that it cannot read for one that is not set.
	e.Flag("TEMPORAL_TLS")
	opts, err := envconfig.LoadClientOptions(envconfig.LoadClientOptionsRequest{DisableFile: true})
	e.Check("TEMPORAL_*", err)
	opts.HostPort, opts.Logger = cmp.Or(opts.HostPort, client.DefaultHostPort), log
	return opts
}

// Dial connects, and says what to do if it cannot.
func Dial(ctx context.Context, opts client.Options) (client.Client, error) {
	c, err := client.DialContext(ctx, opts)
	if err != nil {
		err = fmt.Errorf("Temporal does not answer at %s; set TEMPORAL_ADDRESS, or run cofferdam-worker --dev: %w", opts.HostPort, err) //nolint:staticcheck // a name
	}
	return c, err
}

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
		MaxRows: min(cmp.Or(query, forwarded), cmp.Or(forwarded, query)),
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
		Logger: log,
	}
	for _, variable := range os.Environ() {
		if match := webhookVariable.FindStringSubmatch(variable); match != nil && variable != match[0] {
			opts.Webhooks[strings.ToLower(match[1])] = sandbox.NewSecret(strings.TrimSpace(variable[len(match[0]):]))
		}
	}
	return opts
}
