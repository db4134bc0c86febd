package egress

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cofferdam/cofferdam/sandbox"
)

var hostName = regexp.MustCompile(`^(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

// endpoint is a host, in lower case and without brackets, and a port.
type endpoint struct{ host, port string }

func (e endpoint) String() string { return net.JoinHostPort(e.host, e.port) }

// display leaves out the port of HTTPS, as people and Host headers do.
func (e endpoint) display() string { return strings.TrimSuffix(e.String(), ":443") }

func newEndpoint(host, port string) (endpoint, bool) {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	addr, addrErr := netip.ParseAddr(host)
	number, portErr := strconv.ParseUint(port, 10, 16)
	validHost := addrErr == nil && addr.Zone() == "" || len(host) <= 253 && hostName.MatchString(host)
	return endpoint{host, strconv.FormatUint(number, 10)}, validHost && portErr == nil && number != 0
}

func endpointOf(u *url.URL) (endpoint, bool) {
	defaultPort, web := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	e, ok := newEndpoint(u.Hostname(), cmp.Or(u.Port(), defaultPort))
	return e, ok && web
}

func (e endpoint) isLoopback() bool {
	addr, err := netip.ParseAddr(e.host)
	return e.host == "localhost" || err == nil && addr.IsLoopback()
}

// Rules is a parsed allow-list.
type Rules struct {
	hosts       []endpoint
	registries  map[endpoint]string // to the scheme
	credentials []sandbox.Credential
	ca          string
}

// Parse checks and parses an allow-list.
func Parse(network sandbox.Network) (Rules, error) {
	if err := network.Validate(); err != nil {
		return Rules{}, err
	}
	rules := Rules{registries: map[endpoint]string{}, credentials: network.Credentials, ca: string(network.CA)}
	for _, entry := range network.Hosts {
		host, port, err := net.SplitHostPort(entry)
		ports := []string{port}
		if err != nil {
			host, ports = strings.Trim(entry, "[]"), []string{"80", "443"}
		}
		for _, port := range ports {
			if e, ok := newEndpoint(host, port); ok {
				rules.hosts = append(rules.hosts, e)
			}
		}
	}
	for _, entry := range network.Registries {
		u, _ := url.Parse(entry)
		if e, ok := endpointOf(u); ok {
			rules.registries[e] = u.Scheme
		}
	}
	return rules, nil
}

// Loopback lists the allowed host:port pairs on the worker's own loopback.
// Clients do not send those to a proxy, so each needs a listener of its own.
// Privileged ports are left out, because a sandbox cannot listen on them.
func (r Rules) Loopback() []string {
	all := slices.Clone(r.hosts)
	for e := range r.registries {
		all = append(all, e)
	}
	var found []string
	for _, e := range all {
		if port, _ := strconv.Atoi(e.port); e.isLoopback() && port >= 1024 {
			found = append(found, e.String())
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// allowsHost says whether e is among the hosts, and how near it may resolve.
// The operator vouches for a name in full, but not for all that a wildcard covers.
func (r Rules) allowsHost(e endpoint) (zone, bool) {
	if slices.Contains(r.hosts, e) {
		return loopback, true
	}
	return private, slices.ContainsFunc(r.hosts, func(h endpoint) bool {
		suffix, wild := strings.CutPrefix(h.host, "*")
		return wild && h.port == e.port && strings.HasSuffix(e.host, suffix)
	})
}

// zone says how near to the worker an address is.
type zone int

const (
	public zone = iota
	private
	loopback
	// forbidden is never dialled: cloud metadata services live there.
	forbidden
)

var (
	sharedSpace = netip.MustParsePrefix("100.64.0.0/10")
	metadata    = []netip.Addr{netip.MustParseAddr("fd00:ec2::254"), netip.MustParseAddr("100.100.100.200")}
)

func zoneOf(addr netip.Addr) zone {
	switch addr = addr.Unmap().WithZone(""); {
	case addr.IsLoopback():
		return loopback
	case !addr.IsGlobalUnicast() || slices.Contains(metadata, addr):
		return forbidden
	case addr.IsPrivate() || sharedSpace.Contains(addr):
		return private
	}
	return public
}
