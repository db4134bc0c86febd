// Customsandbox has a sandbox driver of its own, which limits what a command may use and logs each one.
// It leaves the isolation to another driver. One for a cluster or a cloud has the same three methods.
//
//	go run ./examples/customsandbox REPO <FINDINGS
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"strconv"

	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

// limited is a [sandbox.Driver]. Its limits hold for each process.
type limited struct {
	isolation           sandbox.Driver
	cpuSeconds, fileMiB int
	log                 *slog.Logger
}

func (l limited) Open(ctx context.Context, spec sandbox.Spec) (sandbox.Machine, error) {
	inner, err := l.isolation.Open(ctx, spec)
	if err != nil {
		return nil, err
	}
	return machine{l, spec.Name, inner}, nil
}

// machine is a [sandbox.Machine]. Deadlines, masking and caps on output are added above it.
type machine struct {
	limited
	name  string
	inner sandbox.Machine
}

func (m machine) Exec(ctx context.Context, p sandbox.Process) (sandbox.Exit, error) {
	const script = `ulimit -t "$1" && ulimit -f "$2" && shift 2 && exec "$@"`
	const blocksPerMiB = 2048
	program := p.Args[0]
	p.Args = append([]string{"sh", "-c", script, "sh", strconv.Itoa(m.cpuSeconds), strconv.Itoa(m.fileMiB * blocksPerMiB)}, p.Args...)
	exit, err := m.inner.Exec(ctx, p)
	m.log.InfoContext(ctx, "ran", "sandbox", m.name, "program", program, "registries", p.Network.Registries, "code", exit.Code, "error", err)
	return exit, err
}

func (m machine) Close(ctx context.Context) error { return m.inner.Close(ctx) }

func fix(ctx context.Context, repo string, report io.Reader, log *slog.Logger) ([]remediation.Result, error) {
	found, err := findings.Read(report)
	if err != nil {
		return nil, err
	}
	isolation, err := local.New(nil)
	if err != nil {
		return nil, err
	}
	fixer, err := remediation.New(limited{isolation, 300, 2048, log}, nil)
	if err != nil {
		return nil, err
	}
	return fixer.Fix(ctx, remediation.Request{Repo: repo, Findings: found.Findings})
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: customsandbox REPO <FINDINGS")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	results, err := fix(ctx, os.Args[1], os.Stdin, slog.Default())
	if stop(); err != nil {
		log.Fatal(err)
	}
	for _, r := range results {
		fmt.Println(r.Status, r.Package, r.Branch+r.Error)
	}
}
