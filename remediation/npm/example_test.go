package npm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/remediation/npm"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

func Example() {
	// Put it in remediation.Options.Ecosystems, in place of the one that your own tools configure.
	driver := npm.New(&npm.Options{Registry: "https://packages.acme.example"})

	packages, err := driver.List(context.Background(), tree.Tree{
		"package.json":      {Mode: tree.Regular, Data: []byte(`{"dependencies": {"leaf": "^1.0.0"}}`)},
		"package-lock.json": {Mode: tree.Regular, Data: []byte(`{"lockfileVersion": 3, "packages": {"node_modules/leaf": {"version": "1.0.0"}}}`)},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(packages)
	// Output: [{npm package-lock.json leaf 1.0.0}]
}
