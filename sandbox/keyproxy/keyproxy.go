// Package keyproxy lets untrusted code use a model without holding its key.
//
// Start with [New]. A [Proxy] swaps a key that is good for one run for the real
// one, on the Messages, Responses and Chat routes alone. It streams replies as
// they come, meters them, and stops at a budget.
package keyproxy

import (
	"cmp"
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/internal/trust"
	"github.com/cofferdam/cofferdam/sandbox"
)

// API is a protocol for talking to models. Its value is its route.
type API string

// The APIs.
const (
	Messages  API = "/v1/messages"
	Responses API = "/v1/responses"
	Chat      API = "/v1/chat/completions"
)

// HealthPath answers GET with 200, and needs no key.
const HealthPath = "/healthz"

const (
	// maxRequest is the providers' own limit.
	maxRequest = 32 << 20
	// maxHeld bounds the bodies of all requests that are waiting or being served.
	maxHeld      = 2 * maxRequest
	replyTimeout = 30 * time.Minute
	closingTime  = 5 * time.Second
)

// Options configure a [Proxy]. The first three fields are required.
type Options struct {
	// Upstream is the provider's address, with or without its final /v1.
	Upstream string
	// UpstreamKey is the real key. It goes to Upstream alone, never across a redirect.
	UpstreamKey sandbox.Secret
	// RunKey is what clients must send in its place.
	RunKey sandbox.Secret

	// MaxBudgetUSD is when the proxy stops. Spending passes it by one reply at most. The default is 5.
	MaxBudgetUSD float64
	// Prices add to, and override, the built-in ones.
	Prices Prices
	// AllowWebTools lets the provider search, fetch and call other servers for
	// the client, which gets round any allow-list that the client is under.
	AllowWebTools bool
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
	// Charged, if set, is given the new total after each reply, one call at a time.
	Charged func(Usage)
	// Logger gets warnings. Nil discards them.
	Logger *slog.Logger
}

// Proxy is an [http.Handler] for one run. It is safe for concurrent use.
type Proxy struct {
	opts      Options
	transport *http.Transport
	secrets   redact.Set
	budget    *budget
	held      *semaphore.Weighted
	unpriced  sync.Once
	// alive bounds upstream requests, which outlive a client that hangs up: their cost is known only at their end.
	alive context.Context
	end   context.CancelFunc
}

// New returns a proxy, which the caller must close. It makes no request.
func New(opts Options) (*Proxy, error) {
	if err := cmp.Or(CheckUpstream(opts.Upstream), opts.Prices.Validate()); err != nil {
		return nil, err
	}
	switch key, runKey := opts.UpstreamKey.Reveal(), opts.RunKey.Reveal(); {
	case key == "" || runKey == "":
		return nil, errors.New("the upstream key and the run key are both required")
	case key == runKey:
		return nil, errors.New("the run key is the upstream key, so the proxy would protect nothing")
	case !(opts.MaxBudgetUSD >= 0) || math.IsInf(opts.MaxBudgetUSD, 0):
		return nil, errors.New("the budget is not a positive number of dollars")
	}
	opts.Upstream = strings.TrimSuffix(strings.TrimRight(opts.Upstream, "/"), "/v1")
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	p := &Proxy{
		opts: opts, transport: trust.Transport(opts.CA), secrets: redact.Set{}.With(opts.UpstreamKey.Reveal()),
		budget: newBudget(cmp.Or(opts.MaxBudgetUSD, DefaultBudgetUSD), opts.Charged), held: semaphore.NewWeighted(maxHeld),
	}
	p.transport.ResponseHeaderTimeout = 0 // a reply that is not streamed begins only when it is whole
	p.transport.WriteBufferSize = 64 << 10
	p.alive, p.end = context.WithCancel(context.Background())
	return p, nil
}

// CheckUpstream reports an address that a key may not be sent to. It does not repeat the address.
func CheckUpstream(address string) error {
	if u, err := url.Parse(address); err != nil || !trust.Confidential(u) || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return errors.New("the provider's address must be an https URL, or http on loopback, with no credentials or query")
	}
	return nil
}

// Close refuses new requests, lets those under way finish until ctx ends, and
// returns the total. A reply that it cuts off is charged by its size.
func (p *Proxy) Close(ctx context.Context) Usage {
	defer p.transport.CloseIdleConnections()
	defer p.end()
	defer context.AfterFunc(ctx, p.end)()
	return p.budget.close()
}

// Serve answers l until ctx ends. It then closes l and the proxy, giving the
// replies under way a few seconds, and returns the total.
func (p *Proxy) Serve(ctx context.Context, l net.Listener) (Usage, error) {
	server := &http.Server{Handler: p, ReadHeaderTimeout: time.Minute, ErrorLog: slog.NewLogLogger(p.opts.Logger.Handler(), slog.LevelDebug)}
	defer func() { _ = server.Close() }()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	err := server.Serve(l)
	if ctx.Err() != nil {
		err = nil
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), closingTime)
	defer cancel()
	return p.Close(grace), err
}

// ServeHTTP implements [http.Handler].
func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	api := API(r.URL.EscapedPath())
	size := r.ContentLength
	switch {
	case api == HealthPath && r.Method == http.MethodGet:
		return
	case !p.authorized(r):
		refuse(w, http.StatusUnauthorized, "authentication_error", "the key is not this run's")
		return
	case r.Method != http.MethodPost || !slices.Contains([]API{Messages, Responses, Chat}, api):
		refuse(w, http.StatusNotFound, "not_found_error", fmt.Sprintf("only POST %s, %s and %s are served", Messages, Responses, Chat))
		return
	case size < 0 || size > maxRequest:
		size = maxRequest
	}
	if p.held.Acquire(r.Context(), size) != nil {
		return
	}
	body, err := capped.ReadAll(r.Body, maxRequest)
	p.held.Release(size - int64(len(body)))
	defer p.held.Release(int64(len(body)))
	if err != nil {
		refuse(w, http.StatusRequestEntityTooLarge, "request_too_large", "reading the request: "+err.Error())
		return
	}
	req, err := screen(api, body, p.opts.AllowWebTools)
	if err != nil {
		refuse(w, http.StatusBadRequest, "invalid_request_error", err.Error())
		return
	}
	p.serve(w, r, req)
}

func (p *Proxy) authorized(r *http.Request) bool {
	sent := cmp.Or(r.Header.Get("X-Api-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	return subtle.ConstantTimeCompare([]byte(sent), []byte(p.opts.RunKey.Reveal())) == 1
}

// serve relays a request that the budget has room for, and charges it.
func (p *Proxy) serve(w http.ResponseWriter, r *http.Request, req request) {
	price, known := p.opts.Prices.of(req.model)
	if !known || req.premium {
		price = p.opts.Prices.highest()
		p.unpriced.Do(func() {
			p.opts.Logger.WarnContext(r.Context(), "charging the highest price, for want of one for this model and tier", "model", fmt.Sprintf("%.100q", req.model))
		})
	}
	worst := req.worstCase()
	settle, err := p.budget.admit(r.Context(), price.cost(worst), req.unbounded)
	if err != nil {
		// Each CLI gives up at once on one reply and retries on others: Codex on the first of these, the rest on the second.
		if req.api == Responses && !strings.Contains(r.UserAgent(), "opencode") {
			refuse(w, http.StatusTooManyRequests, "insufficient_quota", err.Error())
		} else {
			refuse(w, http.StatusPaymentRequired, "billing_error", err.Error())
		}
		return
	}
	used := worst
	defer func() { settle(used.Tokens, price.cost(used)) }()
	used = p.relay(w, r, req)
}

// refuse writes an error that both families of client understand, and do not retry.
func refuse(w http.ResponseWriter, status int, kind, message string) {
	type detail struct {
		Type    string `json:"type"`
		Code    string `json:"code"`
		Message string `json:"message"`
	}
	w.Header().Set("Content-Type", "application/json")
	if status < http.StatusInternalServerError {
		w.Header().Set("X-Should-Retry", "false")
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(struct {
		Type  string `json:"type"`
		Error detail `json:"error"`
	}{"error", detail{kind, kind, "cofferdam key proxy: " + message}})
}
