package main

import (
	"context"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/opentelemetry"

	"github.com/cofferdam/cofferdam/workflow"
)

// endpoints are the worker's health, its metrics and, with a token, its runs.
type endpoints struct {
	listener net.Listener
	server   http.Server
	metrics  client.MetricsHandler
}

func listen(ctx context.Context, address string) (*endpoints, error) {
	exporter, err := prometheus.New(prometheus.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	meter := metric.NewMeterProvider(metric.WithReader(exporter)).Meter("cofferdam")
	e := &endpoints{metrics: opentelemetry.NewMetricsHandler(opentelemetry.MetricsHandlerOptions{Meter: meter, UseMonotonicCounters: true})}
	if e.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", address); err != nil {
		return nil, fmt.Errorf("WORKER_LISTEN: %w; each worker on a machine needs an address of its own", err)
	}
	return e, nil
}

// serve answers in the background. The worker is healthy while it reaches Temporal, and until stopping ends.
func (e *endpoints) serve(stopping context.Context, temporal client.Client, runs *workflow.Client, token string) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		if _, err := temporal.CheckHealth(ctx, nil); err != nil || stopping.Err() != nil {
			http.Error(w, "stopping, or Temporal does not answer", http.StatusServiceUnavailable)
		}
	})
	mux.Handle("/api/", runs.Handler(func(r *http.Request, _ string) bool {
		return token != "" && subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) == 1
	}))
	e.server.Handler, e.server.ReadHeaderTimeout = mux, 10*time.Second
	go func() { _ = e.server.Serve(e.listener) }()
}

func (e *endpoints) close() { _, _ = e.server.Close(), e.listener.Close() }
