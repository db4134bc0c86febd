package findings_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/cofferdam/cofferdam/remediation/findings"
)

func Example() {
	report, err := findings.Read(strings.NewReader("Ecosystem;Package;Patched version;Severity\nPyPI;Typing_Extensions;4.2.0;Moderate\n"))
	if err != nil {
		log.Fatal(err)
	}
	for _, f := range report.Findings {
		fmt.Println(f.Ecosystem, f.Package, f.PatchedVersion, f.Severity)
	}
	// Output: pip typing-extensions 4.2.0 medium
}
