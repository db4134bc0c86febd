package npm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/sandbox"
)

// manager is the program that keeps a lockfile.
type manager int

const (
	isNPM manager = iota
	isPNPM
	isYarnClassic
	isYarnBerry
)

const (
	pnpmLock      = "pnpm-lock.yaml"
	pnpmWorkspace = "pnpm-workspace.yaml"
	yarnLock      = "yarn.lock"
)

// stored adds a package to a lockfile that, unlike npm's, has no places. It returns the one that is there, if one is.
func (p *project) stored(key string, n *node) *node {
	n.location = "/" + key + "/node_modules/" + n.name
	p.nodes[n.location] = cmp.Or(p.nodes[n.location], n)
	return p.nodes[n.location]
}

// workspace adds a directory of the repository.
func (p *project) workspace(read reader, dir string) (*node, error) {
	n := &node{location: strings.TrimPrefix(path.Clean("/"+dir), "/"), manifest: path.Join(p.dir, dir, "package.json")}
	text, ok := read(n.manifest)
	manifest, err := parseDocument(text)
	if !ok {
		return nil, fmt.Errorf("%s needs %s, which is not there", p.lockfile, n.manifest)
	} else if err != nil {
		return nil, fmt.Errorf("%s cannot be read: %w", n.manifest, err)
	}
	n.ownName, n.needs, p.nodes[n.location] = manifest.get("name").Str, needsOf(manifest, true), n
	return n, nil
}

func link(from *node, name string, wanted need, to *node) *edge {
	e := &edge{need: wanted, name: name, from: from, to: to}
	if from.out = append(from.out, e); to != nil {
		to.in = append(to.in, e)
	}
	return e
}

// govern finds the override behind each edge that has none yet.
func (p *project) govern() {
	for _, n := range p.nodes {
		for _, e := range n.in {
			e.override = cmp.Or(e.override, governing(p.overrides, e))
		}
	}
}

var declaration = regexp.MustCompile(`^(npm|pnpm|yarn)@(\d+\.\d+\.\d+(?:-[\w.]+)?)(?:\+.*)?$`)

// declared returns the version of a package manager that the project asks for, or "".
func (p *project) declared(read reader, name string) string {
	text, _ := read(p.nodes[""].manifest)
	manifest := membersOf(text)
	if match := declaration.FindStringSubmatch(manifest.get("packageManager").Str); match != nil && match[1] == name {
		return match[2]
	} else if exact := manifest.object("volta").get(name).Str; order.Valid(exact) {
		return exact
	}
	return ""
}

// furnish installs a package manager from the operator's registry, and returns how to run it.
func (u *upgrade) furnish(ctx context.Context, release, program string) ([]string, error) {
	const script = `dir=$HOME/managers/$(printf %s "$1" | tr -c '[:alnum:].' _) release=$1 program=$2; shift 2
printf '%s\n' "$NPMRC" >"$HOME/.npmrc"; mkdir -p "$dir"; cd "$dir"
npm install --prefix=. --ignore-scripts --loglevel=error --fetch-retry-mintimeout=500 --fetch-retry-maxtimeout=5000 "$release"
ln -sf "$dir/node_modules/.bin/$program" "$HOME/managers/$program"`
	err := u.w.Run(ctx, sandbox.Command{
		Step: "install", Args: []string{"sh", "-ec", script, "sh", release, program}, Env: map[string]string{"NPMRC": u.index.npmrc()}, Network: u.index.network(),
	})
	return []string{"sh", "-c", `exec "$HOME/managers/$0" "$@"`, program}, err
}

var (
	variable = regexp.MustCompile(`\$\{\w+\??\}`)
	// secretLine is left out of a project's settings, as its variable is not set here. The worker's proxy logs in.
	secretLine = regexp.MustCompile(`(?m)^.*\$\{.*$`)
)

// prepare puts the checkout into the state that an install begins from.
func (u *upgrade) prepare(ctx context.Context, p *project, temporary map[string][]edit) error {
	files := map[string][]byte{}
	for _, name := range u.files.Paths(func(name string) bool {
		return slices.Contains(configNames, path.Base(name)) && strings.Contains(string(u.files[name].Data), "${")
	}) {
		switch path.Base(name) {
		case ".yarnrc.yml":
			files[name] = variable.ReplaceAll(u.files[name].Data, []byte("unset"))
		case ".npmrc", ".yarnrc":
			files[name] = secretLine.ReplaceAll(u.files[name].Data, nil)
		}
	}
	u.touched = slices.AppendSeq(u.touched, maps.Keys(temporary))
	for _, name := range slices.Concat(slices.Collect(maps.Keys(u.changed)), u.touched, []string{p.lockfile}) {
		text, _ := u.read(name)
		text, err := editFile(name, text, temporary[name])
		if files[name] = []byte(text); err != nil {
			return err
		}
	}
	return u.w.Write(ctx, files)
}

// withOther carries a recipe out with pnpm or Yarn. They get the whole source, since plug-ins, hooks and patches shape their lockfiles.
func (u *upgrade) withOther(ctx context.Context, r *recipe) (err error) {
	p, upgrade := r.original, u.withYarn
	if p.manager == isPNPM {
		upgrade = u.withPNPM
	}
	was, _ := u.read(p.lockfile)
	lock, err := upgrade(ctx, r)
	if u.changed[p.lockfile] = strings.ReplaceAll(lock, "\r\n", "\n"); err != nil {
		return err
	} else if strings.Contains(was, "\r\n") {
		u.changed[p.lockfile] = strings.ReplaceAll(u.changed[p.lockfile], "\n", "\r\n")
	}
	// Nothing else that they wrote is to join the patch.
	return u.w.Run(ctx, sandbox.Command{Args: []string{"sh", "-ec", "git reset -q --hard; git clean -qffdx"}})
}

func editFile(name, text string, edits []edit) (string, error) {
	if len(edits) == 0 {
		return text, nil
	} else if path.Ext(name) != ".yaml" {
		return applyEdits(text, edits), nil
	}
	for _, e := range edits {
		var err error
		if text, err = editYAML(text, e); err != nil {
			return "", fmt.Errorf("%s cannot be edited: %w", name, err)
		}
	}
	return text, nil
}
