package main

import (
	"context"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/workflow"
	"github.com/cofferdam/cofferdam/workflow/devserver"
)

func TestTheServiceRunsItsOwnType(t *testing.T) {
	testkit.Need(t, "temporal")
	server, err := devserver.Start(t.Context(), devserver.Options{})
	testkit.Must(t, err)
	defer server.Stop()
	ctx, stop := context.WithCancel(t.Context())
	var service sync.WaitGroup
	defer service.Wait()
	defer stop()
	service.Go(func() {
		defer stop()
		testkit.Equal(t, run(ctx, server.Address, "workflows", t.TempDir()), nil)
	})

	runs := workflow.NewClient(server.Client, "my-service")
	ref, err := runs.Start(ctx, "triage", workflow.StartOptions{})
	testkit.Must(t, err)
	var last workflow.Event
	for last, err = range runs.Events(ctx, ref, 0) {
		testkit.Must(t, err)
	}
	testkit.Equal(t, last.Status, workflow.Completed)
	testkit.Equal(t, gjson.GetBytes(last.Result, "activity_results.1.value.#.assignee").Raw, `["platform","security"]`)
}
