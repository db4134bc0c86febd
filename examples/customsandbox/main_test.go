package main

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/sandboxtest"
)

func TestConformance(t *testing.T) {
	driver := limited{testkit.Driver(t, nil), 60, 16, slog.New(slog.DiscardHandler)}
	sandboxtest.Run(t, driver)
	sandboxtest.RunNetwork(t, driver)
}

func TestTheLimitsHold(t *testing.T) {
	driver := limited{testkit.Driver(t, nil), 1, 1, slog.New(slog.DiscardHandler)}
	for _, script := range []string{"while :; do :; done", "head -c 2000000 /dev/zero >large"} {
		testkit.ErrorSays(t, sandbox.With(t.Context(), driver, sandbox.Spec{}, nil, func(s *sandbox.Sandbox) error {
			_, err := s.Run(t.Context(), sandbox.Command{Args: []string{"sh", "-c", script}})
			return err
		}), "exited with code 1")
	}
}

func TestFix(t *testing.T) {
	testkit.Need(t, "bwrap", "socat", "git")
	proxy := testkit.NewGoProxy(t)
	proxy.Publish("example.test/lib", nil, "v1.0.0", "v1.0.1")
	proxy.Setenv()

	var logged strings.Builder
	report := strings.NewReader(`{"ecosystem": "go", "package": "example.test/lib", "patched_version": "1.0.1"}`)
	results, err := fix(t.Context(), proxy.App("example.test/lib", "v1.0.0").Dir, report, slog.New(slog.NewTextHandler(&logged, nil)))
	testkit.Must(t, err)
	testkit.Equal(t, remediation.Tally(results), "1 fixed.")
	testkit.Contains(t, logged.String(), "sandbox=trusted", "sandbox=work", proxy.URL)
}
