// Package endpoints runs a Temporal worker beside its health and its metrics.
package endpoints

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/opentelemetry"
	"go.temporal.io/sdk/worker"
)

// Server has /healthz and /metrics, and whatever else is added to it.
type Server struct {
	http.ServeMux
	// Metrics is for the connection to Temporal.
	Metrics client.MetricsHandler

	listener net.Listener
	server   http.Server
}

// Listen takes an address. Nothing is answered until a worker is at work.
func Listen(ctx context.Context, address string) (*Server, error) {
	exporter, err := prometheus.New(prometheus.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	meter := metric.NewMeterProvider(metric.WithReader(exporter)).Meter("cofferdam")
	s := &Server{Metrics: opentelemetry.NewMetricsHandler(opentelemetry.MetricsHandlerOptions{Meter: meter, UseMonotonicCounters: true})}
	if s.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", address); err != nil {
		return nil, fmt.Errorf("WORKER_LISTEN: %w; each worker on a machine needs an address of its own", err)
	}
	return s, nil
}

// Close stops answering.
func (s *Server) Close() { _, _ = s.server.Close(), s.listener.Close() }

// Worker is one that has yet to be given its workflows and activities.
type Worker struct {
	worker.Registry
	// Work runs it until ctx ends or it fails, and then stops it.
	Work func(ctx context.Context, log *slog.Logger) error
}

// NewWorker returns a worker, which is healthy while it reaches Temporal and is not stopping.
func (s *Server) NewWorker(temporal client.Client, queue string, opts worker.Options) Worker {
	failed := make(chan error, 1)
	// A heartbeat's reply is how an activity learns of a cancel.
	opts.MaxHeartbeatThrottleInterval, opts.OnFatalError = 2*time.Second, func(err error) { failed <- err }
	w := worker.New(temporal, queue, opts)
	return Worker{w, func(ctx context.Context, log *slog.Logger) error {
		if err := w.Start(); err != nil {
			return err
		}
		defer w.Stop()
		s.serve(ctx, temporal)
		log.InfoContext(ctx, "the worker is running", "task_queue", queue, "endpoints", s.listener.Addr())
		select {
		case <-ctx.Done():
			log.InfoContext(ctx, "stopping", "activities_have", opts.WorkerStopTimeout)
			return nil
		case err := <-failed:
			return err
		}
	}}
}

func (s *Server) serve(stopping context.Context, temporal client.Client) {
	s.Handle("GET /metrics", promhttp.Handler())
	s.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		if _, err := temporal.CheckHealth(ctx, nil); err != nil || stopping.Err() != nil {
			http.Error(w, "stopping, or Temporal does not answer", http.StatusServiceUnavailable)
		}
	})
	s.server.Handler, s.server.ReadHeaderTimeout = s, 10*time.Second
	go func() { _ = s.server.Serve(s.listener) }()
}
