package headless_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/headless/anthropic"
	"github.com/cofferdam/cofferdam/headless/store"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	ctx, provider := context.Background(), testkit.NewModel(t, testkit.InTurn(testkit.Calling("wipe {}")))

	model, err := anthropic.New("claude-sonnet-5", sandbox.NewSecret(testkit.ModelKey), &anthropic.Options{BaseURL: provider.URL})
	if err != nil {
		log.Fatal(err)
	}
	db, err := store.Open(ctx, t.TempDir()+"/chat.db")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = db.Close() }()
	wipe := headless.Func("wipe", "Delete everything.", headless.Mutating, func(context.Context, headless.Call, struct{}) (string, error) {
		return "gone", nil
	})
	runner, err := headless.New(headless.Options{Model: model, Store: db, Tools: []headless.Tool{wipe}})
	if err != nil {
		log.Fatal(err)
	}
	// The model tries a tool that changes things, which this owner has no permission for.
	owner := headless.Owner{Name: "security", Tools: []string{"*"}, Permissions: []string{headless.CallTools}}
	result, err := runner.Run(ctx, headless.Request{Owner: owner, Prompt: "Tidy up.", OptionalTools: []string{"wipe"}})
	fmt.Println(result.Status, result.Called, err)
	// Output: blocked [] <nil>
}
