package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/internal/settings"
	"github.com/cofferdam/cofferdam/sandbox"
)

func smokeCommand() *cobra.Command {
	var fork bool
	cmd := &cobra.Command{
		Use:   "smoke OWNER/NAME",
		Short: "Prove that the sandboxes and the credentials work, by pushing and deleting a branch",
		Long: `Prove that the sandboxes and the credentials work, by pushing and deleting a branch.

Cloning a public repository proves nothing about a token, so this pushes. It
opens no pull request, and ends in SMOKE PASS.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			app, err := configure(cmd)
			if err != nil {
				return err
			} else if app.GitHub.API == nil {
				return settings.ErrNoCredentials
			}
			app.GitHub.Forge.Fork = app.GitHub.Forge.Fork || fork
			fixer, err := app.Fixer()
			if err == nil {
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
	return cmd
}
