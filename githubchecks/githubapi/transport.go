package githubapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/redact"
)

const (
	requestTimeout = 30 * time.Second
	maxReply       = 64 << 20
	readAttempts   = 3
	maxPauses      = 5
)

// transport is everything between go-github and the network, for one scope.
type transport struct {
	client         *Client
	scope, account string
	// token authorises requests, unless next signs them.
	token func(context.Context) (string, error)
	next  http.RoundTripper
}

// reply is a response that has been read.
type reply struct {
	status int
	header http.Header
	body   []byte
}

// RoundTrip repeats a read that failed, and any request that was only throttled.
// It never repeats a write that may have been carried out.
func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	c, ctx := t.client, request.Context()
	if request.Body != nil {
		defer func() { _ = request.Body.Close() }()
	}
	if request.URL.Scheme != c.base.Scheme || request.URL.Host != c.base.Host {
		return nil, fmt.Errorf("%s is not the configured GitHub", request.URL.Host)
	}
	stored, _ := c.limiters.LoadOrStore(t.account, newLimiter(c.Clock()))
	limiter, isRead := stored.(*limiter), request.Method == http.MethodGet
	for failures, pauses := 0, 0; ; {
		done, err := limiter.enter(ctx, !isRead)
		if err != nil {
			return nil, err
		}
		r, err := t.exchange(request)
		pause, refused := limiter.observe(r, pauses)
		if done(); pause > 0 {
			c.opts.Logger.WarnContext(ctx, "pausing for GitHub's rate limit", "for", pause.Round(time.Second))
		}
		_, noToken := errors.AsType[*tokenError](err)
		switch {
		case refused && pauses < maxPauses:
			pauses++
		case isRead && !noToken && ctx.Err() == nil && (err != nil || r.status >= 500) && failures+1 < readAttempts:
			if failures++; c.Clock().Sleep(ctx, time.Duration(failures)*time.Second) != nil {
				return nil, context.Cause(ctx)
			}
		case err != nil:
			return nil, err
		default:
			// go-github would refuse later requests by itself, where the limiter waits.
			r.header.Del("X-RateLimit-Reset")
			r.header.Del("Retry-After")
			return &http.Response{
				StatusCode: r.status, Status: fmt.Sprint(r.status, " ", http.StatusText(r.status)),
				Header: r.header, Body: io.NopCloser(bytes.NewReader(r.body)), Request: request,
			}, nil
		}
	}
}

type tokenError struct{ error }

// exchange makes one attempt.
func (t *transport) exchange(original *http.Request) (r reply, err error) {
	token := ""
	if t.token != nil {
		if token, err = t.token(original.Context()); err != nil {
			return r, &tokenError{err}
		}
	}
	ctx, cancel := context.WithTimeoutCause(original.Context(), requestTimeout, fmt.Errorf("timed out at the request's limit of %s", requestTimeout))
	defer cancel()
	request := original.Clone(ctx)
	if original.GetBody != nil {
		request.Body, _ = original.GetBody()
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	key := strings.ToLower(t.scope) + " " + request.URL.String()
	known, isKnown := t.client.cache.get(key)
	if isKnown = isKnown && request.Method == http.MethodGet; isKnown {
		request.Header.Set("If-None-Match", known.header.Get("ETag"))
	}

	response, err := cmp.Or(t.next, t.client.network).RoundTrip(request)
	if err == nil {
		defer func() { _ = response.Body.Close() }()
		r = reply{status: response.StatusCode, header: response.Header}
		r.body, err = capped.ReadAll(response.Body, maxReply)
	}
	switch {
	case err != nil:
		return reply{}, cmp.Or(context.Cause(ctx), err)
	case r.status == http.StatusNotModified && isKnown:
		// The body of a full page stays the same when a further page appears.
		r.header.Set("Link", cmp.Or(r.header.Get("Link"), known.header.Get("Link")))
		r.status, r.body = http.StatusOK, known.body
	case r.status == http.StatusOK && request.Method == http.MethodGet && len(bytes.TrimSpace(r.body)) == 0:
		// go-github would take this for an empty list.
		return reply{}, errors.New("GitHub's reply is empty")
	case r.status == http.StatusOK && request.Method == http.MethodGet && r.header.Get("ETag") != "":
		t.client.cache.put(key, reply{header: http.Header{"Etag": r.header.Values("ETag"), "Link": r.header.Values("Link")}, body: r.body})
	case r.status >= 300:
		r.body = []byte(redact.Set{}.With(token).String(string(r.body)))
	}
	return r, nil
}
