package gitrepo

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"net"
	"net/url"
	"strings"

	"github.com/cofferdam/cofferdam/sandbox"
)

// Remote is a repository behind an http or https URL.
type Remote struct {
	URL *url.URL
	// Token, if set, is sent to the URL's host and to no other.
	Token sandbox.Secret
}

func (o Remote) fetch(ctx context.Context, r *Repo, revision string, patterns []string) error {
	args := []string{o.URL.String(), "+" + revision + ":" + baseRef}
	for _, pattern := range patterns {
		args = append(args, "+"+pattern+":"+pattern)
	}
	const script = `git init -q --bare --template= .
git -c fetch.unpackLimit=1 -c gc.auto=0 -c maintenance.auto=false fetch -q --depth 1 --no-tags -- "$@"`
	return o.run(ctx, r, command("fetch", script, args...))
}

func (o Remote) push(ctx context.Context, r *Repo, commit, branch, lease string) error {
	ref := "refs/heads/" + branch
	return o.run(ctx, r, command("push", `git push -q --force-with-lease="$1" -- "$2" "$3"`, ref+":"+lease, o.URL.String(), commit+":"+ref))
}

func (o Remote) run(ctx context.Context, r *Repo, cmd sandbox.Command) error {
	port := cmp.Or(o.URL.Port(), map[string]string{"http": "80", "https": "443"}[o.URL.Scheme])
	cmd.Network.Hosts = []string{net.JoinHostPort(o.URL.Hostname(), port)}
	if !o.Token.IsZero() {
		// Through the environment, so that it is in no file, URL or argument.
		maps.Copy(cmd.Env, map[string]string{
			"GIT_CONFIG_COUNT": "2",
			"GIT_CONFIG_KEY_0": "http.followRedirects", "GIT_CONFIG_VALUE_0": "false",
			"GIT_CONFIG_KEY_1": "http." + o.URL.Scheme + "://" + o.URL.Host + "/.extraHeader",
		})
		credentials := base64.StdEncoding.EncodeToString([]byte("x-access-token:" + o.Token.Reveal()))
		cmd.Secrets = map[string]sandbox.Secret{"GIT_CONFIG_VALUE_1": sandbox.NewSecret("Authorization: Basic " + credentials)}
	}
	_, err := r.box.Run(ctx, cmd)
	if exit, ok := errors.AsType[*sandbox.ExitError](err); ok && strings.Contains(exit.Detail, "could not read Username") {
		// git's own words are about the prompt that it may not show.
		exit.Detail = o.URL.Host + " refused the token"
		if o.Token.IsZero() {
			exit.Detail = o.URL.Host + " wants credentials; a token is sent only to the configured GitHub host"
		}
	}
	return err
}
