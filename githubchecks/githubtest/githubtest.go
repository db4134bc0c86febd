// Package githubtest is a stateful GitHub for tests, on loopback.
//
// Start with [New] and [Server.AddRepo]. It serves real git over HTTPS and the
// part of the REST API that Cofferdam uses, laid out as an Enterprise Server is.
// It checks tokens, pages, honours ETags, counts a rate limit and makes forks
// slowly. Checks and faults are scripted. Time is virtual, so nothing waits.
//
// Cofferdam's tests hold its replies to GitHub's published OpenAPI description.
package githubtest

import (
	"cmp"
	"context"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
)

// The account that every server starts with.
const (
	Login = "fixer-bot"
	Token = "made-up-token-5f0c2a9e71b4d836"
)

// Server is the GitHub. Set its fields before the first request.
type Server struct {
	// URL is where it listens, and Host is that without the scheme.
	URL, Host string
	// CA is its certificate, as PEM.
	CA []byte
	// Clock is its time, to be shared with the clients.
	Clock *Clock
	// PageSize, if set, is the most that a page holds.
	PageSize int
	// RateLimit is how many requests an account has an hour. The default is 5,000.
	RateLimit int
	// ForkDelay is how long a new fork has no branches.
	ForkDelay time.Duration
	// SlowMerges leaves "mergeable" null the first time after either side moves.
	SlowMerges bool

	t       testing.TB
	root    string
	storage *httptest.Server

	mu     sync.Mutex
	repos  map[string]*Repo // by lower-case name
	tokens map[string]identity
	app    *app
	quotas map[string]*quota
	fault  func(Call) *Fault
	calls  []Call
}

// New starts a server, which stops with the test. It needs git.
func New(t testing.TB) *Server {
	t.Helper()
	s := &Server{
		Clock: &Clock{now: time.Now().Truncate(time.Second)}, RateLimit: 5000, t: t, root: t.TempDir(),
		repos: map[string]*Repo{}, tokens: map[string]identity{Token: {login: Login}}, quotas: map[string]*quota{},
	}
	mux := http.NewServeMux()
	s.routeAPI(mux)
	mux.HandleFunc("/", s.serveGit)
	front := httptest.NewTLSServer(mux)
	s.storage = httptest.NewTLSServer(http.HandlerFunc(s.serveLog))
	t.Cleanup(func() { front.Close(); s.storage.Close() })
	s.URL, s.Host = front.URL, front.Listener.Addr().String()
	s.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})
	return s
}

// Client returns a client of the server, on its clock. Nil credentials mean [Token].
func (s *Server) Client(credentials githubapi.Credentials) *githubapi.Client {
	s.t.Helper()
	client, err := githubapi.New(cmp.Or(credentials, githubapi.Token(Token)), &githubapi.Options{Host: s.Host, CA: s.CA, Clock: s.Clock})
	if err != nil {
		s.t.Fatal(err)
	}
	return client
}

// Call is one request, and the reply if there has been one.
type Call struct {
	Method string
	// URL is the path and the query.
	URL string
	// Route is the API's path template, such as "/repos/{owner}/{repo}". It is
	// "git" for git's requests, and "storage" for the download of a log.
	Route string
	// Authorization is the header as it was sent.
	Authorization string
	Time          time.Time
	Body, Reply   []byte
	Status        int
	// Charged says that it counted against the rate limit.
	Charged bool
}

// Calls returns the requests so far.
func (s *Server) Calls() []Call {
	defer s.lock()()
	return slices.Clone(s.calls)
}

// Fault is a request that goes wrong.
type Fault struct {
	// Status, with Header and Message, is the reply, and the request is not carried out.
	Status  int
	Header  http.Header
	Message string
	// Drop carries the request out, and hangs up in place of the reply.
	Drop bool
}

// SetFaults has script decide each request's fate: nil lets it through. The
// script is called for one request at a time, and may not call the server's methods.
func (s *Server) SetFaults(script func(Call) *Fault) {
	defer s.lock()()
	s.fault = script
}

func (s *Server) lock() (unlock func()) {
	s.mu.Lock()
	return s.mu.Unlock
}

// Clock is virtual time: sleeping moves it on, and returns at once.
type Clock struct {
	mu  sync.Mutex
	now time.Time
}

// Now implements [githubapi.Clock].
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

// Sleep implements [githubapi.Clock].
func (c *Clock) Sleep(ctx context.Context, d time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(d)
	return context.Cause(ctx)
}
