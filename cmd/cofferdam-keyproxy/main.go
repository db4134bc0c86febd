// Cofferdam-keyproxy stands between a coding agent and its model's provider, for
// one run. It holds the real key, and stops at a budget. After each reply it
// prints the total so far, as a line of JSON.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/cofferdam/cofferdam/internal/settings/env"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

const usage = `Usage: cofferdam-keyproxy [--listen ADDR]

  --listen ADDR             where to listen (default 127.0.0.1:4000)

  KEYPROXY_UPSTREAM_URL     the provider's address
  KEYPROXY_UPSTREAM_KEY     the real key
  KEYPROXY_RUN_KEY          the key that clients send in its place
  KEYPROXY_MAX_BUDGET_USD   when to stop (default 5)
  KEYPROXY_PRICES_FILE      JSON prices by model, over the built-in ones
  KEYPROXY_ALLOW_WEB_TOOLS  true lets the provider search and fetch for the client
`

func main() {
	address := flag.String("listen", "127.0.0.1:4000", "")
	flag.Usage = func() { fmt.Fprint(os.Stderr, usage) }
	flag.Parse()
	proxy, err := load()
	exitOn(err, 2)
	exitOn(serve(proxy, *address), 1)
}

func exitOn(err error, code int) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "cofferdam-keyproxy:", err)
		os.Exit(code)
	}
}

func load() (*keyproxy.Proxy, error) {
	e, totals := env.New(os.Getenv), json.NewEncoder(os.Stdout)
	opts := keyproxy.Options{
		Upstream:      e.Required("KEYPROXY_UPSTREAM_URL"),
		UpstreamKey:   sandbox.NewSecret(e.Required("KEYPROXY_UPSTREAM_KEY")),
		RunKey:        sandbox.NewSecret(e.Required("KEYPROXY_RUN_KEY")),
		MaxBudgetUSD:  e.Dollars("KEYPROXY_MAX_BUDGET_USD"),
		Prices:        env.Parse(e, "KEYPROXY_PRICES_FILE", keyproxy.ReadPrices),
		AllowWebTools: e.Flag("KEYPROXY_ALLOW_WEB_TOOLS"),
		Charged:       func(total keyproxy.Usage) { _ = totals.Encode(total) },
		Logger:        slog.Default(),
	}
	if opts.Upstream != "" {
		e.Check("KEYPROXY_UPSTREAM_URL", keyproxy.CheckUpstream(opts.Upstream))
	}
	if flag.NArg() > 0 {
		return nil, errors.New("it takes no arguments; see --help")
	} else if err := e.Err(); err != nil {
		return nil, err
	}
	return keyproxy.New(opts)
}

func serve(proxy *keyproxy.Proxy, address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "listening on", listener.Addr())
	_, err = proxy.Serve(ctx, listener)
	return err
}
