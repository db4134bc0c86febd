// Package e2btest is an E2B for tests: its control plane, its edge proxy and, in
// a bubblewrap sandbox for each VM, a stand-in for envd that runs real processes.
// A test of package e2b holds it to what the official SDK expects.
package e2btest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/e2b"
)

// Key is the only API key that a [Server] takes.
const Key = "e2b_0123456789abcdef0123456789abcdef01234567"

// Server is a running E2B. Set its fields before use.
type Server struct {
	// URL is that of the API and of every sandbox.
	URL string
	// Old takes the newer create route away, as on a self-hosted cluster of some age.
	Old bool
	// Templates maps each name to a script that runs before envd does. $HOME/bin is first on PATH.
	Templates map[string]string
	// Intercept, if set, gets each request in place of next.
	Intercept func(w http.ResponseWriter, r *http.Request, next http.Handler)

	t        testing.TB
	envd     string
	internet []string
	routes   http.Handler

	mu     sync.Mutex
	vms    []*vm
	calls  []string
	builds map[string]*build
	files  map[string][]byte
}

// New starts a server. Its sandboxes' internet is itself and the given URLs.
// Like a self-hosted cluster's first plan, it allows an hour. The test fails if a sandbox outlives it.
func New(t testing.TB, internet ...string) *Server {
	t.Helper()
	testkit.Need(t, "bwrap", "socat", "git", "curl")
	s := &Server{t: t, envd: testkit.Build(t, "internal/testkit/e2btest/envd"), Templates: map[string]string{"base": ""}, builds: map[string]*build{}, files: map[string][]byte{}}
	s.routes = s.controlPlane()
	server := httptest.NewServer(s)
	s.URL = server.URL
	for _, address := range append(internet, s.URL) {
		u, err := url.Parse(address)
		testkit.Must(t, err)
		s.internet = append(s.internet, sandbox.HostOf(u))
	}
	t.Cleanup(func() {
		for _, id := range s.Running() {
			t.Errorf("sandbox %s was left behind", id)
			s.Kill(id)
		}
		server.Close()
	})
	return s
}

// Driver returns a driver for the server. opts may be nil.
func (s *Server) Driver(opts *e2b.Options) *e2b.Driver {
	s.t.Helper()
	o := *cmp.Or(opts, &e2b.Options{})
	o.APIURL, o.SandboxURL, o.Dir = s.URL, s.URL, cmp.Or(o.Dir, s.t.TempDir())
	driver, err := e2b.New(sandbox.NewSecret(Key), &o)
	testkit.Must(s.t, err)
	return driver
}

// Env returns the settings that point a binary, or the official SDK, at the server.
func (s *Server) Env() []string {
	return []string{"SANDBOX_API_KEY=" + Key, "E2B_API_KEY=" + Key, "E2B_API_URL=" + s.URL, "E2B_SANDBOX_URL=" + s.URL}
}

// Log returns what E2B's operator can read of the requests that begin with prefix,
// each as "METHOD /path?query body". The contents of files are not logged.
func (s *Server) Log(prefix string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(call string) bool { return !strings.HasPrefix(call, prefix) })
}

// ServeHTTP implements [http.Handler].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body []byte
	if r.URL.Path != "/files" && cmp.Or(r.Header.Get("E2b-Sandbox-Port"), envdPort) == envdPort {
		body, _ = io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	s.mu.Lock()
	s.calls = append(s.calls, r.Method+" "+r.URL.RequestURI()+" "+string(body))
	s.mu.Unlock()
	if s.Intercept != nil {
		s.Intercept(w, r, http.HandlerFunc(s.route))
	} else {
		s.route(w, r)
	}
}

func (s *Server) route(w http.ResponseWriter, r *http.Request) {
	id, port := r.Header.Get("E2b-Sandbox-Id"), r.Header.Get("E2b-Sandbox-Port")
	if id == "" {
		if r.Header.Get("X-API-Key") != Key && !strings.HasPrefix(r.URL.Path, storagePath) {
			Refuse(w, http.StatusUnauthorized, "Invalid API key "+r.Header.Get("X-API-Key"))
			return
		}
		s.routes.ServeHTTP(w, r)
		return
	}
	switch v := s.find(id); {
	case v == nil:
		Refuse(w, http.StatusBadGateway, "The sandbox was not found")
	case port == envdPort && r.Header.Get("X-Access-Token") != v.EnvdToken:
		Refuse(w, http.StatusUnauthorized, "unauthorized access")
	case port != envdPort && v.TrafficToken != "" && r.Header.Get("E2b-Traffic-Access-Token") != v.TrafficToken:
		Refuse(w, http.StatusForbidden, "Sandbox is secured with traffic access token")
	default:
		edge := httputil.NewSingleHostReverseProxy(v.envd)
		edge.ErrorLog, edge.Transport = log.New(io.Discard, "", 0), &http.Transport{DisableKeepAlives: true}
		edge.ServeHTTP(w, r)
	}
}

type object = map[string]any

// Refuse answers with an error, as E2B words one.
func Refuse(w http.ResponseWriter, status int, message string) {
	reply(w, status, object{"code": status, "message": message})
}

func reply(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value)
}

func decode(w http.ResponseWriter, r *http.Request, into any) bool {
	err := json.NewDecoder(r.Body).Decode(into)
	if err != nil {
		Refuse(w, http.StatusBadRequest, err.Error())
	}
	return err == nil
}
