// Package settings turns the environment into options for the binaries. A value
// that does not parse is an error that names its variable.
package settings

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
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

// Remediation loads the fixer's options.
func Remediation(getenv func(string) string) (*remediation.Options, error) {
	e := &reader{getenv: getenv}
	ca := e.authorities()
	opts := &remediation.Options{
		GitHub: remediation.GitHub{
			Host:  e.text("REMEDIATION_GITHUB_HOST"),
			Token: sandbox.NewSecret(e.text("REMEDIATION_GITHUB_TOKEN")),
		},
		Ecosystems: []ecosystem.Driver{golang.New(&golang.Options{CA: ca}), npm.New(&npm.Options{CA: ca})},
		AllowHosts: e.list("SANDBOX_ALLOW_HOSTS"),
		Gate: remediation.Gate{
			MaxFiles: e.count("REMEDIATION_MAX_PATCH_FILES"),
			MaxBytes: int64(e.count("REMEDIATION_MAX_PATCH_BYTES")),
			Allow:    e.list("REMEDIATION_ALLOW_PATHS"),
		},
		BranchPrefix: e.text("REMEDIATION_BRANCH_PREFIX"),
		AuthorName:   e.text("REMEDIATION_GIT_USER"),
		AuthorEmail:  e.text("REMEDIATION_GIT_EMAIL"),
		Parallel:     e.count("REMEDIATION_PARALLEL"),
		Timeout:      time.Duration(e.count("REMEDIATION_TIMEOUT_SECONDS")) * time.Second,
		MaxOutput:    e.count("SANDBOX_MAX_OUTPUT_BYTES"),
	}
	// Each value is checked alone, so that the library's error can be given its variable.
	alone := map[string]remediation.Options{
		"REMEDIATION_GITHUB_HOST":   {GitHub: remediation.GitHub{Host: opts.GitHub.Host}},
		"REMEDIATION_GITHUB_TOKEN":  {GitHub: remediation.GitHub{Token: opts.GitHub.Token}},
		"REMEDIATION_BRANCH_PREFIX": {BranchPrefix: opts.BranchPrefix},
		"REMEDIATION_GIT_USER":      {AuthorName: opts.AuthorName},
		"REMEDIATION_GIT_EMAIL":     {AuthorEmail: opts.AuthorEmail},
		"REMEDIATION_ALLOW_PATHS":   {Gate: remediation.Gate{Allow: opts.Gate.Allow}},
		"SANDBOX_ALLOW_HOSTS":       {AllowHosts: opts.AllowHosts},
	}
	for _, name := range slices.Sorted(maps.Keys(alone)) {
		e.check(name, alone[name].Validate())
	}
	return opts, errors.Join(e.faults...)
}

// reader reads variables and gathers their faults. An empty one is unset.
type reader struct {
	getenv func(string) string
	faults []error
}

func (r *reader) check(name string, err error) {
	if err != nil {
		r.faults = append(r.faults, fmt.Errorf("%s: %w", name, err))
	}
}

func (r *reader) text(name string) string { return strings.TrimSpace(r.getenv(name)) }

func (r *reader) list(name string) (items []string) {
	for item := range strings.SplitSeq(r.text(name), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// count reads a limit. Zero is refused, because it looks like a way to switch one off.
func (r *reader) count(name string) int {
	text := r.text(name)
	n, err := strconv.ParseInt(text, 10, 32)
	if text != "" && (err != nil || n < 1) {
		r.check(name, fmt.Errorf("%q is not a whole number from 1 to 2147483647", text))
	}
	return int(n)
}

// authorities reads the certificate files that the operator's own tools are set to trust.
func (r *reader) authorities() (bundles []byte) {
	var seen []string
	for _, name := range []string{"SSL_CERT_FILE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"} {
		if file := r.text(name); file != "" && !slices.Contains(seen, file) {
			bundle, err := os.ReadFile(file)
			r.check(name, err)
			seen, bundles = append(seen, file), slices.Concat(bundles, bundle, []byte("\n"))
		}
	}
	return bundles
}
