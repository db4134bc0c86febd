package main

import (
	"log/slog"
	"os"
	"strings"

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

// flagFor has the flags that stand for variables.
var flagFor = map[string]string{settings.AgentMode: "agent", settings.PolicyFile: "policy", settings.MinSeverity: "min-severity", settings.OSVDatabase: "osv-db"}

// namingFlags words an error with each given flag in place of its variable.
func namingFlags(cmd *cobra.Command, err error) string {
	text := err.Error()
	for name, flag := range flagFor {
		if cmd.Flags().Changed(flag) {
			text = strings.ReplaceAll(text, name+":", "--"+flag+":")
		}
	}
	return text
}

// settingsOf reads the environment, but for the variables that a given flag stands for.
func settingsOf(cmd *cobra.Command) func(string) string {
	return func(name string) string {
		if flag := cmd.Flags().Lookup(flagFor[name]); flag != nil && flag.Changed {
			return flag.Value.String()
		}
		return os.Getenv(name)
	}
}
