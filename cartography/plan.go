package cartography

import (
	"cmp"
	"encoding/base64"
	"errors"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/internal/redact"
)

// Options configure a [Runner].
type Options struct {
	Policy
	// Getenv reads the operator's variables, as [os.Getenv] does: the registry's
	// credentials, CARTOGRAPHY_NEO4J_URI, _USER, _PASSWORD and _DATABASE, and PATH and the like.
	Getenv func(name string) string
	// Program is Cartography's. Empty means "cartography", on PATH.
	Program string
	// Grace is the time between SIGTERM and SIGKILL. Zero means 10 seconds.
	Grace time.Duration
}

// Runner plans and runs modules. It is safe for concurrent use, but two runs of
// one module would delete each other's nodes; package cartsync keeps them apart.
type Runner struct{ opts Options }

const (
	neo4jURI      = prefix + "NEO4J_URI"
	neo4jPassword = "NEO4J_PASSWORD"
)

// New returns a runner.
func New(opts Options) (*Runner, error) {
	opts.Program, opts.Grace = cmp.Or(opts.Program, "cartography"), cmp.Or(opts.Grace, 10*time.Second)
	if opts.Getenv == nil || opts.Grace < 0 {
		return nil, errors.New("a runner needs Getenv, and a Grace that is not negative")
	}
	r := &Runner{opts}
	if u, err := url.Parse(r.setting(neo4jURI)); r.setting(neo4jURI) != "" && (err != nil || u.Host == "" || u.User != nil) {
		return nil, errors.New(neo4jURI + ": it must be such as bolt://host:7687, with no user or password in it")
	}
	return r, opts.Validate()
}

func (r *Runner) setting(name string) string { return strings.TrimSpace(r.opts.Getenv(name)) }

// Plan is what a run would start. It holds no secret.
type Plan struct {
	// Args is the program and its arguments.
	Args []string `json:"argv"`
	// Env names all of its environment.
	Env []string `json:"env"`
	// Missing names the variables that the operator has yet to set for it to run, and Optional those that it could use.
	Missing  []string `json:"missing,omitempty"`
	Optional []string `json:"optional,omitempty"`
}

// Plan checks a run, and says what it would start.
func (r *Runner) Plan(run Run) (Plan, error) {
	plan, _, err := r.plan(run)
	return plan, err
}

func (r *Runner) plan(run Run) (p Plan, env map[string]string, err error) {
	own, err := r.opts.arguments(run)
	if err != nil {
		return p, nil, err
	}
	p, env = Plan{Args: []string{r.opts.Program, "--neo4j-uri=" + r.setting(neo4jURI)}}, r.basicEnv()
	if r.setting(neo4jURI) == "" {
		p.Missing = append(p.Missing, neo4jURI)
	}
	if user, password := r.setting(prefix+"NEO4J_USER"), r.opts.Getenv(prefix+neo4jPassword); user+password != "" {
		p.Args = append(p.Args, "--neo4j-user="+cmp.Or(user, "neo4j"), "--neo4j-password-env-var="+neo4jPassword)
		if env[neo4jPassword] = password; password == "" {
			p.Missing = append(p.Missing, prefix+neo4jPassword)
		}
	}
	if database := r.setting(prefix + "NEO4J_DATABASE"); database != "" {
		p.Args = append(p.Args, "--neo4j-database="+database)
	}
	p.Args = slices.Concat(p.Args, []string{"--selected-modules=" + run.Module}, own)

	for _, i := range registry[run.Module] {
		for name, from := range i.variables() {
			if env[name] = r.setting(from); from == prefix+"GITHUB_CONFIG" {
				env[name] = cmp.Or(env[name], r.setting(prefix+"GITHUB_TOKEN")) // its old name
			}
			if env[name] == "" && i.isRequired {
				p.Missing = append(p.Missing, from)
			} else if env[name] == "" {
				p.Optional = append(p.Optional, from)
			}
		}
	}
	slices.Sort(p.Optional)
	maps.DeleteFunc(env, func(_, value string) bool { return value == "" })
	p.Env = append([]string{}, slices.Sorted(maps.Keys(env))...)
	return p, env, nil
}

func (r *Runner) basicEnv() map[string]string {
	env := map[string]string{}
	for name := range strings.FieldsSeq("PATH HOME LANG LC_ALL TMPDIR") {
		env[name] = r.opts.Getenv(name)
	}
	for name := range strings.FieldsSeq("STATSD_ENABLED STATSD_HOST") {
		env[name] = r.setting(prefix + name)
	}
	return env
}

var (
	secretName = regexp.MustCompile(`^` + prefix + `|PASSWORD$|KEY(_ID)?$|TOKEN$`)
	// innerSecret finds the tokens within a credential that is base64 of JSON, as GitHub's is.
	innerSecret = regexp.MustCompile(`"\w*(?:token|secret|key|password)"\s*:\s*"((?:[^"\\]|\\.)+)"`)
)

func secretsIn(env map[string]string) (secrets redact.Set) {
	for name, value := range env {
		if !secretName.MatchString(name) {
			continue
		}
		secrets = secrets.With(value)
		decoded, _ := base64.StdEncoding.DecodeString(value)
		for _, match := range innerSecret.FindAllSubmatch(decoded, -1) {
			// Line by line, since a key is printed with its breaks escaped or not.
			secrets = secrets.With(strings.Split(string(match[1]), `\n`)...)
		}
	}
	return secrets
}
