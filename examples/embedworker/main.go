// Embedworker is a service with a Temporal worker of its own, to which it adds
// Cofferdam's workflows and an activity type that looks up who is on call.
//
//	embedworker TEMPORAL_ADDRESS DEFINITIONS_DIR STATE_DIR
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/workflow"
)

type assignParams struct {
	// Rota maps repositories to people.
	Rota     map[string]string `json:"rota"`
	Fallback string            `json:"fallback" required:"true"`
}

type assignment struct {
	findings.Finding
	Assignee string `json:"assignee"`
}

func assign(_ context.Context, call workflow.Call[assignParams]) (workflow.Output, error) {
	rows := make([]assignment, len(call.Rows))
	for i, row := range call.Rows {
		if err := json.Unmarshal(row, &rows[i]); err != nil {
			return workflow.Output{}, err
		}
		rows[i].Assignee = cmp.Or(call.Params.Rota[rows[i].Repo], call.Params.Fallback)
	}
	return workflow.Output{Value: rows, Summary: fmt.Sprintf("%d findings assigned", len(rows))}, nil
}

func run(ctx context.Context, address, definitions, state string) error {
	temporal, err := client.DialContext(ctx, client.Options{HostPort: address, Logger: slog.Default()})
	if err != nil {
		return err
	}
	defer temporal.Close()

	w := worker.New(temporal, "my-service", worker.Options{})
	// The service's own workflows and activities would be registered here too.
	engine, err := workflow.Register(temporal, w, workflow.Options{
		Catalog: workflow.Catalog{Dir: definitions, Types: []workflow.Type{
			workflow.ActivityType(workflow.Spec{Name: "assign", Summary: "Say who is on call for each finding", Input: workflow.RequiredInput}, assign),
		}},
		TaskQueue: "my-service", StateDir: state, Logger: slog.Default(),
	})
	if err != nil {
		return err
	}
	defer engine.Close()
	if err := w.Start(); err != nil {
		return err
	}
	defer w.Stop()
	<-ctx.Done()
	return nil
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: embedworker TEMPORAL_ADDRESS DEFINITIONS_DIR STATE_DIR")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1], os.Args[2], os.Args[3])
	if stop(); err != nil {
		log.Fatal(err)
	}
}
