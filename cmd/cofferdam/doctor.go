package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/sandbox"
)

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run fixes, and say how to mend it if not",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var out strings.Builder
			healthy := examine(cmd, func(verdict, subject, detail string) {
				fmt.Fprintf(&out, "%-5s %-9s %s\n", verdict, subject, strings.ReplaceAll(detail, "\n", "\n                "))
			})
			if err := show(cmd, out.String()); err != nil || !healthy {
				return errFailed
			}
			return nil
		},
	}
}

// examine tries the real thing at each step. An ecosystem that does not work is
// only a warning, as long as another does.
func examine(cmd *cobra.Command, say func(verdict, subject, detail string)) (healthy bool) {
	check := func(subject, ifNot string, detail string, err error) bool {
		if err != nil {
			say(ifNot, subject, err.Error())
		} else {
			say("ok", subject, detail)
		}
		return err == nil
	}
	app, err := configure(cmd)
	if err == nil {
		err = addAgent(app, "")
	}
	if !check("settings", "FAIL", "all valid", err) {
		return false
	}
	ctx, driver := cmd.Context(), app.Driver
	git, err := probe(ctx, driver, sandbox.Network{}, []string{"git"}, "git", "--version")
	if !check("sandbox", "FAIL", "bubblewrap isolates, and runs "+git, err) ||
		!check("network", "FAIL", "the sandbox reaches an allowed host, and no other", probeNetwork(ctx, driver)) {
		return false
	}
	for _, eco := range app.Options.Ecosystems {
		detail, err := probeEcosystem(ctx, driver, eco)
		healthy = check(eco.Name(), "warn", detail, err) || healthy
	}
	if agent := app.Options.Agent; agent != nil {
		spec := sandbox.Spec{Name: "doctor", Tools: slices.Concat(agent.Tools(), app.Options.Tools)}
		err := sandbox.With(ctx, driver, spec, nil, func(box *sandbox.Sandbox) error { return agent.Install(ctx, box) })
		healthy = check("agent", "FAIL", "it installs in the sandbox; its key was not tried, which would cost money", err) && healthy
	}
	return healthy
}

func probe(ctx context.Context, driver sandbox.Driver, network sandbox.Network, tools []string, args ...string) (string, error) {
	var out sandbox.Output
	err := sandbox.With(ctx, driver, sandbox.Spec{Name: "doctor", Tools: tools, Lifetime: time.Minute}, nil, func(s *sandbox.Sandbox) (err error) {
		out, err = s.Run(ctx, sandbox.Command{Args: args, Network: network})
		return err
	})
	return strings.TrimSpace(out.Text), err
}

// probeNetwork has git ask a listener of our own for its branches, with and without leave.
func probeNetwork(ctx context.Context, driver sandbox.Driver) error {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	list := []string{"git", "ls-remote", server.URL}
	if _, err := probe(ctx, driver, sandbox.Network{Hosts: []string{server.Listener.Addr().String()}}, list[:1], list...); err != nil {
		return err
	}
	if _, err := probe(ctx, driver, sandbox.Network{}, list[:1], list...); err == nil {
		return errors.New("the sandbox reached a host that it was not allowed")
	}
	return nil
}

func probeEcosystem(ctx context.Context, driver sandbox.Driver, eco ecosystem.Driver) (string, error) {
	toolchain, err := eco.Toolchain(ctx)
	if err != nil {
		return "", fmt.Errorf("%w (needed only to fix %s projects)", err, eco.Name())
	}
	args := []string{"go", "env", "GOVERSION"}
	if eco.Name() == "npm" {
		args = []string{"npm", "--version"}
	}
	version, err := probe(ctx, driver, sandbox.Network{}, toolchain.Tools, args...)
	if err != nil {
		return "", fmt.Errorf("%w\nIf it needs files outside its own installation, list them in SANDBOX_LOCAL_READ_ONLY", err)
	}
	return fmt.Sprintf("%s runs in the sandbox, and may read %s", version, strings.Join(toolchain.Network.Registries, ", ")), nil
}
