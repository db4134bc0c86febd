package egress

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/cofferdam/cofferdam/sandbox"
)

func TestAllowList(t *testing.T) {
	rules, err := Parse(sandbox.Network{
		Hosts:      []string{"Git.Example.test", "*.cdn.test", "mirror.test:8443", "localhost:4873", "[::1]:9000", "127.0.0.1"},
		Registries: []string{"http://127.0.0.1:3000/go"},
	})
	if err != nil {
		t.Fatal(err)
	}
	for hostPort, want := range map[string]bool{
		"git.example.test:443": true, "GIT.example.test.:80": true, "a.b.cdn.test:443": true, "mirror.test:8443": true,
		"git.example.test:22": false, "x.git.example.test:443": false, "git.example.test.evil.test:443": false,
		"cdn.test:443": false, "evilcdn.test:443": false, "mirror.test:443": false, "localhost:4874": false, "127.0.0.1:3000": false,
	} {
		host, port, _ := net.SplitHostPort(hostPort)
		e, _ := newEndpoint(host, port)
		if _, got := rules.allowsHost(e); got != want {
			t.Errorf("%s allowed: %t, want %t", hostPort, got, want)
		}
	}
	if diff := cmp.Diff([]string{"127.0.0.1:3000", "[::1]:9000", "localhost:4873"}, rules.Loopback()); diff != "" {
		t.Error(diff)
	}
	if reach, _ := rules.allowsHost(endpoint{"a.cdn.test", "443"}); reach != private {
		t.Error("a wildcard may resolve to the worker's loopback")
	}
	for _, bad := range []string{"", "*", "https://a.test", "a.test/x", "a.test:0", "a.test:x", "a b", "a,fork"} {
		if _, err := Parse(sandbox.Network{Hosts: []string{bad}}); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func TestAddressRules(t *testing.T) {
	for address, want := range map[string]zone{
		"203.0.113.7": public, "2001:db8::1": public,
		"10.1.2.3": private, "192.168.0.1": private, "100.64.0.1": private, "fd12::1": private,
		"127.0.0.2": loopback, "::1": loopback, "::ffff:127.0.0.1": loopback,
		"169.254.169.254": forbidden, "::ffff:169.254.169.254": forbidden, "fd00:ec2::254": forbidden,
		"fe80::1%eth0": forbidden, "0.0.0.0": forbidden, "::": forbidden, "224.0.0.1": forbidden,
	} {
		addr := netip.MustParseAddr(address)
		if got := zoneOf(addr); got != want {
			t.Errorf("%s is in zone %d, want %d", address, got, want)
		}
		for _, reach := range []zone{public, private, loopback} {
			err := dialer(reach).Control("tcp", netip.AddrPortFrom(addr, 443).String(), nil)
			if refused := errors.Is(err, errTooNear); refused != (want > reach) {
				t.Errorf("%s with reach %d: refused %t", address, reach, refused)
			}
		}
	}
}

func TestRegistryIsReadOnlyAndKeepsItsCredentials(t *testing.T) {
	var seen []string
	storage := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		seen = append(seen, "storage "+r.Method+" "+r.Header.Get("Authorization"))
	}))
	defer storage.Close()
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen = append(seen, "registry "+r.Method+" "+r.Header.Get("Authorization"))
		http.Redirect(w, r, storage.URL, http.StatusFound)
	}))
	defer registry.Close()
	rules, _ := Parse(sandbox.Network{Registries: []string{registry.URL}})
	session := new(Proxy).Start(t.Context(), rules, nil)
	defer session.Close()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	session.Serve(l)
	client := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: l.Addr().String()})}

	for _, c := range []struct {
		method, body string
		want         int
	}{{"GET", "", 200}, {"PUT", "package", 405}, {"GET", "smuggled", 405}, {"DELETE", "", 405}} {
		request, _ := http.NewRequestWithContext(t.Context(), c.method, registry.URL, strings.NewReader(c.body))
		request.Header.Set("Authorization", "made-up")
		reply, err := client.RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		_ = reply.Body.Close()
		if reply.StatusCode != c.want {
			t.Errorf("%s %q gave %d, want %d", c.method, c.body, reply.StatusCode, c.want)
		}
	}
	if diff := cmp.Diff([]string{"registry GET made-up", "storage GET "}, seen); diff != "" {
		t.Error(diff)
	}
}
