// Package registry reads from package registries on the worker's behalf.
package registry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/trust"
	"github.com/cofferdam/cofferdam/internal/wait"
	"github.com/cofferdam/cofferdam/sandbox"
)

const (
	maxReply = 500 << 20 // the largest module that Go allows
	// remember lets a run's plan and proof share replies, and is short enough
	// that a long-lived worker sees new releases.
	remember      = time.Minute
	maxRemembered = 32 << 20
)

// ErrNotFound is a registry's clear answer that it lacks something.
var ErrNotFound = errors.New("not found")

// ErrUnavailable is any other failure to get an answer.
var ErrUnavailable = errors.New("cannot read")

// Client makes GET requests, and shares their replies for a short while.
type Client struct {
	http        *http.Client
	accept      string
	credentials []sandbox.Credential
	replies     sync.Map // URL to *reply
}

type reply struct {
	fetching wait.Slots
	done     bool
	body     []byte
	err      error
}

// New returns a client that sends accept as its Accept header, and trusts the
// PEM bundles besides the system's authorities.
func New(accept string, ca ...[]byte) *Client {
	return &Client{accept: accept, http: &http.Client{Transport: trust.Transport(ca...)}}
}

// As has c log in to registries, and returns it.
func (c *Client) As(credentials []sandbox.Credential) *Client {
	c.credentials = credentials
	c.http.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		if c.authorize(next); len(via) >= 10 {
			return errors.New("too many redirects")
		}
		return nil
	}
	return c
}

func (c *Client) authorize(request *http.Request) {
	request.Header.Del("Authorization")
	if secret := sandbox.CredentialFor(c.credentials, request.URL); !secret.IsZero() {
		request.Header.Set("Authorization", secret.Reveal())
	}
}

// Post sends JSON that only asks, and so may be repeated.
func (c *Client) Post(ctx context.Context, address string, question []byte) ([]byte, error) {
	return c.retry(ctx, address, question)
}

// Get returns the body at address. The caller must not change it.
func (c *Client) Get(ctx context.Context, address string) ([]byte, error) {
	stored, known := c.replies.LoadOrStore(address, &reply{fetching: make(wait.Slots, 1)})
	r := stored.(*reply)
	if !known {
		time.AfterFunc(remember, func() { c.replies.CompareAndDelete(address, r) })
	}
	done, err := r.fetching.Take(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	if r.done {
		return r.body, r.err
	}
	body, err := c.retry(ctx, address, nil)
	if (err == nil || errors.Is(err, ErrNotFound)) && len(body) <= maxRemembered {
		r.done, r.body, r.err = true, body, err
	}
	return body, err
}

func (c *Client) retry(ctx context.Context, address string, question []byte) (body []byte, err error) {
	err = wait.Retry(ctx, func() (passing bool, err error) {
		body, passing, err = c.fetch(ctx, address, question)
		return passing, err
	})
	switch {
	case err == nil:
		return body, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case errors.Is(err, ErrNotFound):
		return nil, fmt.Errorf("reading %s: %w", address, err)
	}
	return nil, fmt.Errorf("%w %s: %w", ErrUnavailable, address, err)
}

// fetch also says whether a failure may pass.
func (c *Client) fetch(ctx context.Context, address string, question []byte) (body []byte, passing bool, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, bytes.NewReader(question))
	if err != nil {
		return nil, false, err
	}
	if c.authorize(request); question != nil {
		request.Method = http.MethodPost
		request.Header.Set("Content-Type", "application/json")
	}
	request.Header.Set("Accept", c.accept)
	response, err := c.http.Do(request)
	if err != nil {
		return nil, true, errors.Unwrap(err)
	}
	defer func() { _ = response.Body.Close() }()
	switch status := response.StatusCode; status {
	case http.StatusOK:
		body, err = capped.ReadAll(response.Body, maxReply)
		_, tooLarge := errors.AsType[*capped.Error](err)
		return body, !tooLarge, err
	case http.StatusNotFound, http.StatusGone:
		return nil, false, ErrNotFound
	case http.StatusUnauthorized:
		return nil, false, errors.New("the registry wants credentials, and none that it takes are in its URL, ~/.npmrc or ~/.netrc")
	default:
		return nil, status >= 500 || status == http.StatusTooManyRequests, fmt.Errorf("status %d %s", status, http.StatusText(status))
	}
}

// CleanURL checks a registry's address, and drops its credentials and final slash.
func CleanURL(address string) (string, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return "", errors.New("not an http or https URL")
	}
	u.User = nil
	return strings.TrimRight(u.String(), "/"), nil
}

// Ask runs one of the operator's own tools to learn its configuration. It runs
// in the root directory, where no project can configure it.
func Ask(ctx context.Context, program string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	// Node.js would spend a quarter of its time on certificates that it will not use.
	// pip would break an address across lines.
	cmd.Dir, cmd.Env = "/", append(cmd.Environ(), "NODE_EXTRA_CA_CERTS=", "COLUMNS=2000")
	complaint := &capped.Tail{Limit: 500}
	cmd.Stderr = complaint
	out, err := cmd.Output()
	if errors.Is(err, exec.ErrNotFound) {
		return nil, fmt.Errorf("%s is not on PATH; install it", program)
	} else if err != nil {
		return nil, fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, strings.TrimSpace(complaint.String()))
	}
	return out, nil
}
