package golang_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/remediation/golang"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

func Example() {
	// Put it in remediation.Options.Ecosystems, in place of the one that your own tools configure.
	driver := golang.New(&golang.Options{Proxy: "https://modules.acme.example"})

	packages, err := driver.List(context.Background(), tree.Tree{
		"go.mod": {Mode: tree.Regular, Data: []byte("module app\n\ngo 1.21\n\nrequire golang.org/x/text v0.3.6\n")},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(packages)
	// Output: [{go go.mod golang.org/x/text v0.3.6}]
}
