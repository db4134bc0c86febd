// Package trust decides which connections can be trusted.
package trust

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/netip"
	"net/url"
	"time"
)

// Transport trusts the system's authorities and those in the PEM bundles. Like
// the default transport, it honours the process's proxy settings.
func Transport(bundles ...[]byte) *http.Transport {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if extra := bytes.TrimSpace(bytes.Join(bundles, []byte("\n"))); len(extra) > 0 {
		var err error
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			config.RootCAs = x509.NewCertPool()
		}
		config.RootCAs.AppendCertsFromPEM(extra)
	}
	return &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		TLSClientConfig:       config,
		ForceAttemptHTTP2:     true,
		MaxIdleConnsPerHost:   16,
		IdleConnTimeout:       30 * time.Second,
		TLSHandshakeTimeout:   30 * time.Second,
		ResponseHeaderTimeout: 5 * time.Minute,
	}
}

// Confidential reports whether a token sent to u stays off the network in the clear.
func Confidential(u *url.URL) bool {
	addr, _ := netip.ParseAddr(u.Hostname())
	return u.Host != "" && (u.Scheme == "https" || u.Scheme == "http" && (addr.IsLoopback() || u.Hostname() == "localhost"))
}

// Client follows no redirect, which would take its credentials along, and fails a response past maxBody bytes. It waits for one as long as its caller does.
func Client(ca []byte, maxBody int64) *http.Client {
	transport := Transport(ca)
	transport.ResponseHeaderTimeout = 0
	return &http.Client{Transport: limited{transport, maxBody}, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

type limited struct {
	*http.Transport
	maxBody int64
}

func (l limited) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := l.Transport.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, l.maxBody)
	}
	return response, err
}
