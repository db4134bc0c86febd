package main

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
)

func TestOnlyASignedAlertOpensAPullRequest(t *testing.T) {
	testkit.Need(t, "bwrap", "socat", "git")
	proxy, hub := testkit.NewGoProxy(t), githubtest.New(t)
	proxy.Publish("example.test/lib", nil, "v1.0.0", "v1.0.1")
	proxy.Setenv()
	repo := hub.AddRepo("acme/app", proxy.App("example.test/lib", "v1.0.0").Dir)
	repo.SetAlerts(githubtest.Alert{Ecosystem: "go", Package: "example.test/lib", Manifest: "go.mod", Range: "< 1.0.1", Patched: "1.0.1"})
	s, err := newService(githubtest.Token, "made-up-secret", githubapi.Options{Host: hub.Host, CA: hub.CA, Clock: hub.Clock})
	testkit.Must(t, err)

	for _, c := range []struct {
		secret, event, action string
		status                int
	}{
		{"", "dependabot_alert", "created", http.StatusUnauthorized},
		{"another-secret", "dependabot_alert", "created", http.StatusUnauthorized},
		{"made-up-secret", "ping", "created", http.StatusNoContent},
		{"made-up-secret", "dependabot_alert", "dismissed", http.StatusNoContent},
		{"made-up-secret", "dependabot_alert", "created", http.StatusAccepted},
		{"made-up-secret", "dependabot_alert", "created", http.StatusAccepted},
	} {
		body := fmt.Sprintf(`{"action": %q, "repository": {"full_name": "acme/app"}}`, c.action)
		request, reply := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(body)), httptest.NewRecorder()
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set("X-GitHub-Event", c.event)
		if mac := hmac.New(sha256.New, []byte(c.secret)); c.secret != "" {
			mac.Write([]byte(body))
			request.Header.Set("X-Hub-Signature-256", fmt.Sprintf("sha256=%x", mac.Sum(nil)))
		}
		s.ServeHTTP(reply, request)
		testkit.Equal(t, reply.Code, c.status)
	}

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var tallies []string
	s.work(ctx, func(_ string, results []remediation.Result, err error) {
		testkit.Must(t, err)
		if tallies = append(tallies, remediation.Tally(results)); len(s.queue) == 0 {
			stop()
		}
	})
	testkit.Equal(t, tallies, []string{"1 fixed.", "1 skipped."})
	testkit.Equal(t, []any{len(repo.Pulls()), repo.Pulls()[0].Title}, []any{1, "Bump example.test/lib from v1.0.0 to v1.0.1"})
}
