package local_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

func Example() {
	ctx := context.Background()
	driver, err := local.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	err = sandbox.With(ctx, driver, sandbox.Spec{}, nil, func(s *sandbox.Sandbox) error {
		out, err := s.Run(ctx, sandbox.Command{Args: []string{"sh", "-c", `echo "$(id -un) in $PWD"`}})
		fmt.Print(out.Text)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: sandbox in /sandbox/work
}
