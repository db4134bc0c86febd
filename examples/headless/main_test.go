package main

import (
	"testing"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/internal/testkit"
)

func TestTheModelUsesTheCustomTool(t *testing.T) {
	model := testkit.NewModel(t, testkit.InTurn(testkit.Calling(`on_call {"name": "checkout"}`)))
	result, err := run(t.Context(), testkit.ModelKey, model.URL, t.TempDir()+"/chat.db")
	testkit.Must(t, err)
	testkit.Equal(t, []any{result.Status, result.Called}, []any{headless.Success, []string{"on_call"}})
	testkit.Contains(t, model.Requests()[1], "CVE-2021-44228", "payments")
}
