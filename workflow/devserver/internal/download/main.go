// Download prints the path of a Temporal server, after having Temporal's SDK fetch one if need be.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/workflow/devserver"
)

func main() {
	program, err := devserver.Program(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(program)
}
