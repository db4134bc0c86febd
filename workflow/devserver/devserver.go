// Package devserver runs a local Temporal server, for trying things and for tests.
package devserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	namespacepb "go.temporal.io/api/namespace/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/cofferdam/cofferdam/internal/capped"
)

const (
	// retention is how long a run's history is kept. The server's own default is a day.
	retention    = 30 * 24 * time.Hour
	startTimeout = 2 * time.Minute
)

// Options configure [Start]. The zero Options mean a free port, no UI and no state on disk.
type Options struct {
	// Address is where to listen, and Namespace is one to make beside "default".
	Address, Namespace string
	// Database is the file that the server keeps its state in.
	Database string
	// UI serves Temporal's web UI, 1,000 ports above the server.
	UI bool
}

// Server is a running server.
type Server struct {
	// Address is where it listens, and UI is the URL of its web UI, if it has one.
	Address, UI string
	// Client is connected to it.
	Client client.Client

	// lifeline ends the server when it closes.
	lifeline io.Closer
	ended    chan struct{}
}

var quiet = slog.New(slog.DiscardHandler)

// Program returns the temporal that is on PATH or, if there is none, the one that Temporal's SDK downloads.
func Program(ctx context.Context) (string, error) {
	if program, err := exec.LookPath("temporal"); err == nil {
		return program, nil
	}
	// Not the shared temporary directory, where anyone could have put another program.
	cache, err := os.UserCacheDir()
	program := filepath.Join(cache, "temporal-cli-go-sdk-"+temporal.SDKVersion)
	if _, missing := os.Stat(program); err == nil && missing != nil {
		// The SDK downloads only as a part of starting it.
		var server *testsuite.DevServer
		if err = os.MkdirAll(cache, 0o700); err == nil {
			server, err = testsuite.StartDevServer(ctx, testsuite.DevServerOptions{
				CachedDownload: testsuite.CachedDownload{DestDir: cache}, ClientOptions: &client.Options{Logger: quiet}, Stdout: io.Discard,
			})
		}
		if err == nil {
			server.Client().Close()
			err = server.Stop()
		}
	}
	if err != nil {
		return "", fmt.Errorf("temporal is not on PATH, and could not be downloaded; install Temporal's CLI: %w", err)
	}
	return program, nil
}

// Start runs the [Program], with none of the caller's environment. The caller must stop it.
func Start(ctx context.Context, opts Options) (*Server, error) {
	program, err := Program(ctx)
	if err != nil {
		return nil, err
	}
	// Whatever answers there already would be taken for the new server.
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", cmp.Or(opts.Address, "127.0.0.1:0"))
	if err != nil {
		return nil, fmt.Errorf("%w; is a Temporal server running already?", err)
	}
	at, namespace := l.Addr().(*net.TCPAddr), cmp.Or(opts.Namespace, client.DefaultNamespace)
	s := &Server{Address: at.String(), ended: make(chan struct{})}
	if opts.UI {
		s.UI = "http://" + net.JoinHostPort(at.IP.String(), strconv.Itoa(at.Port+1000))
	}
	// The server has a process group of its own, so that Ctrl-C stops the worker
	// first. It follows the pipe instead, which closes however the caller ends.
	const script = `HOME=$(mktemp -d) || exit; export HOME
exec 3<&0; "$@" & server=$!; { cat; kill $server; } <&3 >/dev/null 2>&1 & wait $server; rm -rf "$HOME"`
	cmd := exec.CommandContext(context.WithoutCancel(ctx), "sh", "-c", script, "sh", program, "server", "start-dev",
		"--ip", at.IP.String(), "--port", strconv.Itoa(at.Port), "--namespace", namespace, "--db-filename", opts.Database,
		"--headless="+strconv.FormatBool(!opts.UI), "--log-level", "never", "--dynamic-config-value", "frontend.enableServerVersionCheck=false")
	complaint := &capped.Tail{Limit: 1000}
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = []string{"PATH=/usr/bin:/bin"}, complaint, &syscall.SysProcAttr{Setpgid: true}
	if s.lifeline, err = cmd.StdinPipe(); cmp.Or(l.Close(), err) == nil {
		if err = os.MkdirAll(filepath.Dir(opts.Database), 0o700); err == nil {
			err = cmd.Start()
		}
	}
	if err != nil {
		return nil, err
	}
	go func() { _ = cmd.Wait(); close(s.ended) }()
	if err := s.connect(ctx, namespace); err != nil {
		s.Stop()
		return nil, fmt.Errorf("starting Temporal: %w: %s", err, strings.TrimSpace(complaint.String()))
	}
	return s, nil
}

func (s *Server) connect(ctx context.Context, namespace string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		if s.Client == nil {
			s.Client, err = client.DialContext(ctx, client.Options{HostPort: s.Address, Namespace: namespace, Logger: quiet})
		}
		if s.Client != nil {
			if _, err = s.Client.WorkflowService().UpdateNamespace(ctx, &workflowservice.UpdateNamespaceRequest{
				Namespace: namespace, Config: &namespacepb.NamespaceConfig{WorkflowExecutionRetentionTtl: durationpb.New(retention)},
			}); err == nil {
				return nil
			}
		}
		select {
		case <-s.ended:
			return errors.New("it ended at once")
		case <-ctx.Done():
			return err
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Stop stops the server, and waits for it. Later calls do nothing.
func (s *Server) Stop() {
	if s.Client != nil {
		s.Client.Close()
	}
	_ = s.lifeline.Close()
	<-s.ended
}
