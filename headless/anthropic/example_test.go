package anthropic_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/headless/anthropic"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	provider := testkit.NewModel(t, testkit.InTurn(testkit.Turn{Say: "Hello."}))

	// This is what headless.Options takes as its Model.
	model, err := anthropic.New("claude-sonnet-5", sandbox.NewSecret(testkit.ModelKey), &anthropic.Options{BaseURL: provider.URL})
	if err != nil {
		log.Fatal(err)
	}
	reply, err := model.Reply(context.Background(), headless.Prompt{Messages: []headless.Message{{Role: headless.FromUser, Text: "Hi."}}, MaxTokens: 100})
	fmt.Println(reply.Text, reply.Tokens.Output, err)
	// Output: Hello. 100 <nil>
}
