package gitrepo

import (
	"context"
	"errors"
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
	args := []string{o.URL.String()}
	if revision != "" {
		args = append(args, "+"+revision+":"+baseRef)
	}
	for _, pattern := range patterns {
		args = append(args, "+"+pattern+":"+pattern)
	}
	const script = `test -e HEAD || git init -q --bare --template= .
git -c fetch.unpackLimit=1 -c gc.auto=0 -c maintenance.auto=false fetch -q --depth 1 --no-tags -- "$@"`
	return o.run(ctx, r, "fetch", script, args...)
}

func (o Remote) push(ctx context.Context, r *Repo, commit, branch, lease string) error {
	ref := "refs/heads/" + branch
	return o.run(ctx, r, "push", `git push -q --force-with-lease="$1" -- "$2" "$3"`, ref+":"+lease, o.URL.String(), commit+":"+ref)
}

func (o Remote) descends(ctx context.Context, r *Repo, commit string) (bool, error) {
	const absent = 3
	const script = `cd "$(mktemp -d)"; git init -q --bare --template= .; git remote add origin "$1"
git fetch -q --depth 1000 --filter=tree:0 --no-tags origin "$2"
git rev-list "$2" >list; grep -qxF -e "$3" list || exit 3`
	err := o.run(ctx, r, "fetch", script, o.URL.String(), r.Base, commit)
	if exit, ok := errors.AsType[*sandbox.ExitError](err); ok && exit.Code == absent {
		return false, nil
	}
	return err == nil, err
}

// authorize hands git the token through its environment, so that it is in no file, URL or argument.
const authorize = `if [ -n "${TOKEN-}" ]; then
	export GIT_CONFIG_COUNT=2 GIT_CONFIG_KEY_0=http.followRedirects GIT_CONFIG_VALUE_0=false
	export GIT_CONFIG_KEY_1="http.$ORIGIN/.extraHeader"
	export GIT_CONFIG_VALUE_1="Authorization: Basic $(printf 'x-access-token:%s' "$TOKEN" | base64 | tr -d '\n')"
fi
`

func (o Remote) run(ctx context.Context, r *Repo, step, script string, args ...string) error {
	cmd := command(step, authorize+script, args...)
	cmd.Network.Hosts = []string{sandbox.HostOf(o.URL)}
	if !o.Token.IsZero() {
		cmd.Env["ORIGIN"], cmd.Secrets = o.URL.Scheme+"://"+o.URL.Host, map[string]sandbox.Secret{"TOKEN": o.Token}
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
