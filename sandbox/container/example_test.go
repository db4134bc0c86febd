package container_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/container"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	ctx, image := context.Background(), testkit.NewImage(t)

	// With nil options, it finds an engine and builds an image.
	driver, err := container.New(&container.Options{Engine: "podman", Image: image.Name, RunArgs: image.RunArgs, MemoryMiB: 512})
	if err != nil {
		log.Fatal(err)
	}
	err = sandbox.With(ctx, driver, sandbox.Spec{}, nil, func(s *sandbox.Sandbox) error {
		out, err := s.Run(ctx, sandbox.Command{Args: []string{"sh", "-c", `touch /file 2>/dev/null || echo the image is read-only`}})
		fmt.Print(out.Text)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: the image is read-only
}
