package osv_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/osv"
)

func Example() {
	t := new(testkit.Example)
	defer t.Close()
	ctx, dir := context.Background(), t.TempDir()
	testkit.Write(t, dir, testkit.Files{"one.json": `{"id": "MADE-UP-1", "affected": [{
		"package": {"ecosystem": "npm", "name": "leaf"},
		"ranges": [{"type": "SEMVER", "events": [{"introduced": "0"}, {"fixed": "1.0.1"}]}]}]}`})

	// This is what remediation.Options takes as its Advisories.
	db, err := osv.Open(ctx, dir)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = db.Close() }()
	report, err := db.Find(ctx, []ecosystem.Package{{Ecosystem: "npm", Name: "leaf", Version: "1.0.0"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Findings[0].Advisory(), report.Findings[0].PatchedVersion)
	// Output: MADE-UP-1 1.0.1
}
