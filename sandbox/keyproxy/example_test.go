package keyproxy_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	provider := testkit.NewModel(t, testkit.InTurn())

	proxy, err := keyproxy.New(keyproxy.Options{
		Upstream: provider.URL, UpstreamKey: sandbox.NewSecret(testkit.ModelKey),
		RunKey: sandbox.NewSecret("made-up-key-of-one-run"), MaxBudgetUSD: 0.001,
	})
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		body := strings.NewReader(`{"model": "claude-sonnet-5", "max_tokens": 100, "stream": true}`)
		request, reply := httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/v1/messages", body), httptest.NewRecorder()
		request.Header.Set("X-Api-Key", "made-up-key-of-one-run")
		proxy.ServeHTTP(reply, request)
		fmt.Println(http.StatusText(reply.Code))
	}
	fmt.Println(proxy.Close(context.Background()).Tokens.Output, "tokens out")
	// Output:
	// OK
	// Payment Required
	// 100 tokens out
}
