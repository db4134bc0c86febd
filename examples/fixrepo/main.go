// Fixrepo fixes one repository with the SDK.
//
//	go run ./examples/fixrepo REPO FINDINGS
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"

	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: fixrepo REPO FINDINGS")
	}
	report, err := os.Open(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err = fix(ctx, os.Args[1], report, os.Stdout)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func fix(ctx context.Context, repo string, report io.Reader, out io.Writer) error {
	found, err := findings.Read(report)
	if err != nil {
		return err
	}
	driver, err := local.New(nil)
	if err != nil {
		return err
	}
	fixer, err := remediation.New(driver, nil)
	if err != nil {
		return err
	}
	results, err := fixer.Fix(ctx, remediation.Request{Repo: repo, Findings: found.Findings})
	for _, r := range results {
		_, _ = fmt.Fprintln(out, r.Status, r.Package, r.VersionsBefore, "->", r.VersionsAfter, r.Branch+r.Error)
	}
	return err
}
