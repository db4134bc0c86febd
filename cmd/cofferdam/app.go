package main

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/internal/settings"
	"github.com/cofferdam/cofferdam/sandbox"
)

func configure(cmd *cobra.Command) (*settings.App, error) {
	return settings.Load(settingsOf(cmd), slog.New(newProgress(cmd.ErrOrStderr())))
}

// sandboxDriver loads that alone, for the commands that need no more.
func sandboxDriver(cmd *cobra.Command) (sandbox.Driver, error) {
	return settings.Sandbox(os.Getenv, slog.New(newProgress(cmd.ErrOrStderr())))
}

// settingsOf reads the environment, but for the variables that a given flag stands for.
func settingsOf(cmd *cobra.Command) func(string) string {
	flags := map[string]string{settings.AgentMode: "agent", settings.PolicyFile: "policy", settings.MinSeverity: "min-severity", settings.OSVDatabase: "osv-db"}
	return func(name string) string {
		if flag := cmd.Flags().Lookup(flags[name]); flag != nil && flag.Changed {
			return flag.Value.String()
		}
		return os.Getenv(name)
	}
}
