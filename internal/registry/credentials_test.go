package registry_test

import (
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
)

func TestACredentialGoesOnlyToItsRegistrysPackages(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	testkit.Write(t, os.Getenv("HOME"), testkit.Files{".netrc": "machine other.test login x password y\nmachine r.test\n  login a\n  password b\ndefault login c password d\n"})
	credentials := slices.Concat(registry.InNetrc("https://r.test/go/"), registry.InNetrc("https://unknown.test"), registry.InURL("https://e:f@r.test/go/private"))
	for want, addresses := range map[string]string{
		"Basic YTpi": "https://r.test/go/m/@v/list https://R.test:443/go/leaf/-/leaf-1.0.0.tgz https://r.test/go/@acme%2fleaf",
		"Basic ZTpm": "https://r.test/go/private/m/",
		"": `http://r.test/go/m https://r.test:8443/go/m https://r.test/gopher/m https://unknown.test/m https://r.test/go/../admin https://r.test/go/%2e%2e/admin
			https://r.test/go/..;/admin https://r.test/go/%252e%252e/admin https://r.test/go/-/npm/v1/tokens https://r.test/go/auth/acme https://r.test/go//-/whoami`,
	} {
		for address := range strings.FieldsSeq(addresses) {
			u, _ := url.Parse(address)
			testkit.Equal(t, address+" "+sandbox.CredentialFor(credentials, u).Reveal(), address+" "+want)
		}
	}
}
