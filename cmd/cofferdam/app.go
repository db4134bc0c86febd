package main

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/internal/settings"
	"github.com/cofferdam/cofferdam/sandbox"
)

func configure(cmd *cobra.Command) (*settings.App, error) {
	return settings.Load(os.Getenv, slog.New(newProgress(cmd.ErrOrStderr())))
}

// sandboxDriver loads that alone, for the commands that need no more.
func sandboxDriver(cmd *cobra.Command) (sandbox.Driver, error) {
	return settings.Sandbox(os.Getenv, slog.New(newProgress(cmd.ErrOrStderr())))
}

// addAgent loads the agent's settings. A mode, if given, stands for the variable.
func addAgent(app *settings.App, mode string) error {
	return app.Agent(func(name string) string {
		if name == settings.AgentMode && mode != "" {
			return mode
		}
		return os.Getenv(name)
	})
}
