// Package githubapi is a careful connection to GitHub's REST API, for go-github.
//
// Start with [New]. Share one Client between all that use the same credentials:
// it makes repeated reads conditional, so that they cost no rate limit, paces
// writes, and pauses every caller when GitHub says to slow down. Credentials go
// to the API's own host alone, and redirects are not followed.
package githubapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/google/go-github/v66/github"

	"github.com/cofferdam/cofferdam/internal/trust"
	"github.com/cofferdam/cofferdam/internal/wait"
)

// Options configure a [Client]. A nil *Options means github.com.
type Options struct {
	// Host is "github.com", or an Enterprise Server's name with its port if it needs one.
	Host string
	// APIURL overrides the address that is derived from Host.
	APIURL string
	// Login is the account that the credentials act as. Empty means asking
	// GitHub, which cannot say for an installation token given as a plain [Token].
	Login string
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
	// Clock is for tests. Nil means real time.
	Clock Clock
	// Logger is told of pauses. Nil discards that.
	Logger *slog.Logger
}

// Clock tells the time and waits.
type Clock interface {
	Now() time.Time
	// Sleep returns after d, or with the context's error.
	Sleep(ctx context.Context, d time.Duration) error
}

type realClock struct{}

func (realClock) Now() time.Time { return time.Now() }

func (realClock) Sleep(ctx context.Context, d time.Duration) error { return wait.Sleep(ctx, d) }

// Client is one identity on one GitHub. It is safe for concurrent use.
type Client struct {
	opts Options
	base *url.URL
	// hostUnknown says that the API is not github.com's, and that no host was given.
	hostUnknown bool
	credentials Credentials
	network     http.RoundTripper
	cache       cache
	limiters    sync.Map // by the account that GitHub charges
	minted      sync.Map // by scope

	identifying sync.Mutex
}

var hostAndPort = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?$`)

// Validate reports a value that [New] would refuse.
func (o Options) Validate() error {
	_, err := o.apiURL()
	return err
}

func (o Options) apiURL() (*url.URL, error) {
	host := strings.ToLower(cmp.Or(o.Host, "github.com"))
	if !hostAndPort.MatchString(host) {
		return nil, errors.New("the GitHub host must be a bare name, such as github.com, and not a URL")
	}
	derived := "https://" + host + "/api/v3"
	if host == "github.com" || strings.HasSuffix(host, ".ghe.com") {
		derived = "https://api." + host
	}
	u, err := url.Parse(strings.TrimRight(cmp.Or(o.APIURL, derived), "/") + "/")
	if err != nil || u.User != nil || u.RawQuery != "" || !trust.Confidential(u) {
		return nil, errors.New("the API's address must be an https URL, or an http one on loopback, with no credentials in it")
	}
	return u, nil
}

// New returns a client. It makes no request.
func New(credentials Credentials, opts *Options) (*Client, error) {
	o := *cmp.Or(opts, &Options{})
	base, err := o.apiURL()
	if err != nil {
		return nil, err
	}
	if credentials == nil {
		return nil, errors.New("credentials are required")
	} else if token, ok := credentials.(static); ok && !tokenText.MatchString(token()) {
		return nil, errors.New("the token is empty, or holds a space or a character that no token has")
	}
	hostUnknown := o.Host == "" && base.Host != "api.github.com"
	o.Host, o.Logger = cmp.Or(o.Host, "github.com"), cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.Clock = cmp.Or[Clock](o.Clock, realClock{})
	return &Client{opts: o, base: base, hostUnknown: hostUnknown, credentials: credentials, network: trust.Transport(o.CA)}, nil
}

// Host returns the GitHub's host.
func (c *Client) Host() string { return c.opts.Host }

// Clock returns the client's clock.
func (c *Client) Clock() Clock { return c.opts.Clock }

// GitURL returns where git finds a repository. That is over https, unless the
// API itself is on the same host without it, as a local stand-in may be.
func (c *Client) GitURL(repo string) (*url.URL, error) {
	if c.hostUnknown {
		return nil, errors.New("the API's address is set and the GitHub host is not; set the host too, so that the token is not sent to another GitHub")
	}
	u := &url.URL{Scheme: "https", Host: c.opts.Host, Path: "/" + repo + ".git"}
	if strings.EqualFold(c.base.Host, c.opts.Host) {
		u.Scheme = c.base.Scheme
	}
	return u, nil
}

// REST returns go-github, acting within a scope: "owner/name" or an organisation.
func (c *Client) REST(scope string) *github.Client {
	return c.rest(&transport{client: c, scope: scope, account: c.credentials.account(scope), token: func(ctx context.Context) (string, error) {
		return c.Token(ctx, scope)
	}})
}

func (c *Client) rest(t http.RoundTripper) *github.Client {
	rest := github.NewClient(&http.Client{Transport: t, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }})
	rest.BaseURL, rest.UserAgent = new(*c.base), "cofferdam"
	return rest
}

// Token returns a token for a scope, good for at least a quarter of an hour.
func (c *Client) Token(ctx context.Context, scope string) (string, error) {
	return c.credentials.token(ctx, c, scope)
}

// Login returns the account that the client acts as.
func (c *Client) Login(ctx context.Context) (login string, err error) {
	c.identifying.Lock()
	defer c.identifying.Unlock()
	if c.opts.Login == "" {
		if login, err = c.credentials.login(ctx, c); err != nil || login == "" {
			return "", fmt.Errorf("asking GitHub whose credentials these are: %w", cmp.Or(err, errors.New("no name in the reply")))
		}
		c.opts.Login = login
	}
	return c.opts.Login, nil
}

// Download fetches a link that the API gave out, with no credentials. The caller closes the body.
func (c *Client) Download(ctx context.Context, link *url.URL) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, link.String(), nil)
	if err != nil {
		return nil, err
	}
	// Without an http.Client, whose errors would repeat the link and its signature.
	response, err := c.network.RoundTrip(request)
	if err == nil && response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, fmt.Errorf("%s answered %d", link.Host, response.StatusCode)
	}
	return response, err
}

// Status returns the HTTP status behind one of go-github's errors, or 0.
func Status(err error) int {
	if refused, ok := errors.AsType[*github.ErrorResponse](err); ok {
		return refused.Response.StatusCode
	}
	return 0
}

// All reads a listing to its end. An error on any page is the error of the whole.
func All[T any](list func(github.ListOptions) ([]T, *github.Response, error)) (all []T, err error) {
	for page := (github.ListOptions{PerPage: 100}); ; {
		items, response, err := list(page)
		if err != nil {
			return nil, err
		}
		if all = append(all, items...); response.NextPage == 0 {
			return all, nil
		}
		if response.NextPage <= page.Page {
			return nil, errors.New("GitHub's pages run in a circle")
		}
		page.Page = response.NextPage
	}
}
