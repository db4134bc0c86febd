package settings

import (
	"cmp"
	"errors"
	"log/slog"

	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/github"
	"github.com/cofferdam/cofferdam/sandbox"
)

// ErrNoCredentials says that none are set for GitHub.
var ErrNoCredentials = errors.New("this needs credentials for GitHub: set REMEDIATION_GITHUB_TOKEN, or REMEDIATION_GITHUB_APP_ID and REMEDIATION_GITHUB_APP_KEY_FILE")

// App is the settings that the command line and the worker share, loaded.
type App struct {
	Driver  sandbox.Driver
	Options *remediation.Options
	GitHub  GitHub
}

// Load loads all but the [App.Agent].
func Load(getenv func(string) string, log *slog.Logger) (*App, error) {
	driver, sandboxErr := Sandbox(getenv, log)
	hub, hubErr := loadGitHub(getenv, log)
	opts, err := loadRemediation(getenv)
	if err = cmp.Or(sandboxErr, errors.Join(hubErr, err)); err != nil {
		return nil, err
	}
	opts.Logger = log
	return &App{driver, opts, hub}, nil
}

// Forge returns GitHub, or [ErrNoCredentials].
func (a *App) Forge() (*github.Forge, error) {
	if a.GitHub.API == nil {
		return nil, ErrNoCredentials
	}
	return github.New(a.GitHub.API, &a.GitHub.Forge)
}

// Fixer returns a fixer, with GitHub if there are credentials.
func (a *App) Fixer() (*remediation.Fixer, error) {
	if hub, err := a.Forge(); err == nil {
		a.Options.Forge = hub
	} else if !errors.Is(err, ErrNoCredentials) {
		return nil, err
	}
	return remediation.New(a.Driver, a.Options)
}
