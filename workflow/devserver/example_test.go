package devserver_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/workflow/devserver"
)

func Example() {
	ctx := context.Background()
	temporal, err := devserver.Start(ctx, devserver.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer temporal.Stop()
	_, err = temporal.Client.CheckHealth(ctx, nil)
	fmt.Println("healthy:", err == nil)
	// Output: healthy: true
}
