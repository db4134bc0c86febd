package egress

import (
	"bytes"
	"os"
	"path"

	"github.com/cofferdam/cofferdam/sandbox"
)

// ProxyHost is inside the sandbox, and is unusual so that it leaves 127.0.0.1
// free for mirrors and for the command's own servers.
const ProxyHost = "127.0.31.28"

// systemBundles are where systems keep their certificate authorities.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// WithSystem joins PEM bundles to the worker's own authorities.
func WithSystem(bundles ...[]byte) []byte {
	for _, name := range systemBundles {
		if system, err := os.ReadFile(name); err == nil {
			return bytes.Join(append(bundles, system), []byte("\n"))
		}
	}
	return bytes.Join(bundles, []byte("\n"))
}

// Bundle returns the certificates that a command must trust. With registries
// alone it meets only the proxy, and is spared parsing the rest.
func (p *Proxy) Bundle(authority *Authority, allowed sandbox.Network) []byte {
	if len(allowed.Hosts) == 0 {
		return authority.PEM()
	}
	return WithSystem(authority.PEM(), p.CA, allowed.CA)
}

// TrustEnv has the usual tools trust a bundle, which is alone in its directory.
func TrustEnv(bundle string) map[string]string {
	return map[string]string{
		"SSL_CERT_FILE": bundle, "SSL_CERT_DIR": path.Dir(bundle), "GIT_SSL_CAINFO": bundle,
		"NODE_EXTRA_CA_CERTS": bundle, "REQUESTS_CA_BUNDLE": bundle, "CURL_CA_BUNDLE": bundle,
	}
}

// Env is [TrustEnv], and sends those tools to a proxy at host:port.
func Env(bundle, proxy string) map[string]string {
	env := TrustEnv(bundle)
	for _, name := range []string{"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"} {
		env[name] = "http://" + proxy
	}
	return env
}
