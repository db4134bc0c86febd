package keyproxy

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"regexp"
	"sync/atomic"
	"time"
)

// Only these headers cross the proxy. Others could choose the account that pays, or tell of it.
var (
	requestHeaders = regexp.MustCompile(`^(Accept|User-Agent|Anthropic-(Version|Beta)|Openai-Beta|Originator|(X-)?Session-Id|X-App|X-(Codex|Stainless|Openai-Internal-Codex)-.*)$`)
	replyHeaders   = regexp.MustCompile(`^(Content-Type|Retry-After(-Ms)?|X-Should-Retry|(X-)?Request-Id|X-Codex-Turn-State)$`)
)

// relay sends a request upstream, streams the reply back, and returns what it used.
func (p *Proxy) relay(w http.ResponseWriter, r *http.Request, req request) count {
	ctx, cancel := context.WithTimeout(p.alive, replyTimeout)
	defer cancel()
	// A client that has stopped reading would otherwise hold the write for ever.
	client := http.NewResponseController(w)
	defer context.AfterFunc(ctx, func() { _ = client.SetWriteDeadline(time.Now()) })()

	var sent atomic.Bool
	reply, err := p.send(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { sent.Store(true) }}), r, req)
	if err != nil {
		refuse(w, http.StatusBadGateway, "api_error", p.secrets.String("the provider did not answer: "+err.Error()))
		if sent.Load() {
			return (&meter{failed: true}).total(req)
		}
		return count{}
	}
	defer func() { _ = reply.Body.Close() }()

	m := &meter{}
	switch status := reply.StatusCode; {
	case status == http.StatusUnauthorized:
		// The provider's own words quote a part of the key.
		refuse(w, status, "authentication_error", "the provider refused the real key")
	case status/100 == 3 || reply.Header.Get("Content-Encoding") != "":
		refuse(w, http.StatusBadGateway, "api_error", fmt.Sprintf("the provider answered %d with a redirect, or in an encoding that was not asked for", status))
	default:
		for name, values := range reply.Header {
			if replyHeaders.MatchString(name) {
				w.Header().Set(name, p.secrets.String(values[0]))
			}
		}
		w.WriteHeader(status)
		masked := p.secrets.Writer(patientWriter{w, client})
		if _, err := io.Copy(io.MultiWriter(m, masked), reply.Body); err != nil {
			m.failed = true
		}
		_ = masked.Close()
	}
	if reply.StatusCode/100 != 2 {
		return count{}
	}
	return m.total(req)
}

func (p *Proxy) send(ctx context.Context, r *http.Request, req request) (*http.Response, error) {
	address := p.opts.Upstream + string(req.api)
	if r.URL.Query().Get("beta") == "true" {
		address += "?beta=true"
	}
	out, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(req.body))
	if err != nil {
		return nil, err
	}
	for name, values := range r.Header {
		if requestHeaders.MatchString(name) {
			out.Header[name] = values
		}
	}
	out.Header.Set("Content-Type", "application/json")
	if key := p.opts.UpstreamKey.Reveal(); req.api == Messages {
		out.Header.Set("X-Api-Key", key)
	} else {
		out.Header.Set("Authorization", "Bearer "+key)
	}
	return p.transport.RoundTrip(out)
}

// patientWriter flushes each write, and never fails, so that a reply is metered
// to its end when the client has gone.
type patientWriter struct {
	w      io.Writer
	client *http.ResponseController
}

func (w patientWriter) Write(p []byte) (int, error) {
	if _, err := w.w.Write(p); err == nil {
		_ = w.client.Flush()
	}
	return len(p), nil
}
