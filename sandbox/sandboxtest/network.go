package sandboxtest

import (
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cofferdam/cofferdam/sandbox"
)

// RunNetwork checks the allow-list against listeners that it starts on the
// worker's loopback, so it suits drivers whose traffic passes through the worker.
func RunNetwork(t *testing.T, driver sandbox.Driver) {
	for scheme, start := range map[string]func(http.Handler) *httptest.Server{"http": httptest.NewServer, "https": httptest.NewTLSServer} {
		t.Run(scheme, func(t *testing.T) {
			b := open(t, driver, 0)
			allowed, other := newSite(t, start, nil), newSite(t, start, nil)
			registry := newSite(t, start, other)
			hosts := sandbox.Network{Hosts: []string{allowed.host}, CA: allowed.ca}

			_ = b.fails(visit(allowed, sandbox.Network{}), "exited with code 128")
			b.expect(visit(allowed, hosts), siteContent)
			_ = b.fails(visit(other, hosts), "blocked "+other.host)
			direct := visit(other, hosts)
			direct.Env = map[string]string{"no_proxy": "*"}
			_ = b.fails(direct, "exited with code 128")

			registries := sandbox.Network{Registries: []string{registry.url}, CA: registry.ca}
			_ = b.fails(visit(other, registries), "blocked "+other.host)
			_ = b.fails(visit(registry, sandbox.Network{Hosts: []string{registry.host}, CA: registry.ca}), "blocked "+other.host)
			if n := other.visits.Load(); n != 0 {
				t.Errorf("a host that was not allowed got %d requests", n)
			}
			b.expect(visit(registry, registries), siteContent)

			before := allowed.visits.Load()
			_ = b.fails(visit(allowed, sandbox.Network{}), "exited with code 128")
			if allowed.visits.Load() != before {
				t.Error("an earlier command's allow-list still holds")
			}
		})
	}
}

var siteContent = strings.Repeat("1", 40) + "\trefs/heads/main\n"

// site is a web server that git can list, or one that redirects to another.
type site struct {
	url, host string
	ca        []byte
	visits    atomic.Int32
}

func newSite(t *testing.T, start func(http.Handler) *httptest.Server, redirect *site) *site {
	s := &site{}
	server := start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.visits.Add(1)
		switch {
		case redirect != nil:
			http.Redirect(w, r, redirect.url+r.URL.RequestURI(), http.StatusFound)
		case strings.HasSuffix(r.URL.Path, "/info/refs"):
			_, _ = io.WriteString(w, siteContent)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	s.url, s.host = server.URL, server.Listener.Addr().String()
	if cert := server.Certificate(); cert != nil {
		s.ca = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})
	}
	return s
}

func visit(s *site, network sandbox.Network) sandbox.Command {
	return sandbox.Command{Args: []string{"git", "ls-remote", s.url + "/repo"}, Network: network}
}
