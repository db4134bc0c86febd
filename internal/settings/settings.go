// Package settings turns the environment into options for the binaries. A value
// that does not parse is an error that names its variable.
package settings

import (
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"slices"

	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/github"
	"github.com/cofferdam/cofferdam/remediation/golang"
	"github.com/cofferdam/cofferdam/remediation/npm"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

// Sandbox loads the local driver's options.
func Sandbox(getenv func(string) string) (*local.Options, error) {
	e := &reader{getenv: getenv}
	return &local.Options{
		Dir:      e.text("SANDBOX_LOCAL_DIR"),
		ReadOnly: e.list("SANDBOX_LOCAL_READ_ONLY"),
		CA:       e.authorities(),
		Proxy:    http.ProxyFromEnvironment,
	}, errors.Join(e.faults...)
}

// Remediation loads the fixer's options, all but the forge.
func Remediation(getenv func(string) string) (*remediation.Options, error) {
	e := &reader{getenv: getenv}
	ca := e.authorities()
	opts := &remediation.Options{
		AllowRepos:     e.list("REMEDIATION_ALLOW_REPOS"),
		MaxOpen:        e.count("REMEDIATION_MAX_OPEN_PRS"),
		NameAdvisories: e.flag("REMEDIATION_PR_ADVISORIES"),
		Ecosystems:     []ecosystem.Driver{golang.New(&golang.Options{CA: ca}), npm.New(&npm.Options{CA: ca})},
		AllowHosts:     e.list("SANDBOX_ALLOW_HOSTS"),
		Gate: remediation.Gate{
			MaxFiles: e.count("REMEDIATION_MAX_PATCH_FILES"),
			MaxBytes: int64(e.count("REMEDIATION_MAX_PATCH_BYTES")),
			Allow:    e.list("REMEDIATION_ALLOW_PATHS"),
		},
		BranchPrefix: e.text("REMEDIATION_BRANCH_PREFIX"),
		AuthorName:   e.text("REMEDIATION_GIT_USER"),
		AuthorEmail:  e.text("REMEDIATION_GIT_EMAIL"),
		SigningKey:   sandbox.NewSecret(string(e.file("REMEDIATION_SIGNING_KEY_FILE"))),
		Parallel:     e.count("REMEDIATION_PARALLEL"),
		Timeout:      e.seconds("REMEDIATION_TIMEOUT_SECONDS"),
		MaxOutput:    e.count("SANDBOX_MAX_OUTPUT_BYTES"),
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
		e.check(name, alone[name].Validate())
	}
	return opts, errors.Join(e.faults...)
}

// GitHub is the connection to GitHub, and how it is to be used.
type GitHub struct {
	// API is nil if no credentials are set.
	API   *githubapi.Client
	Forge github.Options
	// NoWatch says that the watch of CI is switched off.
	NoWatch bool
}

// LoadGitHub loads the GitHub settings.
func LoadGitHub(getenv func(string) string, log *slog.Logger) (hub GitHub, err error) {
	e := &reader{getenv: getenv}
	hub.Forge = github.Options{
		Fork:    e.flag("REMEDIATION_USE_FORK"),
		ForkOrg: e.text("REMEDIATION_FORK_ORG"),
		Labels:  e.list("REMEDIATION_PR_LABELS"),
		Draft:   e.flag("REMEDIATION_PR_DRAFT"),
		Watch: githubchecks.Timing{
			Interval:   e.seconds("REMEDIATION_CI_POLL_SECONDS"),
			StuckAfter: e.seconds("REMEDIATION_CI_QUEUED_STUCK_SECONDS"),
			Settle:     e.seconds("REMEDIATION_CI_SETTLE_SECONDS"),
		},
		Logger: log,
	}
	if hub.NoWatch = e.text("REMEDIATION_CI_MAX_WAIT_SECONDS") == "0"; !hub.NoWatch {
		hub.Forge.Watch.MaxWait = e.seconds("REMEDIATION_CI_MAX_WAIT_SECONDS")
	}
	opts := &githubapi.Options{
		Host: e.text("REMEDIATION_GITHUB_HOST"), APIURL: e.text("REMEDIATION_GITHUB_API_URL"), Login: e.text("REMEDIATION_GITHUB_LOGIN"),
		CA: e.authorities(), Logger: log,
	}
	e.check("REMEDIATION_GITHUB_HOST", githubapi.Options{Host: opts.Host}.Validate())
	e.check("REMEDIATION_GITHUB_API_URL", githubapi.Options{APIURL: opts.APIURL}.Validate())
	_, err = github.New(nil, &hub.Forge)
	e.check("REMEDIATION_FORK_ORG", err)

	credentials := e.credentials()
	if err = errors.Join(e.faults...); err == nil && credentials != nil {
		hub.API, err = githubapi.New(credentials, opts)
	}
	return hub, err
}

func (r *reader) credentials() (credentials githubapi.Credentials) {
	const tokenName, idName, keyName = "REMEDIATION_GITHUB_TOKEN", "REMEDIATION_GITHUB_APP_ID", "REMEDIATION_GITHUB_APP_KEY_FILE"
	var err error
	switch token, isApp := r.text(tokenName), r.text(idName)+r.text(keyName) != ""; {
	case token != "" && isApp:
		r.check(tokenName, errors.New("set a token or an App, not both"))
	case isApp && (r.text(idName) == "" || r.text(keyName) == ""):
		r.check(idName, errors.New("an App needs both this and "+keyName))
	case isApp:
		credentials, err = githubapi.App(int64(r.count(idName)), r.file(keyName))
		r.check(keyName, err)
	case token != "":
		credentials, err = githubapi.Token(token)
		r.check(tokenName, err)
	}
	return credentials
}
