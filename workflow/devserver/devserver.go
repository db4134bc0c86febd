// Package devserver runs a local Temporal server, for trying things and for tests.
package devserver

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	namespacepb "go.temporal.io/api/namespace/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/testsuite"
	"google.golang.org/protobuf/types/known/durationpb"
)

// retention is how long a run's history is kept. The server's own default is a day.
const retention = 30 * 24 * time.Hour

// Options configure [Start]. The zero Options mean a free port, no UI and no state on disk.
type Options struct {
	// Address is where to listen, and Namespace is one to make beside "default".
	Address, Namespace string
	// Database is the file that the server keeps its state in.
	Database string
	// UI serves Temporal's web UI, 1,000 ports above the server. It needs an Address.
	UI bool
}

// Server is a running server.
type Server struct {
	// Address is where it listens, and UI is the URL of its web UI, if it has one.
	Address, UI string
	// Client is connected to it.
	Client client.Client

	process *testsuite.DevServer
}

// Start runs the temporal that is on PATH or, if there is none, the one that
// Temporal's SDK downloads. The caller must stop it.
func Start(ctx context.Context, opts Options) (*Server, error) {
	s, namespace := &Server{}, cmp.Or(opts.Namespace, client.DefaultNamespace)
	dev := testsuite.DevServerOptions{
		ClientOptions: &client.Options{HostPort: strings.Replace(opts.Address, "localhost", "127.0.0.1", 1), Namespace: namespace, Logger: slog.New(slog.DiscardHandler)},
		DBFilename:    opts.Database, EnableUI: opts.UI, LogLevel: "never", Stdout: io.Discard,
	}
	if opts.Address != "" {
		// The SDK would take whatever answers there for the server that it started.
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", dev.ClientOptions.HostPort)
		if err != nil {
			return nil, fmt.Errorf("%w; is a Temporal server running already?", err)
		}
		if at := l.Addr().(*net.TCPAddr); l.Close() == nil && opts.UI {
			s.UI = "http://" + net.JoinHostPort(at.IP.String(), strconv.Itoa(at.Port+1000))
		}
	}
	err := os.MkdirAll(filepath.Dir(opts.Database), 0o700)
	if dev.ExistingPath, _ = exec.LookPath("temporal"); dev.ExistingPath == "" && err == nil {
		// Not the shared temporary directory, where anyone could have put another program.
		if dev.CachedDownload.DestDir, err = os.UserCacheDir(); err == nil {
			err = os.MkdirAll(dev.CachedDownload.DestDir, 0o700)
		}
	}
	if err == nil {
		s.process, err = testsuite.StartDevServer(ctx, dev)
	}
	if err != nil && dev.ExistingPath == "" {
		return nil, fmt.Errorf("temporal is not on PATH, and could not be downloaded; install Temporal's CLI: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("starting Temporal: %w", err)
	}
	s.Address, s.Client = s.process.FrontendHostPort(), s.process.Client()
	_, err = s.Client.WorkflowService().UpdateNamespace(ctx, &workflowservice.UpdateNamespaceRequest{
		Namespace: namespace, Config: &namespacepb.NamespaceConfig{WorkflowExecutionRetentionTtl: durationpb.New(retention)},
	})
	if err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

// Stop stops the server, and waits for it. Later calls do nothing.
func (s *Server) Stop() {
	s.Client.Close()
	_ = s.process.Stop() // it fails only if the server has gone already
}
