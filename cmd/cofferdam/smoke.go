package main

import (
	"cmp"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/internal/settings"
	"github.com/cofferdam/cofferdam/sandbox"
)

func smokeCommand() *cobra.Command {
	var fork, proxy bool
	cmd := &cobra.Command{
		Use:   "smoke OWNER/NAME",
		Short: "Prove that the sandboxes and the credentials work, by pushing and deleting a branch",
		Long: `Prove that the sandboxes and the credentials work, by pushing and deleting a branch.

Cloning a public repository proves nothing about a token, so this pushes. It
opens no pull request, and ends in SMOKE PASS.

With --proxy it first starts the agent's key proxy, and reaches that from another
sandbox. No model is called, and OWNER/NAME may then be left out.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && !proxy {
				return errors.New("name a repository as OWNER/NAME, or give --proxy")
			}
			app, err := configure(cmd)
			if err != nil {
				return err
			} else if len(args) > 0 && app.GitHub.API == nil {
				return settings.ErrNoCredentials
			}
			app.GitHub.Forge.Fork = app.GitHub.Forge.Fork || fork
			fixer, err := app.Fixer()
			if err == nil && proxy {
				if err = app.Agent(withAgent); err == nil {
					app.Options.Logger.InfoContext(cmd.Context(), "starting the key proxy, and calling it from a work sandbox")
					err = app.Options.Agent.ProbeProxy(cmd.Context(), app.Driver)
				}
			}
			if err == nil && len(args) > 0 {
				err = fixer.Smoke(cmd.Context(), args[0])
			}
			if _, began := errors.AsType[*sandbox.PhaseError](err); began {
				return cmp.Or(show(cmd, "SMOKE FAIL\n"), failure(cmd, err))
			} else if err != nil {
				return err
			}
			return show(cmd, "SMOKE PASS\n")
		},
	}
	cmd.Flags().BoolVar(&fork, "fork", false, "push to a fork, as REMEDIATION_USE_FORK does")
	cmd.Flags().BoolVar(&proxy, "proxy", false, "probe the path from an agent to its key proxy")
	return cmd
}

// withAgent reads the environment as if it asked for an agent.
func withAgent(name string) string {
	if name == settings.AgentMode {
		return "auto"
	}
	return os.Getenv(name)
}
