package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/internal/settings"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/readonly"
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
		err = app.Agent(os.Getenv)
	}
	if !check("settings", "FAIL", "all valid", err) {
		return false
	}
	ctx, driver := cmd.Context(), app.Driver
	name, err := driver.(settings.Named).Name(ctx)
	var git string
	if err == nil {
		git, err = probe(ctx, driver, sandbox.Network{}, []string{"git"}, "git", "--version")
	}
	if !check("sandbox", "FAIL", name+", with "+git, err) ||
		!check("network", "FAIL", "the sandbox reaches an allowed host, and no other", probeNetwork(ctx, app)) {
		return false
	}
	for _, eco := range app.Options.Ecosystems {
		if _, isReadOnly := eco.(*readonly.Driver); isReadOnly {
			continue
		}
		detail, err := probeEcosystem(ctx, driver, eco)
		healthy = check(eco.Name(), "warn", detail, err) || healthy
	}
	if agent := app.Options.Agent; agent != nil {
		spec := agent.Sandbox(driver)
		spec.Name, spec.Tools = "doctor", append(spec.Tools, app.Options.Tools...)
		err := sandbox.With(ctx, driver, spec, nil, func(box *sandbox.Sandbox) error { return agent.Install(ctx, driver, box) })
		healthy = check("agent", "FAIL", "it installs in the sandbox; its key was not tried, which would cost money", err) && healthy
	}
	return healthy
}

func probe(ctx context.Context, driver sandbox.Driver, network sandbox.Network, tools []string, args ...string) (string, error) {
	var out sandbox.Output
	err := sandbox.With(ctx, driver, sandbox.Spec{Name: "doctor", Tools: tools}, nil, func(s *sandbox.Sandbox) (err error) {
		out, err = s.Run(ctx, sandbox.Command{Args: args, Network: network, Timeout: time.Minute})
		return err
	})
	return strings.TrimSpace(out.Text), err
}

// probeNetwork calls a listener of our own, with and without leave. A remote sandbox cannot, and calls a registry.
func probeNetwork(ctx context.Context, app *settings.App) error {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	call, leave := []string{"git", "ls-remote", server.URL}, sandbox.Network{Hosts: []string{server.Listener.Addr().String()}}
	if _, remote := app.Driver.(sandbox.Remote); remote {
		var toolchain ecosystem.Toolchain
		var err error
		for _, eco := range app.Options.Ecosystems {
			if toolchain, err = eco.Toolchain(ctx); err == nil {
				break
			}
		}
		if err != nil {
			return err
		}
		call, leave = []string{"curl", "-sSI", "--max-time", "10", toolchain.Network.Registries[0]}, toolchain.Network
	}
	if _, err := probe(ctx, app.Driver, leave, call[:1], call...); err != nil {
		return err
	}
	_, err := probe(ctx, app.Driver, sandbox.Network{CA: leave.CA}, call[:1], call...)
	if _, refused := errors.AsType[*sandbox.ExitError](err); refused {
		return nil
	} else if err == nil {
		return errors.New("the sandbox reached a host that it was not allowed")
	}
	return err
}

func probeEcosystem(ctx context.Context, driver sandbox.Driver, eco ecosystem.Driver) (string, error) {
	toolchain, err := eco.Toolchain(ctx)
	if err != nil {
		return "", fmt.Errorf("%w (needed only to fix %s projects)", err, eco.Name())
	}
	args := map[string][]string{"go": {"go", "env", "GOVERSION"}, "npm": {"npm", "--version"}, "pip": {"python3", "--version"}}[eco.Name()]
	version, err := probe(ctx, driver, sandbox.Network{}, toolchain.Tools, args...)
	if err != nil {
		return "", fmt.Errorf("%w\nIf, under bubblewrap, it needs files outside its own installation, list them in SANDBOX_LOCAL_READ_ONLY", err)
	}
	return fmt.Sprintf("%s runs in the sandbox, and may read %s", version, strings.Join(toolchain.Network.Registries, ", ")), nil
}
