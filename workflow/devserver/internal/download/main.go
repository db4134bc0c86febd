// Download has Temporal's SDK put the server in the user's cache directory, and checks that it starts.
package main

import (
	"context"
	"log"

	"github.com/cofferdam/cofferdam/workflow/devserver"
)

func main() {
	server, err := devserver.Start(context.Background(), devserver.Options{})
	if err != nil {
		log.Fatal(err)
	}
	server.Stop()
}
