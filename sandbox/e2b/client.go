package e2b

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/internal/plaintext"
	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/internal/wait"
	"github.com/cofferdam/cofferdam/sandbox"
)

const (
	maxReply = 8 << 20
	// callTimeout bounds one call of the control plane, and patience all the waiting for room in it.
	callTimeout = 2 * time.Minute
	patience    = 10 * time.Minute
)

// client calls the control plane, or one sandbox's envd.
type client struct {
	sandbox.Endpoint
	http *http.Client
	log  *slog.Logger
}

func (d *Driver) client(at sandbox.Endpoint) *client {
	at.URL = strings.TrimRight(at.URL, "/")
	return &client{at, d.http, d.log}
}

// refusal is a reply that is not a success.
type refusal struct {
	status  int
	Message string `json:"message"`
	Code    string `json:"error_code"`
}

func (r *refusal) Error() string {
	return fmt.Sprintf("E2B answered %d %s: %s", r.status, http.StatusText(r.status), r.Message)
}

// refused reports whether err is a refusal with one of the statuses.
func refused(err error, statuses ...int) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && slices.Contains(statuses, r.status)
}

// undone reports whether err shows that a request had no effect.
func undone(err error) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && (r.status < http.StatusInternalServerError || r.Code == "sandbox_capacity_unavailable")
}

// Do sends a request with the credentials, and turns any reply but a success
// into a [*refusal]. One that there was no room for is sent again, since it did nothing.
func (c *client) Do(request *http.Request) (*http.Response, error) {
	ctx, credentials := request.Context(), redact.Set{}
	request = request.Clone(ctx)
	for name, value := range c.Headers {
		request.Header.Set(name, value)
	}
	for name, secret := range c.SecretHeaders {
		request.Header.Set(name, secret.Reveal())
		credentials = credentials.With(secret.Reveal())
	}
	for backoff, waited := time.Second, time.Duration(0); ; backoff = min(2*backoff, 30*time.Second) {
		response, err := c.http.Do(request)
		if err != nil || response.StatusCode/100 == 2 {
			return response, err
		}
		r := readRefusal(response, credentials)
		pause := backoff/2 + rand.N(backoff)
		if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 31); err == nil {
			pause = max(time.Duration(seconds)*time.Second, backoff/10)
		}
		if noRoom := r.status == http.StatusTooManyRequests || r.status == http.StatusServiceUnavailable && undone(r); !noRoom || request.Body != nil && request.GetBody == nil {
			return nil, r
		} else if waited += pause; waited > patience {
			return nil, fmt.Errorf("no room within the limit of %s: %w", patience, r)
		}
		c.log.InfoContext(ctx, "waiting for room at E2B", "reason", r.Message)
		if err := wait.Sleep(ctx, pause); err != nil {
			return nil, errors.Join(err, r)
		}
		if request.GetBody != nil {
			if request.Body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

func readRefusal(response *http.Response, credentials redact.Set) *refusal {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10))
	_ = response.Body.Close()
	r := &refusal{status: response.StatusCode}
	_ = json.Unmarshal(body, r)
	r.Message = plaintext.Cut(credentials.String(strings.TrimSpace(plaintext.Clean(cmp.Or(r.Message, string(body))))), 300)
	return r
}

// call makes one JSON call. in and out may be nil. A POST is never repeated when
// its fate is unknown; the other methods are safe to.
func (c *client) call(ctx context.Context, method, path string, in, out any) (header http.Header, err error) {
	var body []byte
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return nil, err
		}
	}
	err = wait.Retry(ctx, func() (passing bool, err error) {
		header, err = c.callOnce(ctx, method, path, body, out)
		return method != http.MethodPost && (!undone(err) || refused(err, http.StatusConflict)), err
	})
	return header, err
}

func (c *client) callOnce(ctx context.Context, method, path string, body []byte, out any) (http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	bounded := *c
	bounded.http = &http.Client{Transport: c.http.Transport, CheckRedirect: c.http.CheckRedirect, Timeout: callTimeout}
	response, err := bounded.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if out != nil {
		if err := json.NewDecoder(io.LimitReader(response.Body, maxReply)).Decode(out); err != nil {
			return nil, fmt.Errorf("reading E2B's reply: %w", err)
		}
	}
	return response.Header, nil
}
