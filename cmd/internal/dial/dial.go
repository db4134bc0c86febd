// Package dial connects the binaries to Temporal.
package dial

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"

	"github.com/cofferdam/cofferdam/internal/settings/env"
)

// Options reads Temporal's own variables, as its command line does: the address, the namespace, TLS and the API key.
func Options(e *env.Reader, log *slog.Logger) client.Options {
	// Temporal's loader takes a flag that it cannot read for one that is not set.
	e.Flag("TEMPORAL_TLS")
	opts, err := envconfig.LoadClientOptions(envconfig.LoadClientOptionsRequest{DisableFile: true})
	e.Check("TEMPORAL_*", err)
	opts.HostPort, opts.Logger = cmp.Or(opts.HostPort, client.DefaultHostPort), log
	return opts
}

// Temporal connects, and says what to do if it cannot.
func Temporal(ctx context.Context, opts client.Options) (client.Client, error) {
	c, err := client.DialContext(ctx, opts)
	if err != nil {
		err = fmt.Errorf("Temporal does not answer at %s; set TEMPORAL_ADDRESS, or run cofferdam-worker --dev: %w", opts.HostPort, err)
	}
	return c, err
}
