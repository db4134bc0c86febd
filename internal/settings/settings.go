// Package settings turns the environment into options for the binaries. A value
// that does not parse is an error that names its variable.
package settings

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
	"github.com/cofferdam/cofferdam/internal/settings/env"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/github"
	"github.com/cofferdam/cofferdam/sandbox"
)

// loadRemediation loads the fixer's options, all but the forge and the agent.
func loadRemediation(getenv func(string) string) (*remediation.Options, error) {
	e := env.New(getenv)
	opts := &remediation.Options{
		AllowRepos:     e.List("REMEDIATION_ALLOW_REPOS"),
		MaxOpen:        e.Count("REMEDIATION_MAX_OPEN_PRS"),
		NameAdvisories: e.Flag("REMEDIATION_PR_ADVISORIES"),
		Ecosystems:     loadEcosystems(e),
		Policy:         loadPolicy(e),
		AllowHosts:     e.List("SANDBOX_ALLOW_HOSTS"),
		Gate: remediation.Gate{
			MaxFiles: e.Count("REMEDIATION_MAX_PATCH_FILES"),
			MaxBytes: int64(e.Count("REMEDIATION_MAX_PATCH_BYTES")),
			Allow:    e.List("REMEDIATION_ALLOW_PATHS"),
		},
		CheckCommand: e.Text("REMEDIATION_CHECK_COMMAND"),
		Tools:        e.List("SANDBOX_TOOLS"),
		BranchPrefix: e.Text("REMEDIATION_BRANCH_PREFIX"),
		AuthorName:   e.Text("REMEDIATION_GIT_USER"),
		AuthorEmail:  e.Text("REMEDIATION_GIT_EMAIL"),
		SigningKey:   sandbox.NewSecret(string(e.File("REMEDIATION_SIGNING_KEY_FILE"))),
		Parallel:     e.Count("REMEDIATION_PARALLEL"),
		Timeout:      e.Seconds("REMEDIATION_TIMEOUT_SECONDS"),
		MaxOutput:    e.Count("SANDBOX_MAX_OUTPUT_BYTES"),
	}
	// Each value is checked alone, so that the library's error can be given its variable.
	alone := map[string]remediation.Options{
		"REMEDIATION_ALLOW_REPOS":      {AllowRepos: opts.AllowRepos},
		"REMEDIATION_BRANCH_PREFIX":    {BranchPrefix: opts.BranchPrefix},
		"REMEDIATION_GIT_USER":         {AuthorName: opts.AuthorName},
		"REMEDIATION_GIT_EMAIL":        {AuthorEmail: opts.AuthorEmail},
		"REMEDIATION_SIGNING_KEY_FILE": {SigningKey: opts.SigningKey},
		"REMEDIATION_ALLOW_PATHS":      {Gate: remediation.Gate{Allow: opts.Gate.Allow}},
		"SANDBOX_ALLOW_HOSTS":          {AllowHosts: opts.AllowHosts},
	}
	for _, name := range slices.Sorted(maps.Keys(alone)) {
		e.Check(name, alone[name].Validate())
	}
	return opts, e.Err()
}

// GitHub is the connection to GitHub, and how it is to be used.
type GitHub struct {
	// API is nil if no credentials are set.
	API   *githubapi.Client
	Forge github.Options
	// NoWatch says that the watch of CI is switched off.
	NoWatch bool
}

// loadGitHub loads the GitHub settings.
func loadGitHub(getenv func(string) string, log *slog.Logger) (hub GitHub, err error) {
	e := env.New(getenv)
	hub.Forge = github.Options{
		Fork:    e.Flag("REMEDIATION_USE_FORK"),
		ForkOrg: e.Text("REMEDIATION_FORK_ORG"),
		Labels:  e.List("REMEDIATION_PR_LABELS"),
		Draft:   e.Flag("REMEDIATION_PR_DRAFT"),
		Watch: githubchecks.Timing{
			Interval:   e.Seconds("REMEDIATION_CI_POLL_SECONDS"),
			StuckAfter: e.Seconds("REMEDIATION_CI_QUEUED_STUCK_SECONDS"),
			Settle:     e.Seconds("REMEDIATION_CI_SETTLE_SECONDS"),
		},
		Logger: log,
	}
	wait := e.CountOrNone("REMEDIATION_CI_MAX_WAIT_SECONDS")
	hub.NoWatch, hub.Forge.Watch.MaxWait = wait < 0, time.Duration(max(wait, 0))*time.Second
	opts := &githubapi.Options{
		Host: e.Text("REMEDIATION_GITHUB_HOST"), APIURL: e.Text("REMEDIATION_GITHUB_API_URL"), Login: e.Text("REMEDIATION_GITHUB_LOGIN"),
		CA: e.Authorities(), Logger: log,
	}
	e.Check("REMEDIATION_GITHUB_HOST", githubapi.Options{Host: opts.Host}.Validate())
	e.Check("REMEDIATION_GITHUB_API_URL", githubapi.Options{APIURL: opts.APIURL}.Validate())
	_, err = github.New(nil, &hub.Forge)
	e.Check("REMEDIATION_FORK_ORG", err)

	credentials := credentialsIn(e)
	if err = e.Err(); err == nil && credentials != nil {
		hub.API, err = githubapi.New(credentials, opts)
	}
	return hub, err
}

func credentialsIn(e *env.Reader) (credentials githubapi.Credentials) {
	const tokenName, idName, keyName = "REMEDIATION_GITHUB_TOKEN", "REMEDIATION_GITHUB_APP_ID", "REMEDIATION_GITHUB_APP_KEY_FILE"
	var err error
	switch token, isApp := e.Text(tokenName), e.Text(idName)+e.Text(keyName) != ""; {
	case token != "" && isApp:
		e.Check(tokenName, errors.New("set a token or an App, not both"))
	case isApp && (e.Text(idName) == "" || e.Text(keyName) == ""):
		e.Check(idName, errors.New("an App needs both this and "+keyName))
	case isApp:
		credentials, err = githubapi.App(int64(e.Count(idName)), e.File(keyName))
		e.Check(keyName, err)
	case token != "":
		credentials = githubapi.Token(token)
		_, err = githubapi.New(credentials, nil)
		e.Check(tokenName, err)
	}
	return credentials
}
