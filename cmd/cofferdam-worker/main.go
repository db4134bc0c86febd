// Cofferdam-worker runs workflows on Temporal: it is workflow.Register, with
// settings. Run it with --help for those.
package main

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"github.com/cofferdam/cofferdam/cartography/graph"
	"github.com/cofferdam/cofferdam/cmd/internal/dial"
	"github.com/cofferdam/cofferdam/cmd/internal/durable"
	"github.com/cofferdam/cofferdam/cmd/internal/endpoints"
	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/headless/store"
	"github.com/cofferdam/cofferdam/internal/settings"
	"github.com/cofferdam/cofferdam/internal/settings/env"
	"github.com/cofferdam/cofferdam/internal/trust"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/workflow"
	"github.com/cofferdam/cofferdam/workflow/devserver"
)

const usage = `Usage: cofferdam-worker [--dev]

Runs the workflows that are defined in WORKFLOW_DIR (default ./workflows), on
their schedules and on request. It takes the settings of cofferdam fix too.

  --dev                     also run a local Temporal server, with its state on disk

  TEMPORAL_ADDRESS          where Temporal is (default localhost:7233)
  TEMPORAL_NAMESPACE, TEMPORAL_TASK_QUEUE, TEMPORAL_API_KEY, TEMPORAL_TLS…
  WORKFLOW_OWNERS_FILE      who may use what
  NEO4J_URI                 the graph that query and watch_scans read; also _USER and _PASSWORD
  CHAT_LLM_PROVIDER         anthropic or openai, for AI runs; also _MODEL, _API_KEY and _BASE_URL
  WORKER_LISTEN             where /healthz and /metrics are (default 127.0.0.1:9464)

docs/configuration.md has the rest.
`

// config is the settings, loaded.
type config struct {
	dev        bool
	connection client.Options
	engine     workflow.Options
	graph      *graph.Client
	// store is the address of the store, if there are AI runs.
	store     string
	listen    string
	apiToken  string
	stopAfter time.Duration
}

func main() {
	var c config
	flag.BoolVar(&c.dev, "dev", false, "")
	flag.Usage = func() { fmt.Fprint(os.Stderr, usage) }
	flag.Parse()
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	enabled, err := c.load(log)
	exitOn(err, 2)
	if !enabled {
		log.Info("TEMPORAL_WORKER_ENABLED is false, so there is nothing to do")
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal lets the activities finish; a second ends the program at once.
	context.AfterFunc(ctx, stop)
	exitOn(c.run(ctx, log), 1)
}

func exitOn(err error, code int) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "cofferdam-worker:", err)
		os.Exit(code)
	}
}

func (c *config) load(log *slog.Logger) (enabled bool, err error) {
	e := env.New(os.Getenv)
	if e.Text("TEMPORAL_WORKER_ENABLED") != "" && !e.Flag("TEMPORAL_WORKER_ENABLED") {
		return false, e.Err()
	} else if flag.NArg() > 0 {
		return false, errors.New("it takes no arguments; see --help")
	}
	c.connection, c.engine = dial.Options(e, log), durable.Options(e, log)
	c.listen, c.apiToken = cmp.Or(e.Text("WORKER_LISTEN"), "127.0.0.1:9464"), e.Text("WORKER_API_TOKEN")
	c.stopAfter = cmp.Or(e.Seconds("WORKER_STOP_SECONDS"), 25*time.Second)
	if _, err := os.ReadDir(c.engine.Dir); err != nil {
		e.Check("WORKFLOW_DIR", fmt.Errorf("%w; make it, and put your definitions there", err))
	}
	if c.dev && (c.connection.Credentials != nil || c.connection.ConnectionOptions.TLS != nil || !trust.Confidential(&url.URL{Scheme: "http", Host: c.connection.HostPort})) {
		e.Check("TEMPORAL_ADDRESS", errors.New("--dev has no authentication, so it listens only on loopback, without TLS or an API key"))
	}
	if uri := e.Text("NEO4J_URI"); uri != "" {
		c.graph, err = graph.New(uri, &graph.Options{
			User: e.Text("NEO4J_USER"), Password: sandbox.NewSecret(os.Getenv("NEO4J_PASSWORD")), Database: e.Text("NEO4J_DATABASE"), CA: c.engine.CA,
		})
		e.Check("NEO4J_URI", err)
		c.engine.Graph = c.graph
	}
	if c.engine.Chat = loadChat(e, log); c.engine.Chat != nil {
		c.store = durable.StoreAddress(e)
	}
	app, err := settings.Load(os.Getenv, log)
	if err == nil {
		err = errors.Join(app.Agent(os.Getenv), app.Advisories(context.Background(), os.Getenv, false))
	}
	if err = errors.Join(e.Err(), err); err != nil {
		return false, err
	}
	if app.GitHub.API == nil {
		log.Warn("nothing can be fixed", "error", settings.ErrNoCredentials)
		return true, c.engine.Validate()
	}
	if !app.GitHub.NoWatch {
		c.engine.Checks = githubchecks.New(app.GitHub.API, &githubchecks.Options{Timing: app.GitHub.Forge.Watch})
	}
	c.engine.Parallel, c.engine.ParallelAgents = app.Options.Parallel, app.Options.ParallelAgents
	if c.engine.Alerts, err = app.Forge(); err == nil {
		c.engine.Fixer, err = app.Fixer()
	}
	return true, cmp.Or(err, c.engine.Validate())
}

func (c *config) run(ctx context.Context, log *slog.Logger) error {
	if c.graph != nil {
		defer func() { _ = c.graph.Close(context.WithoutCancel(ctx)) }()
	}
	if c.engine.Chat != nil {
		db, err := store.Open(ctx, c.store)
		if err != nil {
			return fmt.Errorf("%s: %w", durable.StoreVariable, err)
		}
		defer func() { _ = db.Close() }()
		c.engine.Chat.Store, c.engine.Chat.Tools = db, db.ReportTools()
	}
	served, err := endpoints.Listen(ctx, c.listen)
	if err != nil {
		return err
	}
	defer served.Close()
	if c.dev {
		server, err := devserver.Start(ctx, devserver.Options{
			Address: c.connection.HostPort, Namespace: c.connection.Namespace, Database: filepath.Join(c.engine.StateDir, "temporal.db"), UI: true,
		})
		if err != nil {
			return err
		}
		defer server.Stop()
		log.InfoContext(ctx, "Temporal is running", "address", server.Address, "ui", server.UI)
	}
	c.connection.MetricsHandler = served.Metrics
	temporal, err := dial.Temporal(ctx, c.connection)
	if err != nil {
		return err
	}
	defer temporal.Close()

	w := served.NewWorker(temporal, c.engine.TaskQueue, worker.Options{WorkerStopTimeout: c.stopAfter})
	engine, err := workflow.Register(temporal, w, c.engine)
	if err != nil {
		return err
	}
	defer engine.Close()
	served.Handle("/api/", engine.Handler(func(r *http.Request, _ string) bool {
		return c.apiToken != "" && subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+c.apiToken)) == 1
	}))
	return w.Work(ctx, log.With("definitions", c.engine.Dir))
}
