package main

import (
	"cmp"
	"errors"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/internal/settings"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/github"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

var errNoCredentials = errors.New("this needs credentials for GitHub: set REMEDIATION_GITHUB_TOKEN, or REMEDIATION_GITHUB_APP_ID and REMEDIATION_GITHUB_APP_KEY_FILE")

// app is the settings, loaded.
type app struct {
	driver *local.Driver
	opts   *remediation.Options
	hub    settings.GitHub
}

func configure(cmd *cobra.Command) (*app, error) {
	log := slog.New(newProgress(cmd.ErrOrStderr()))
	sandboxOptions, sandboxErr := settings.Sandbox(os.Getenv)
	hub, hubErr := settings.LoadGitHub(os.Getenv, log)
	opts, err := settings.Remediation(os.Getenv)
	if err = cmp.Or(sandboxErr, errors.Join(hubErr, err)); err != nil {
		return nil, err
	}
	opts.Logger = log
	driver, err := local.New(sandboxOptions)
	return &app{driver, opts, hub}, err
}

// addAgent loads the agent's settings. A mode, if given, stands for the variable.
func (a *app) addAgent(mode string) error {
	return settings.Agent(func(name string) string {
		if name == settings.AgentMode && mode != "" {
			return mode
		}
		return os.Getenv(name)
	}, a.opts.Logger, a.opts)
}

func (a *app) forge() (*github.Forge, error) {
	if a.hub.API == nil {
		return nil, errNoCredentials
	}
	return github.New(a.hub.API, &a.hub.Forge)
}

func (a *app) fixer() (*remediation.Fixer, error) {
	if hub, err := a.forge(); err == nil {
		a.opts.Forge = hub
	} else if !errors.Is(err, errNoCredentials) {
		return nil, err
	}
	return remediation.New(a.driver, a.opts)
}
