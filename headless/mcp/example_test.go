package mcp_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/headless/mcp"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	program := testkit.Build(t, "internal/testkit/mcpserver")

	sandboxes, err := local.New(&local.Options{ReadOnly: []string{program}})
	if err != nil {
		log.Fatal(err)
	}
	// This is what headless.Options takes among its Toolsets.
	tickets, err := mcp.New("tickets", mcp.Options{Command: []string{program}, Sandbox: sandboxes, ReadOnly: []string{"search"}})
	if err != nil {
		log.Fatal(err)
	}
	session, err := tickets.Open(context.Background(), "security")
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()
	for _, tool := range session.Tools {
		if tool.Access == headless.ReadOnly {
			fmt.Println(tool.Name, "changes nothing")
		}
	}
	// Output: search changes nothing
}
