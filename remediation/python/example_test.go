package python_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/remediation/python"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

func Example() {
	// Put it in remediation.Options.Ecosystems, in place of the one that your own tools configure.
	driver := python.New(&python.Options{Indexes: []string{"https://packages.acme.example/simple"}})

	packages, err := driver.List(context.Background(), tree.Tree{
		"requirements.txt": {Mode: tree.Regular, Data: []byte("#    pip-compile requirements.in\nJinja2==3.1.2\n    # via -r requirements.in\n")},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(packages)
	// Output: [{pip requirements.txt jinja2 3.1.2}]
}
