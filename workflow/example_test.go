package workflow_test

import (
	"context"
	"fmt"
	"log"

	"go.temporal.io/sdk/worker"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/workflow"
	"github.com/cofferdam/cofferdam/workflow/devserver"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	ctx, dir := context.Background(), t.TempDir()
	testkit.Write(t, dir, testkit.Files{
		"findings.json": `[{"repo": "acme/api", "ecosystem": "npm", "package": "leaf", "patched_version": "1.0.1"}]`,
		"read.yaml":     "workflows: [{name: Read, stages: [activities: [{type: findings_file, output: found, parameters: {path: findings.json}}]]}]",
	})
	temporal, err := devserver.Start(ctx, devserver.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer temporal.Stop()

	w := worker.New(temporal.Client, workflow.DefaultTaskQueue, worker.Options{})
	engine, err := workflow.Register(temporal.Client, w, workflow.Options{Catalog: workflow.Catalog{Dir: dir}, StateDir: t.TempDir()})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	if err := w.Start(); err != nil {
		log.Fatal(err)
	}
	defer w.Stop()

	run, err := engine.Start(ctx, "read", workflow.StartOptions{})
	if err != nil {
		log.Fatal(err)
	}
	for event, err := range engine.Events(ctx, run, 0) {
		if event.Kind != "step" {
			fmt.Println(event.Kind, event.Status, err)
		}
	}
	// Output:
	// started running <nil>
	// ended completed <nil>
}
