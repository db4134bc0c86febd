package ecosystem_test

import (
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

func ExampleVulnerability_Candidates() {
	v, err := ecosystem.NewVulnerability(findings.Group{Ecosystem: "npm", Package: "leaf", Findings: []findings.Finding{
		{VulnerableVersionRange: "< 1.0.1"}, {VulnerableVersionRange: ">= 1.0.1, < 1.0.2"},
	}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(v.Candidates("1.0.0", []string{"2.0.0", "1.0.1", "1.1.0-beta.1", "1.0.2", "0.9.0"}))
	// Output: [1.0.2 2.0.0]
}
