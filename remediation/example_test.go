package remediation_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/golang"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	ctx := context.Background()
	repo, modules := vulnerableProject(t)

	sandboxes, err := local.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	// With nil options, modules would come from where your own go command gets them.
	fixer, err := remediation.New(sandboxes, &remediation.Options{Ecosystems: []ecosystem.Driver{golang.New(&golang.Options{Proxy: modules})}})
	if err != nil {
		log.Fatal(err)
	}
	results, err := fixer.Fix(ctx, remediation.Request{
		Repo:     repo,
		Findings: []findings.Finding{{Ecosystem: "go", Package: "example.test/lib", PatchedVersion: "1.0.1"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(results[0].Status, results[0].VersionsAfter, results[0].Branch)
	// Output: fixed [v1.0.1] cofferdam/dependency-update/go-example-test-lib-1.0.1
}

// vulnerableProject returns the path of a repository, and the URL of a module proxy.
func vulnerableProject(t *testkit.Example) (repo, modules string) {
	proxy := testkit.NewGoProxy(t)
	proxy.Publish("example.test/lib", nil, "v1.0.0", "v1.0.1", "v1.1.0")
	return proxy.App("example.test/lib", "v1.0.0").Dir, proxy.URL
}
