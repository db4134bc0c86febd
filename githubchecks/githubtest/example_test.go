package githubtest_test

import (
	"context"
	"fmt"
	"net/http"

	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
)

func Example() {
	t := new(testkit.Example) // in a test, its own t
	defer t.Close()
	server := githubtest.New(t)
	server.SetFaults(func(call githubtest.Call) *githubtest.Fault {
		if call.Route == "/user" {
			return &githubtest.Fault{Status: http.StatusBadGateway}
		}
		return nil
	})

	// The client waits between its tries, on the server's clock, and so takes no time.
	_, err := server.Client(nil).Login(context.Background())
	fmt.Println(githubapi.Status(err), "after", len(server.Calls()), "tries")
	// Output: 502 after 3 tries
}
