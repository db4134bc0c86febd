package sandbox_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

func Example() {
	ctx := context.Background()
	driver, err := local.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	err = sandbox.With(ctx, driver, sandbox.Spec{Name: "demo"}, nil, func(s *sandbox.Sandbox) error {
		_, err := s.Run(ctx, sandbox.Command{
			Step:    "greet",
			Args:    []string{"sh", "-c", `echo "the key is $KEY"; exit 3`},
			Secrets: map[string]sandbox.Secret{"KEY": sandbox.NewSecret("made-up-key")},
			Timeout: time.Minute,
		})
		return err
	})
	fmt.Println(err)
	// Output: greet phase: exited with code 3: the key is [redacted]
}
