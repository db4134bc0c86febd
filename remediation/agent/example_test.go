package agent_test

import (
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/agent"
	"github.com/cofferdam/cofferdam/sandbox"
)

func Example() {
	coder, err := agent.New(agent.Options{CLI: agent.Codex{}, Key: sandbox.NewSecret("made-up-key"), Proxy: agent.Proxy{MaxBudgetUSD: 2}})
	if err != nil {
		log.Fatal(err)
	}
	// The fixer calls it when an upgrade breaks the check command.
	opts := remediation.Options{Agent: coder, CheckCommand: "go test ./..."}
	fmt.Println(opts.Validate())

	opts.Store = remediation.DirStore("state")
	fmt.Println(opts.Validate())
	// Output:
	// an agent needs a store, so that no run is paid for twice
	// <nil>
}
