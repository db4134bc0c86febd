// Package e2b is the sandbox driver for E2B's microVMs, hosted or self-hosted.
// It is a thin client written from E2B's published specs, and has never been
// run against hosted E2B.
//
// Each sandbox is a VM with a kernel of its own, which only this driver can
// call. A command's allow-list becomes the VM's network settings, which know
// hosts and not requests, so a registry can be written to as well as read.
//
// The VM is the only boundary: its user has sudo. What a command leaves running
// is ended, unless it takes pains to hide. A command starts only when all of its
// input has been sent, and one whose stream breaks is ended and is an error.
package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cofferdam/cofferdam/internal/trust"
	"github.com/cofferdam/cofferdam/sandbox"
)

const cloudDomain = "e2b.app"

// Options configure a [Driver]. A nil *Options means hosted E2B and the defaults.
type Options struct {
	// Domain is that of a self-hosted cluster, which has no templates but Template.
	Domain string
	// APIURL replaces https://api.<domain>.
	APIURL string
	// SandboxURL is one address for all sandboxes, in place of https://<port>-<sandbox>.<domain>.
	SandboxURL string
	// Template is what a sandbox starts from, unless its [sandbox.Spec] says. Empty means "base".
	Template string
	// GoURL is the toolchain for a sandbox that needs Go and has none, as a zip of the module
	// golang.org/toolchain. Empty means the worker's own version, from the worker's GOPROXY.
	GoURL string
	// Dir is where the driver notes its sandboxes, so that those of a worker that
	// was killed can be found by any other that shares it. Empty means [os.TempDir].
	Dir string

	// CA holds PEM certificates to trust besides the system's.
	CA []byte
	// Logger is told of waits, installs and sandboxes that were reaped. Nil discards it.
	Logger *slog.Logger
}

var domainName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*(:\d+)?$`)

// Validate reports an option that cannot work.
func (o Options) Validate() error {
	if o.Domain != "" && !domainName.MatchString(o.Domain) {
		return fmt.Errorf("%.100q is not a bare domain, such as e2b.example.com", o.Domain)
	}
	for _, address := range []string{o.APIURL, o.SandboxURL, o.GoURL} {
		if u, err := url.Parse(address); address != "" && (err != nil || !trust.Confidential(u) || u.User != nil) {
			return errors.New("the address must be an https URL, or http on loopback, with no password in it")
		}
	}
	if u, _ := url.Parse(o.SandboxURL); len(u.Path) > 1 {
		return errors.New("the address of sandboxes cannot have a path")
	}
	return nil
}

// Driver opens E2B sandboxes. It is safe for concurrent use.
type Driver struct {
	opts Options
	log  *slog.Logger
	http *http.Client
	api  *client
	// keepalive is how often envd is asked to show that a quiet stream lives.
	keepalive time.Duration
	// usualPlaces is what profiles add to PATH, since none is read.
	usualPlaces string

	// oldRoute and maxLifetime are what refusals have taught: that the cluster
	// lacks the newer create route, and the plan's limit.
	oldRoute    atomic.Bool
	maxLifetime atomic.Int64
	storage     sync.Map // a sample's URL to the hosts that it leads to
	swept       sync.Once
}

var oneToken = regexp.MustCompile(`^[!-~]+$`)

// New returns a driver. It makes no call.
func New(key sandbox.Secret, opts *Options) (*Driver, error) {
	o := *cmp.Or(opts, &Options{})
	if err := o.Validate(); err != nil {
		return nil, err
	} else if !oneToken.MatchString(key.Reveal()) {
		return nil, errors.New("E2B needs an API key, with no space or line break in it")
	}
	o.Domain, o.Template, o.Dir = cmp.Or(o.Domain, cloudDomain), cmp.Or(o.Template, "base"), cmp.Or(o.Dir, os.TempDir())
	transport := trust.Transport(o.CA)
	// Otherwise the call that ends a silent command would share its dead connection.
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: 20 * time.Second, PingTimeout: 15 * time.Second}
	d := &Driver{opts: o, log: cmp.Or(o.Logger, slog.New(slog.DiscardHandler)), http: &http.Client{
		Transport: transport,
		// Go would send our headers, which are credentials, to wherever a redirect leads.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	d.keepalive, d.usualPlaces = 15*time.Second, ":/usr/local/go/bin"
	d.api = d.client(sandbox.Endpoint{URL: cmp.Or(o.APIURL, "https://api."+o.Domain), SecretHeaders: map[string]sandbox.Secret{"X-API-Key": key}})
	return d, nil
}

// HasTemplates implements [sandbox.Remote]. Templates are taken to be a feature of hosted E2B.
func (d *Driver) HasTemplates() bool { return d.opts.Domain == cloudDomain }

// Open implements [sandbox.Driver]. The first call also reaps.
func (d *Driver) Open(ctx context.Context, spec sandbox.Spec) (sandbox.Machine, error) {
	d.swept.Do(func() {
		if err := d.Reap(ctx); err != nil {
			d.log.WarnContext(ctx, "looking for abandoned sandboxes", "error", err)
		}
	})
	m := &machine{driver: d, template: d.opts.Template}
	if spec.Template != "" && d.HasTemplates() {
		m.template = spec.Template
	}
	err := m.create(ctx, spec)
	if err == nil {
		err = m.furnish(ctx, spec.Tools)
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
		return nil, errors.Join(err, m.Close(ctx))
	}
	return m, nil
}
