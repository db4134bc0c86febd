package sandbox

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Network is an allow-list. The zero Network allows nothing.
type Network struct {
	// Hosts may be sent anything. Each is "name" (ports 80 and 443) or
	// "name:port"; a name may be "*.suffix".
	Hosts []string
	// Registries are the URLs of package registries. Their hosts may be read
	// from, and so may the storage hosts that they redirect to.
	Registries []string
	// Credentials are added to reads of those registries on their way out, and never enter
	// the sandbox. A [Remote] driver is not on that way, and so sends none.
	Credentials []Credential
	// Samples are URLs of downloads from those registries. A driver that cannot
	// follow redirects for the sandbox opens the hosts that these lead to.
	Samples []string
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
}

// Credential is how to log in to a registry.
type Credential struct {
	// URL is the registry's. The credential goes with requests for what is below it.
	URL string
	// Authorization is the value of that header.
	Authorization Secret
}

// accounts are the paths below a registry that tell of the account, and may give its tokens.
var accounts = regexp.MustCompile(`(?i)^(-|auth|api/(security|npm/auth)|access|service)(/|$)`)

// CredentialFor returns the Authorization of the most specific credential for a package's URL. It is zero if there is none.
func CredentialFor(credentials []Credential, u *url.URL) (found Secret) {
	longest := -1
	for _, c := range credentials {
		base, err := url.Parse(c.URL)
		if err != nil || base.Scheme != u.Scheme || !strings.EqualFold(HostOf(base), HostOf(u)) {
			continue
		}
		rest, isBelow := strings.CutPrefix(u.Path, strings.TrimSuffix(base.Path, "/")+"/")
		isPlain := fs.ValidPath(strings.TrimSuffix(rest, "/")) && !strings.ContainsAny(rest, `;%\`)
		if isBelow && isPlain && !accounts.MatchString(rest) && len(base.Path) > longest {
			found, longest = c.Authorization, len(base.Path)
		}
	}
	return found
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
		Credentials: slices.Concat(n.Credentials, other.Credentials), Samples: slices.Concat(n.Samples, other.Samples), CA: bytes.TrimSpace(slices.Concat(n.CA, []byte("\n"), other.CA)),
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
