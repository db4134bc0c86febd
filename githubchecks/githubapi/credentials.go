package githubapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/bradleyfalzon/ghinstallation/v2"
	"github.com/google/go-github/v66/github"
)

// renewBefore is how long a token must have left: enough for git to fetch with it.
const renewBefore = 15 * time.Minute

// Credentials are a [Token] or an [App]. They cannot be printed.
type Credentials interface {
	token(ctx context.Context, c *Client, scope string) (string, error)
	login(ctx context.Context, c *Client) (string, error)
	// account is whose rate limit a scope spends.
	account(scope string) string
}

var tokenText = regexp.MustCompile(`^[!-~]+$`)

// Token returns credentials that are one token, used for every repository.
func Token(value string) Credentials { return static(func() string { return value }) }

type static func() string

func (s static) token(context.Context, *Client, string) (string, error) { return s(), nil }

func (static) account(string) string { return "" }

func (static) login(ctx context.Context, c *Client) (string, error) {
	user, _, err := c.REST("").Users.Get(ctx, "")
	if Status(err) == http.StatusForbidden {
		err = fmt.Errorf("%w; for an installation token, set the login, such as github-actions[bot]", err)
	}
	return user.GetLogin(), err
}

// App returns the credentials of a GitHub App. A token is minted for each
// repository, good for that one alone, and renewed before it runs out.
func App(id int64, privateKeyPEM []byte) (Credentials, error) {
	if _, err := ghinstallation.NewAppsTransport(nil, id, privateKeyPEM); err != nil {
		return nil, errors.New("the App's private key is not an RSA key in PEM form")
	}
	return app(func(next http.RoundTripper) http.RoundTripper {
		signer, _ := ghinstallation.NewAppsTransport(next, id, privateKeyPEM)
		return signer
	}), nil
}

// app wraps a transport in one that signs as the App itself.
type app func(next http.RoundTripper) http.RoundTripper

func (a app) rest(c *Client) *github.AppsService {
	return c.rest(&transport{client: c, scope: "/app", account: "/app", next: a(c.network)}).Apps
}

func (app) account(scope string) string {
	owner, _, _ := strings.Cut(strings.ToLower(scope), "/")
	return owner
}

func (a app) login(ctx context.Context, c *Client) (string, error) {
	self, _, err := a.rest(c).Get(ctx, "")
	if self.GetSlug() == "" {
		return "", err
	}
	return self.GetSlug() + "[bot]", err
}

type mintedToken struct {
	sync.Mutex
	value   func() string
	expires time.Time
}

func (a app) token(ctx context.Context, c *Client, scope string) (string, error) {
	stored, _ := c.minted.LoadOrStore(strings.ToLower(scope), &mintedToken{})
	minted := stored.(*mintedToken)
	minted.Lock()
	defer minted.Unlock()
	if minted.expires.Sub(c.Clock().Now()) > renewBefore {
		return minted.value(), nil
	}

	apps, wanted := a.rest(c), &github.InstallationTokenOptions{}
	var installation *github.Installation
	var err error
	if owner, name, isRepo := strings.Cut(scope, "/"); isRepo {
		wanted.Repositories = []string{name}
		installation, _, err = apps.FindRepositoryInstallation(ctx, owner, name)
	} else {
		installation, _, err = apps.FindOrganizationInstallation(ctx, owner)
	}
	if Status(err) == http.StatusNotFound {
		return "", fmt.Errorf("the App is not installed on %s", scope)
	}
	var token *github.InstallationToken
	if err == nil {
		token, _, err = apps.CreateInstallationToken(ctx, installation.GetID(), wanted)
	}
	if err != nil {
		// Not wrapped: a 404 here must not pass for one of the request that needed the token.
		return "", fmt.Errorf("minting a token for %s: %s", scope, err.Error())
	}
	minted.value, minted.expires = token.GetToken, token.GetExpiresAt().Time
	return token.GetToken(), nil
}
