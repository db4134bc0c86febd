// Cofferdam-cartography-worker runs Cartography's modules for Temporal. It holds
// their credentials, and none of the code or the tokens that make fixes.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/cmd/internal/dial"
	"github.com/cofferdam/cofferdam/cmd/internal/endpoints"
	"github.com/cofferdam/cofferdam/internal/hostenv"
	"github.com/cofferdam/cofferdam/internal/settings/env"
	"github.com/cofferdam/cofferdam/internal/settings/syncenv"
	"github.com/cofferdam/cofferdam/workflow/cartsync"
)

const usage = `Usage: cofferdam-cartography-worker [--check]

Runs the modules that cartography_sync asks for, each as a process of its own.

  --check                      only compare our flags with the installed cartography --help

  CARTOGRAPHY_NEO4J_URI        where modules write; also _USER, _PASSWORD and _DATABASE
  CARTOGRAPHY_ENABLED_MODULES  the only modules that may run (default all)
  CARTOGRAPHY_ALLOWED_HOSTS    where parameters such as gitlab_url may point
  CARTOGRAPHY_TASK_QUEUE       default cofferdam-cartography
  TEMPORAL_ADDRESS             where Temporal is (default localhost:7233)

"cofferdam cartography plan MODULE" names a module's credentials. docs/cartography.md has the rest.
`

// config is the settings, loaded.
type config struct {
	runner        *cartography.Runner
	connection    client.Options
	worker        worker.Options
	queue, listen string
}

func main() {
	check := flag.Bool("check", false, "")
	flag.Usage = func() { fmt.Fprint(os.Stderr, usage) }
	flag.Parse()
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	c, err := load(log, *check)
	exitOn(err, 2)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal lets the modules finish; a second ends the program at once.
	context.AfterFunc(ctx, stop)
	// A module could otherwise read the others' credentials here.
	exitOn(hostenv.Hide(), 1)
	if *check {
		exitOn(c.runner.CheckContract(ctx), 1)
		fmt.Println("Cartography has every flag that the enabled modules use.")
		return
	}
	exitOn(c.run(ctx, log), 1)
}

func exitOn(err error, code int) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "cofferdam-cartography-worker:", err)
		os.Exit(code)
	}
}

func load(log *slog.Logger, onlyToCheck bool) (c config, err error) {
	if flag.NArg() > 0 {
		return c, errors.New("it takes no arguments; see --help")
	}
	e := env.New(os.Getenv)
	c.connection, c.queue = dial.Options(e, log), cmp.Or(e.Text("CARTOGRAPHY_TASK_QUEUE"), cartsync.DefaultTaskQueue)
	c.listen = cmp.Or(e.Text("WORKER_LISTEN"), "127.0.0.1:9465")
	c.worker = worker.Options{MaxConcurrentActivityExecutionSize: cmp.Or(e.Count("CARTOGRAPHY_PARALLEL"), 4), WorkerStopTimeout: cmp.Or(e.Seconds("WORKER_STOP_SECONDS"), 15*time.Second)}
	if !onlyToCheck {
		e.Required("CARTOGRAPHY_NEO4J_URI")
	}
	_, err = exec.LookPath(cmp.Or(e.Text("CARTOGRAPHY_BIN"), "cartography"))
	e.Check("CARTOGRAPHY_BIN", err)
	c.runner, err = syncenv.Runner(os.Getenv)
	return c, errors.Join(e.Err(), err)
}

func (c config) run(ctx context.Context, log *slog.Logger) error {
	served, err := endpoints.Listen(ctx, c.listen)
	if err != nil {
		return err
	}
	defer served.Close()
	c.connection.MetricsHandler = served.Metrics
	temporal, err := dial.Temporal(ctx, c.connection)
	if err != nil {
		return err
	}
	defer temporal.Close()
	w := served.NewWorker(temporal, c.queue, c.worker)
	defer cartsync.Register(w, c.runner, log)()
	return w.Work(ctx, log)
}
