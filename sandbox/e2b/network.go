package e2b

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cofferdam/cofferdam/sandbox"
)

// egressRules is a VM's way out. An update that left out the denial would clear it.
type egressRules struct {
	Allow []string `json:"allowOut,omitempty"`
	Deny  []string `json:"denyOut"`
}

func allowOnly(destinations []string) egressRules {
	return egressRules{Allow: destinations, Deny: []string{"0.0.0.0/0"}}
}

// network is what a VM's running commands are allowed, and what E2B was last told.
type network struct {
	mu      sync.Mutex
	needs   map[*sandbox.Network][]string
	applied []string
	// unsure says that an update failed, and may have taken effect.
	unsure bool
}

// allow opens the VM to what a command and those beside it may reach, and to
// nothing that an earlier one could. The caller owes release, whatever the error.
func (m *machine) allow(ctx context.Context, allowed sandbox.Network) (release func(), err error) {
	n := &m.network
	release = func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.needs, &allowed)
	}
	for _, sample := range allowed.Samples {
		allowed.Hosts = slices.Concat(allowed.Hosts, m.driver.storageHosts(ctx, sample))
	}
	own, err := destinations(allowed)
	if err != nil {
		return release, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.needs == nil {
		n.needs = map[*sandbox.Network][]string{}
	}
	n.needs[&allowed] = own
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(n.needs))...))))
	if !n.unsure && slices.Equal(all, n.applied) {
		return release, nil
	}
	_, err = m.driver.api.call(ctx, http.MethodPut, "/sandboxes/"+m.ID+"/network", allowOnly(all), nil)
	if n.applied, n.unsure = all, err != nil; err != nil {
		return release, fmt.Errorf("setting the sandbox's allow-list: %w", err)
	}
	return release, nil
}

// destinations spells an allow-list as E2B does: an address for all its ports, and a name for 80 and 443.
func destinations(allowed sandbox.Network) (list []string, err error) {
	entries := slices.Clone(allowed.Hosts)
	for _, registry := range allowed.Registries {
		u, err := url.Parse(registry)
		if err != nil {
			return nil, err
		}
		entries = append(entries, sandbox.HostOf(u))
	}
	for _, entry := range entries {
		host, port, err := net.SplitHostPort(strings.ToLower(entry))
		if err != nil {
			host, port = strings.Trim(strings.ToLower(entry), "[]"), "443"
		}
		switch addr, err := netip.ParseAddr(host); {
		case host == "localhost":
			list = append(list, "127.0.0.1")
		case err == nil && (addr.IsLoopback() || addr.IsGlobalUnicast()):
			list = append(list, addr.String())
		case err == nil:
			return nil, fmt.Errorf("%s cannot be allowed: cloud metadata services live at such addresses", entry)
		case port != "80" && port != "443":
			return nil, fmt.Errorf("E2B allows a name on ports 80 and 443 only, so it cannot allow %s", entry)
		default:
			list = append(list, host)
		}
	}
	return list, nil
}

// storageHosts follows a sample download's redirects, once. A registry that is down has none for now, and the download will say so.
func (d *Driver) storageHosts(ctx context.Context, sample string) (hosts []string) {
	if known, ok := d.storage.Load(sample); ok {
		return known.([]string)
	}
	follower := &http.Client{Transport: d.http.Transport, Timeout: 30 * time.Second, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		hosts = append(hosts, sandbox.HostOf(next.URL))
		// A registry can send the sandbox anywhere, but the worker only to itself.
		if next.URL.Host != via[0].URL.Host || len(via) > 5 {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, sample, nil)
	if err != nil {
		return nil
	}
	response, err := follower.Do(request)
	if err != nil {
		// Not an error, since another mirror may stand in for it.
		d.log.WarnContext(ctx, "finding where a registry keeps its files", "error", err)
		return nil
	}
	if _ = response.Body.Close(); response.StatusCode < http.StatusInternalServerError && response.StatusCode != http.StatusTooManyRequests {
		d.storage.Store(sample, hosts)
	}
	return hosts
}
