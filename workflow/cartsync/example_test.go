package cartsync_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/workflow/cartsync"
	"github.com/cofferdam/cofferdam/workflow/devserver"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	ctx, program := context.Background(), testkit.NewCartography(t, "echo synced $module").Program
	temporal, err := devserver.Start(ctx, devserver.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer temporal.Stop()

	settings := map[string]string{"CARTOGRAPHY_NEO4J_URI": "bolt://graph:7687", "PATH": os.Getenv("PATH")}
	runner, err := cartography.New(cartography.Options{Program: program, Getenv: func(name string) string { return settings[name] }})
	if err != nil {
		log.Fatal(err)
	}
	w := worker.New(temporal.Client, cartsync.DefaultTaskQueue, worker.Options{})
	wait := cartsync.Register(w, runner, nil)
	defer wait()
	if err := w.Start(); err != nil {
		log.Fatal(err)
	}
	defer w.Stop()

	request := cartsync.Request{Runs: []cartography.Run{{Module: "create-indexes"}}}
	run, err := temporal.Client.ExecuteWorkflow(ctx, client.StartWorkflowOptions{TaskQueue: cartsync.DefaultTaskQueue}, cartsync.SyncWorkflow, request)
	if err != nil {
		log.Fatal(err)
	}
	var result cartsync.Result
	err = run.Get(ctx, &result)
	fmt.Println(result.Status, err, result.Stages[0].Results[0].Tail)
	// Output: completed <nil> synced create-indexes
}
