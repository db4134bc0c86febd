package sandbox

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
)

// Network is an allow-list. The zero Network allows nothing.
type Network struct {
	// Hosts may be sent anything. Each is "name" (ports 80 and 443) or
	// "name:port"; a name may be "*.suffix".
	Hosts []string
	// Registries are the URLs of package registries. Their hosts may be read
	// from, and so may the storage hosts that they redirect to.
	Registries []string
	// Samples are URLs of downloads from those registries. A driver that cannot
	// follow redirects for the sandbox opens the hosts that these lead to.
	Samples []string
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
}

var hostEntry = regexp.MustCompile(`^((\*\.)?[\w-]+(\.[\w-]+)*|\[[0-9A-Fa-f:]+\])(:[1-9][0-9]{0,4})?$`)

// HostOf returns the entry of [Network.Hosts] that allows an http or https URL.
func HostOf(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
}

// With returns what n or other allows.
func (n Network) With(other Network) Network {
	return Network{
		Hosts: slices.Concat(n.Hosts, other.Hosts), Registries: slices.Concat(n.Registries, other.Registries),
		Samples: slices.Concat(n.Samples, other.Samples), CA: bytes.TrimSpace(slices.Concat(n.CA, []byte("\n"), other.CA)),
	}
}

// Validate reports a malformed entry.
func (n Network) Validate() error {
	for _, host := range n.Hosts {
		if !hostEntry.MatchString(host) {
			return fmt.Errorf("the allowed host %q is not a name, name:port or *.suffix", host)
		}
	}
	for i, registry := range n.Registries {
		if u, err := url.Parse(registry); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
			return fmt.Errorf("allowed registry %d is not an http or https URL", i+1)
		}
	}
	return nil
}
