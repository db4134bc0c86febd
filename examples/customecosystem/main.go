// Customecosystem teaches the fixer a lockfile of a company's own: tools.lock, which pins downloads.
//
//	go run ./examples/customecosystem SERVER_URL REPO <FINDINGS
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

func fix(ctx context.Context, server, repo string, report io.Reader) ([]remediation.Result, error) {
	found, err := findings.Read(report)
	if err != nil {
		return nil, err
	}
	sandboxes, err := local.New(nil)
	if err != nil {
		return nil, err
	}
	fixer, err := remediation.New(sandboxes, &remediation.Options{Ecosystems: append(remediation.Ecosystems(nil), tools{server})})
	if err != nil {
		return nil, err
	}
	return fixer.Fix(ctx, remediation.Request{Repo: repo, Findings: found.Findings})
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: customecosystem SERVER_URL REPO <FINDINGS")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	results, err := fix(ctx, os.Args[1], os.Args[2], os.Stdin)
	if stop(); err != nil {
		log.Fatal(err)
	}
	for _, r := range results {
		fmt.Println(r.Status, r.Package, r.Branch+r.Error)
	}
}
