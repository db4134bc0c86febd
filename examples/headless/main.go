// Headless makes one unattended AI run, with a tool of its own.
//
//	ANTHROPIC_API_KEY=… go run ./examples/headless
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/headless/anthropic"
	"github.com/cofferdam/cofferdam/headless/store"
	"github.com/cofferdam/cofferdam/sandbox"
)

type service struct {
	Name string `json:"name" jsonschema:"the name of a service"`
}

func onCall(_ context.Context, _ headless.Call, s service) (string, error) {
	if team, ok := map[string]string{"checkout": "payments", "search": "discovery"}[s.Name]; ok {
		return team, nil
	}
	return "", fmt.Errorf("nobody is on call for %s", s.Name)
}

func run(ctx context.Context, key, baseURL, database string) (headless.Result, error) {
	model, err := anthropic.New("claude-sonnet-5", sandbox.NewSecret(key), &anthropic.Options{BaseURL: baseURL})
	if err != nil {
		return headless.Result{}, err
	}
	db, err := store.Open(ctx, database)
	if err != nil {
		return headless.Result{}, err
	}
	defer func() { _ = db.Close() }()
	runner, err := headless.New(headless.Options{
		Model: model, Store: db,
		Tools: []headless.Tool{headless.Func("on_call", "Say which team is on call for a service.", headless.ReadOnly, onCall)},
	})
	if err != nil {
		return headless.Result{}, err
	}
	return runner.Run(ctx, headless.Request{
		Owner:  headless.Owner{Name: "security", Tools: []string{"on_call"}, Permissions: []string{headless.CallTools}},
		Prompt: "Say who should be told of each finding.",
		Rows:   []json.RawMessage{[]byte(`{"service": "checkout", "cve_id": "CVE-2021-44228"}`)},
		Tools:  []string{"on_call"},
		Budget: headless.Budget{USD: 0.25},
	})
}

func main() {
	result, err := run(context.Background(), os.Getenv("ANTHROPIC_API_KEY"), os.Getenv("ANTHROPIC_BASE_URL"), "chat.db")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s, for $%.4f\n%s%s\n", result.Status, result.Budget.CostUSD, result.Summary, result.Error)
}
