// Cofferdam-init is the first process of a sandbox's container. The container
// driver sends it there and starts it; nobody runs it by hand.
package main

import (
	"flag"
	"log"
	"os"
	"time"

	"github.com/cofferdam/cofferdam/internal/guest"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("cofferdam-init: ")
	lifetime := flag.Duration("lifetime", time.Hour, "when to end, if the worker has not gone by then")
	flag.Parse()
	time.AfterFunc(*lifetime, func() { log.Fatal("the sandbox's lifetime is over") })
	if err := guest.Serve(guest.Pipes{ReadCloser: os.Stdin, WriteCloser: os.Stdout}); err != nil {
		log.Fatal(err)
	}
}
