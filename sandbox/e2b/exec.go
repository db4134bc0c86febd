package e2b

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/cofferdam/cofferdam/internal/shell"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/internal/egress"
)

// These scripts are given a command's files: $1 will name its process group, $2
// is a script that sets its secrets, and $3 is its input. The last two may be empty.
const (
	// sweep ends the command's group, and whatever left that but still has its
	// mark. It also leaves $1 in the way of a command that has yet to start.
	sweep = `sweep() {
	: >>"$1"; read -r group <"$1"; : >"$1"; rm -f "$2" "$3"
	[ -z "$group" ] || kill -9 "-$group"
	for round in 1 2 3 4 5 6 7 8 9 10; do
		marked=$(grep -lsaF "COFFERDAM_COMMAND=${1##*/}" /proc/[0-9]*/environ | cut -d/ -f3)
		[ -n "$marked" ] || break
		kill -9 $marked
	done
} 2>/dev/null
`
	// launch is envd's process. It outlives the command, so that the sweep frees
	// the streams, without which envd would not report the end.
	launch = sweep + `umask 022
COFFERDAM_COMMAND=${1##*/} setsid sh -c '` + enter + `' sh "$@"
code=$?; sweep "$@"; exit $code`
	// enter becomes the command, in the directory $4.
	enter = `set -C; echo $$ >"$1" || exit; set +C
[ -z "$3" ] || { exec <"$3"; rm -f "$3"; }
secrets=$2; cd "$4" || exit; unset OLDPWD; shift 4
[ -z "$secrets" ] || { exec 3<"$secrets"; rm -f "$secrets"; eval "$(cat <&3)"; exec 3<&-; }
exec "$@"`
)

// Exec implements [sandbox.Machine].
func (m *machine) Exec(ctx context.Context, p sandbox.Process) (exit sandbox.Exit, err error) {
	if m.spoilt.Load() {
		return exit, errors.New("an earlier command could not be ended, and may still be running")
	}
	release, err := m.allow(ctx, p.Network)
	defer release()
	if err != nil {
		return exit, err
	}
	env, err := m.trust(ctx, p.Network)
	if err != nil {
		return exit, err
	}
	env["PATH"], env["HOME"] = m.path, m.root+"/home"
	maps.Copy(env, p.Env)
	if p.Expose != nil {
		if m.TrafficToken.IsZero() {
			return exit, errors.New("E2B did not make the sandbox private, so its port would be open to all")
		}
		endpoint := m.endpoint(p.Expose.Port)
		endpoint.SecretHeaders = map[string]sandbox.Secret{"E2b-Traffic-Access-Token": m.TrafficToken}
		p.Expose.Ready(endpoint)
	}

	id := rand.Text()
	group, secrets, input := m.root+"/run/"+id, "", ""
	end := sync.OnceFunc(func() { m.end(ctx, group, secrets, input) })
	defer func() {
		if err != nil {
			end()
		}
	}()
	if p.Stdin != nil {
		input = group + ".in"
		if err := m.upload(ctx, input, p.Stdin); err != nil {
			return exit, err
		}
	}
	if script := unlogged(p); script != "" {
		secrets = m.secrets + "/" + id
		if err := m.upload(ctx, secrets, strings.NewReader(script)); err != nil {
			return exit, err
		}
	}
	args := append([]string{"-c", launch, "sh", group, secrets, input, path.Join(m.root, "work", p.Dir)}, p.Args...)
	// The stream is read until the sweep is over, so that a server's last words arrive.
	watch, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	defer context.AfterFunc(ctx, func() { end(); hangUp() })()
	exit.Code, err = m.start(watch, process{"/bin/sh", args, env}, p.Stdout, p.Stderr)
	return exit, cmp.Or(context.Cause(ctx), err)
}

// unlogged returns the script that gives a command its secrets, and any text that JSON could not carry.
func unlogged(p sandbox.Process) string {
	var script strings.Builder
	for name, value := range p.Env {
		if !utf8.ValidString(value) {
			fmt.Fprintln(&script, "export", shell.Quote(name+"="+value))
		}
	}
	for name, secret := range p.Secrets {
		fmt.Fprintln(&script, "export", shell.Quote(name+"="+secret.Reveal()))
	}
	if args := shell.Quote(p.Args...); !utf8.ValidString(args) {
		fmt.Fprintln(&script, "set --", args)
	}
	return script.String()
}

// end sweeps from outside, since neither hanging up nor envd's signals reach a
// command's children. If it fails they last until the VM is closed, so nothing more may run beside them.
func (m *machine) end(ctx context.Context, files ...string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	args := append([]string{"-c", sweep + `sweep "$@"`, "sh"}, files...)
	for range 2 {
		if _, err := m.start(ctx, process{Cmd: "/bin/sh", Args: args}, io.Discard, io.Discard); err == nil {
			return
		}
	}
	m.spoilt.Store(true)
}

// trust returns the variables with which a command trusts the operator's own authorities, if there are any.
func (m *machine) trust(ctx context.Context, allowed sandbox.Network) (map[string]string, error) {
	own := bytes.TrimSpace(bytes.Join([][]byte{m.driver.opts.CA, allowed.CA}, []byte("\n")))
	if len(own) == 0 || len(allowed.Hosts)+len(allowed.Registries) == 0 {
		return map[string]string{}, nil
	}
	key := sha256.Sum256(own)
	if name, known := m.bundles.Load(key); known {
		return egress.TrustEnv(name.(string)), nil
	}
	name := m.root + "/run/" + rand.Text() + "/ca.pem"
	if err := m.upload(ctx, name, bytes.NewReader(egress.WithSystem(own))); err != nil {
		return nil, err
	}
	m.bundles.Store(key, name)
	return egress.TrustEnv(name), nil
}
