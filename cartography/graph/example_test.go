package graph_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/cartography/graph"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/bolttest"
	"github.com/cofferdam/cofferdam/sandbox"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	ctx, server := context.Background(), bolttest.New(t, func(bolttest.Query) bolttest.Answer {
		return bolttest.Answer{Columns: []any{"repo"}, Rows: [][]any{{"acme/api"}}}
	})

	neo4j, err := graph.New(server.URI, &graph.Options{User: "neo4j", Password: sandbox.NewSecret(bolttest.Password)})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = neo4j.Close(ctx) }()
	for row, err := range neo4j.Query(ctx, cartography.Query{Cypher: "MATCH (r:GitHubRepository) RETURN r.fullname AS repo"}) {
		fmt.Println(string(row), err)
	}
	// Output: {"repo":"acme/api"} <nil>
}
