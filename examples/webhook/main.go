// Webhook is an HTTP service that fixes a repository when GitHub says that it has a new Dependabot alert.
// Point a webhook for the event dependabot_alert at it, with a secret.
//
//	GITHUB_TOKEN=… WEBHOOK_SECRET=… go run ./examples/webhook ADDRESS
package main

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	gogithub "github.com/google/go-github/v66/github"

	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/github"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

// service answers at once and fixes afterwards, since GitHub waits only ten seconds.
// Its queue dies with it; for one that does not, see examples/embedworker.
type service struct {
	fixer  *remediation.Fixer
	secret []byte
	queue  chan string
}

func newService(token, secret string, opts githubapi.Options) (*service, error) {
	if secret == "" {
		return nil, errors.New("the webhook needs a secret")
	}
	api, err := githubapi.New(githubapi.Token(token), &opts)
	if err != nil {
		return nil, err
	}
	hub, err := github.New(api, nil)
	if err != nil {
		return nil, err
	}
	sandboxes, err := local.New(&local.Options{CA: opts.CA})
	if err != nil {
		return nil, err
	}
	fixer, err := remediation.New(sandboxes, &remediation.Options{Forge: hub})
	return &service{fixer, []byte(secret), make(chan string, 1000)}, err
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1<<20)
	payload, err := gogithub.ValidatePayload(r, s.secret)
	if err != nil {
		http.Error(w, "not signed with the secret", http.StatusUnauthorized)
		return
	}
	event, _ := gogithub.ParseWebHook(gogithub.WebHookType(r), payload)
	alert, _ := event.(*gogithub.DependabotAlertEvent)
	if !slices.Contains([]string{"created", "reopened", "auto_reopened", "reintroduced"}, alert.GetAction()) {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	select {
	case s.queue <- alert.GetRepo().GetFullName():
		w.WriteHeader(http.StatusAccepted)
	default:
		http.Error(w, "too much is waiting", http.StatusServiceUnavailable)
	}
}

// work asks for all of a repository's alerts, so that one fix answers every advisory
// of its package. An event that is sent twice finds its pull request open.
func (s *service) work(ctx context.Context, report func(repo string, results []remediation.Result, err error)) {
	for {
		select {
		case <-ctx.Done():
			return
		case repo := <-s.queue:
			alerts, unread := s.fixer.Alerts(ctx, repo)
			results, err := s.fixer.Fix(ctx, remediation.Request{Repo: repo, Findings: alerts})
			report(repo, results, errors.Join(unread, err))
		}
	}
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: webhook ADDRESS")
	}
	s, err := newService(os.Getenv("GITHUB_TOKEN"), os.Getenv("WEBHOOK_SECRET"), githubapi.Options{})
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: os.Args[1], Handler: s, ReadTimeout: 10 * time.Second}
	go func() { log.Fatal(server.ListenAndServe()) }()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	s.work(ctx, func(repo string, results []remediation.Result, err error) {
		for _, r := range results {
			slog.Info(string(r.Status), "repo", repo, "package", r.Package, "pull_request", r.PRURL, "error", r.Error)
		}
		if err != nil {
			slog.Error("not all was fixed", "repo", repo, "error", err)
		}
	})
}
