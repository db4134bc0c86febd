package githubapi_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-github/v66/github"

	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/openapi"
)

func newServer(t *testing.T) *githubtest.Server {
	server, project := openapi.NewServer(t), testkit.NewRepo(t, nil).Commit(nil)
	server.AddRepo("acme/web", project.Dir)
	server.AddRepo("acme/app", project.Dir).AddPull(githubtest.Pull{Author: "someone", Head: "trunk"})
	return server
}

func read(ctx context.Context, client *githubapi.Client, scope, name string) error {
	_, _, err := client.REST(scope).Repositories.Get(ctx, "acme", name)
	return err
}

func write(ctx context.Context, client *githubapi.Client) error {
	_, _, err := client.REST("acme/app").Issues.CreateComment(ctx, "acme", "app", 1, &github.IssueComment{Body: new("Hello")})
	return err
}

// first has the first n requests go wrong.
func first(n int, fault githubtest.Fault) func(githubtest.Call) *githubtest.Fault {
	return func(githubtest.Call) *githubtest.Fault {
		if n--; n >= 0 {
			return &fault
		}
		return nil
	}
}

// times returns when each request came, in seconds from the first.
func times(server *githubtest.Server) (seconds []int) {
	calls := server.Calls()
	for _, call := range calls {
		seconds = append(seconds, int(call.Time.Sub(calls[0].Time).Seconds()))
	}
	return seconds
}

func TestLimitsAndErrors(t *testing.T) {
	const secondary = "You have exceeded a secondary rate limit"
	for name, c := range map[string]struct {
		faults  func(githubtest.Call) *githubtest.Fault
		isWrite bool
		times   []int
		fails   bool
	}{
		"Retry-After is obeyed":          {first(1, githubtest.Fault{Status: 403, Header: http.Header{"Retry-After": {"60"}}}), false, []int{0, 60}, false},
		"without it, a minute and more":  {first(2, githubtest.Fault{Status: 403, Message: secondary}), false, []int{0, 60, 180}, false},
		"a throttled write is repeated":  {first(1, githubtest.Fault{Status: 429}), true, []int{0, 60}, false},
		"a limit that never ends":        {first(99, githubtest.Fault{Status: 429}), false, []int{0, 60, 180, 420, 900, 1860}, true},
		"no permission is not retried":   {first(1, githubtest.Fault{Status: 403, Message: "Resource not accessible"}), false, []int{0}, true},
		"a failed read is repeated":      {first(2, githubtest.Fault{Status: 502}), false, []int{0, 1, 3}, false},
		"a failed write is not":          {first(1, githubtest.Fault{Status: 502}), true, []int{0}, true},
		"nor is one whose reply is lost": {first(1, githubtest.Fault{Drop: true}), true, []int{0}, true},
	} {
		t.Run(name, func(t *testing.T) {
			server := newServer(t)
			server.SetFaults(c.faults)
			var err error
			if c.isWrite {
				err = write(t.Context(), server.Client(nil))
			} else {
				err = read(t.Context(), server.Client(nil), "acme/app", "app")
			}
			testkit.Equal(t, times(server), c.times)
			testkit.Equal(t, err != nil, c.fails)
		})
	}
}

// heldClock reports each sleep, and makes it last until the context ends.
type heldClock struct {
	*githubtest.Clock
	sleeps chan time.Duration
}

func (c heldClock) Sleep(ctx context.Context, d time.Duration) error {
	c.sleeps <- d
	<-ctx.Done()
	return ctx.Err()
}

func TestLimitPausesEveryCallerOfTheToken(t *testing.T) {
	server := newServer(t)
	server.SetFaults(first(1, githubtest.Fault{Status: 403, Header: http.Header{"Retry-After": {"60"}}}))
	clock := heldClock{server.Clock, make(chan time.Duration)}
	token := githubapi.Token(githubtest.Token)
	client, err := githubapi.New(token, &githubapi.Options{Host: server.Host, CA: server.CA, Clock: clock})
	testkit.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for _, call := range []func() error{
		func() error { return read(ctx, client, "acme/app", "app") },
		func() error { return read(ctx, client, "acme/web", "web") },
		func() error { return write(ctx, client) },
	} {
		callers.Go(func() { testkit.ErrorSays(t, call(), "canceled") })
		testkit.Equal(t, <-clock.sleeps, time.Minute)
	}
	cancel()
	callers.Wait()
	testkit.Equal(t, len(server.Calls()), 1)
}

func TestSpentQuotaWaitsForTheReset(t *testing.T) {
	server := newServer(t)
	server.RateLimit = 1
	client := server.Client(nil)
	testkit.Must(t, read(t.Context(), client, "acme/app", "app"), read(t.Context(), client, "acme/web", "web"))
	// A client that has not seen the quota run out learns of it from the refusal.
	testkit.Must(t, read(t.Context(), server.Client(nil), "acme/app", "app"))
	testkit.Equal(t, times(server), []int{0, 3601, 3601, 7202})
}

func TestWritesArePaced(t *testing.T) {
	server := newServer(t)
	client := server.Client(nil)
	var writers sync.WaitGroup
	for range 3 {
		writers.Go(func() { testkit.Equal(t, write(t.Context(), client), nil) })
	}
	writers.Wait()
	testkit.Equal(t, times(server), []int{0, 1, 2})
}

func TestTokenIsNotRedirectedOrRepeated(t *testing.T) {
	server, other := newServer(t), newServer(t)
	client := server.Client(nil)
	server.SetFaults(first(1, githubtest.Fault{Status: 301, Message: "moved, " + githubtest.Token, Header: http.Header{"Location": {other.URL + "/api/v3/user"}}}))
	testkit.ErrorSays(t, read(t.Context(), client, "acme/app", "app"), "301 moved, [redacted]")
	request, _ := client.REST("").NewRequest("GET", other.URL+"/api/v3/user", nil)
	_, err := client.REST("").Do(t.Context(), request, nil)
	testkit.ErrorSays(t, err, "is not the configured GitHub")
	testkit.Equal(t, len(other.Calls()), 0)
	if printed := fmt.Sprintf("%+v %#v", client, client); strings.Contains(printed, githubtest.Token) {
		t.Error("the token can be printed")
	}
}

func TestAppTokensArePerRepositoryAndRenewed(t *testing.T) {
	server, ctx := newServer(t), t.Context()
	app, err := githubapi.App(server.AddApp("fixer", "acme"))
	testkit.Must(t, err)
	client := server.Client(app)
	login, err := client.Login(ctx)
	testkit.Equal(t, login, "fixer[bot]")
	testkit.Must(t, err, read(ctx, client, "acme/app", "app"), read(ctx, client, "acme", "web"))
	testkit.Equal(t, githubapi.Status(read(ctx, client, "acme/app", "web")), http.StatusNotFound)
	err = read(ctx, client, "other/app", "app")
	testkit.ErrorSays(t, err, "the App is not installed on other/app")
	testkit.Equal(t, githubapi.Status(err), 0)

	var tokens []string
	for range 3 {
		token, err := client.Token(ctx, "acme/app")
		testkit.Must(t, err, server.Clock.Sleep(ctx, 25*time.Minute), read(ctx, client, "acme/app", "app"))
		tokens = append(tokens, token)
	}
	if tokens[0] != tokens[1] || tokens[1] == tokens[2] {
		t.Error("want a token kept for 25 minutes, and renewed by 50")
	}

	plain := githubapi.Token(tokens[2])
	_, err = server.Client(plain).Login(ctx)
	testkit.ErrorSays(t, err, "for an installation token, set the login")
}

func TestAddresses(t *testing.T) {
	token := githubapi.Token("made-up")
	for want, opts := range map[string]githubapi.Options{
		"https://api.github.com/ https://github.com/a/b.git":                      {},
		"https://hub.example.test/api/v3/ https://hub.example.test/a/b.git":       {Host: "hub.example.test"},
		"https://api.acme.ghe.com/ https://acme.ghe.com/a/b.git":                  {Host: "acme.ghe.com"},
		"https://gateway.example.test/hub/ https://hub.example.test:8443/a/b.git": {Host: "hub.example.test:8443", APIURL: "https://gateway.example.test/hub"},
	} {
		client, err := githubapi.New(token, &opts)
		testkit.Must(t, err)
		git, err := client.GitURL("a/b")
		testkit.Must(t, err)
		testkit.Equal(t, fmt.Sprint(client.REST("").BaseURL, " ", git), want)
	}
	client, _ := githubapi.New(token, &githubapi.Options{APIURL: "https://hub.example.test/api/v3"})
	_, err := client.GitURL("a/b")
	testkit.ErrorSays(t, err, "set the host too")
	testkit.ErrorSays(t, githubapi.Options{Host: "https://github.com"}.Validate(), "bare name")
	testkit.ErrorSays(t, githubapi.Options{APIURL: "http://hub.example.test"}.Validate(), "must be an https URL")
}
