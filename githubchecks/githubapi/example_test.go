package githubapi_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	server := githubtest.New(t)
	server.AddRepo("acme/api", testkit.NewRepo(t, nil).Commit(nil).Dir)

	// For github.com, the options are nil.
	api, err := githubapi.New(githubapi.Token(githubtest.Token), &githubapi.Options{Host: server.Host, CA: server.CA})
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		repo, _, err := api.REST("acme/api").Repositories.Get(context.Background(), "acme", "api")
		if err != nil {
			log.Fatal(err)
		}
		calls := server.Calls()
		fmt.Println(repo.GetFullName(), "charged:", calls[len(calls)-1].Charged)
	}
	// Output:
	// acme/api charged: true
	// acme/api charged: false
}
