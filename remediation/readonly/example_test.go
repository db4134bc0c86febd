package readonly_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/remediation/readonly"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

func Example() {
	// Put it in remediation.Options.Ecosystems, so that an agent's fix is checked against that registry.
	driver := readonly.Composer(&readonly.Options{Registry: "https://packages.acme.example"})

	packages, err := driver.List(context.Background(), tree.Tree{
		"composer.lock": {Mode: tree.Regular, Data: []byte(`{"packages": [{"name": "acme/leaf", "version": "1.0.0"}]}`)},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(packages)
	// Output: [{composer composer.lock acme/leaf 1.0.0}]
}
