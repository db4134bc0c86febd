package npm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/cofferdam/cofferdam/sandbox"
)

// yarnrc is what concerns us of a .yarnrc.yml.
type yarnrc struct {
	Path     string               `yaml:"yarnPath,omitempty"`
	Registry string               `yaml:"npmRegistryServer,omitempty"`
	Scopes   map[string]yarnScope `yaml:"npmScopes,omitempty"`
}

type yarnScope struct {
	Registry string `yaml:"npmRegistryServer"`
}

func readYarnrc(read reader, dir string) (config yarnrc) {
	text, _ := read(path.Join(dir, ".yarnrc.yml"))
	_ = yaml.Unmarshal([]byte(text), &config) // Yarn will say what is wrong with it
	return config
}

// lockWriters are the last releases to write each version of the lockfile, for a project that declares none.
var lockWriters = map[int64]string{4: "2.4.2", 5: "3.1.1", 6: "3", 8: "4.13.0", 9: "4.14.1"}

// yarnInstall returns the command that brings a lockfile into line.
func (u *upgrade) yarnInstall(ctx context.Context, p *project) (cmd sandbox.Command, err error) {
	cmd = sandbox.Command{Network: u.index.network(), Env: map[string]string{"YARN_IGNORE_PATH": "1"}}
	if p.manager == isYarnClassic {
		cmd.Args, err = u.furnish(ctx, "yarn@"+cmp.Or(p.declared(u.read, "yarn"), "1"), "yarn")
		cmd.Args = append(cmd.Args, "install", "--ignore-scripts", "--ignore-engines", "--non-interactive", "--no-progress", "--no-bin-links", "--registry="+u.index.fallback)
		return cmd, err
	}
	// Yarn 2 reads neither .npmrc nor the usual variables for a proxy.
	const script = `printf %s "$SCOPES" >"$HOME/.yarnrc.yml"; [ -z "$https_proxy" ] || export YARN_HTTPS_PROXY="$https_proxy" YARN_HTTP_PROXY="$https_proxy"
if [ -n "$COMMITTED" ]; then exec node "$(git rev-parse --show-toplevel)/$COMMITTED" "$@"; fi; exec "$HOME/managers/yarn" "$@"`
	home, hosts := yarnrc{Scopes: map[string]yarnScope{}}, []string{}
	for scope, address := range u.index.scopes {
		home.Scopes[strings.TrimPrefix(scope, "@")] = yarnScope{address}
	}
	for _, address := range cmd.Network.Registries {
		registry, _ := url.Parse(address)
		hosts = append(hosts, registry.Hostname())
	}
	scopes, _ := yaml.Marshal(home)
	maps.Copy(cmd.Env, map[string]string{
		"SCOPES": string(scopes), "YARN_NPM_REGISTRY_SERVER": u.index.fallback, "YARN_UNSAFE_HTTP_WHITELIST": strings.Join(hosts, ","),
		"YARN_ENABLE_IMMUTABLE_INSTALLS": "0", "YARN_ENABLE_TELEMETRY": "0", "YARN_ENABLE_SCRIPTS": "0", "YARN_ENABLE_NETWORK": "1",
	})
	cmd.Args = []string{"sh", "-ec", script, "sh", "install", map[bool]string{true: "--skip-builds", false: "--mode=update-lockfile"}[p.format <= 4]}
	if committed := path.Join(p.dir, readYarnrc(u.read, p.dir).Path); u.files[committed].IsRegular() {
		cmd.Env["COMMITTED"] = committed
	} else {
		_, err = u.furnish(ctx, "@yarnpkg/cli-dist@"+cmp.Or(p.declared(u.read, "yarn"), lockWriters[p.format], "4"), "yarn")
	}
	return cmd, err
}

// withYarn has Yarn lock the exact versions in an empty project, files those entries under the
// ranges that are to get them, and has Yarn complete the lockfile. Left alone, it would take the newest.
func (u *upgrade) withYarn(ctx context.Context, r *recipe) (string, error) {
	p := r.original
	install, err := u.yarnInstall(ctx, p)
	if err != nil {
		return "", err
	}
	lock := func(dir, text string) (string, error) {
		install.Dir = dir
		if err := u.w.Write(ctx, map[string][]byte{path.Join(dir, yarnLock): []byte(text)}); err != nil {
			return "", err
		} else if err := u.w.Run(ctx, install); err != nil {
			return "", err
		}
		data, err := u.w.Read(ctx, path.Join(dir, yarnLock))
		return string(data), err
	}
	var pins []edit
	for i, m := range r.moves {
		pins = append(pins, edit{[]string{"dependencies", fmt.Sprint("pin-", i)}, quote("npm:" + m.edge.to.name + "@" + m.to)})
	}
	scratch := path.Join(p.dir, ".cofferdam")
	if err := u.prepare(ctx, p, map[string][]edit{scratch + "/package.json": append(pins, edit{[]string{"private"}, "true"})}); err != nil {
		return "", err
	}
	pinned, err := lock(scratch, "")
	if err != nil {
		return "", err
	}
	was, _ := u.read(p.lockfile)
	seeded, err := seed(r, was, pinned)
	if err != nil {
		return "", err
	}
	seeded, restore := u.index.relocate(p, seeded)
	now, err := lock(p.dir, seeded)
	return restore(now), err
}

// seed gives each move's descriptor the entry that pinned has for it.
func seed(r *recipe, lock, pinned string) (string, error) {
	entries, err := parseYarn(lock)
	pins, pinsErr := parseYarn(pinned)
	if err = cmp.Or(err, pinsErr); err != nil {
		return "", err
	}
	isBerry := r.original.manager == isYarnBerry
	for i, m := range r.moves {
		wanted := m.asks
		if m.editable() {
			wanted = wanted.raise(m.to)
		} else if !wanted.admits(m.to) {
			wanted = wanted.with(m.to)
		}
		descriptor := m.name + "@" + map[bool]string{true: "npm:"}[isBerry && !strings.HasPrefix(string(wanted), "npm:")] + string(wanted)
		has := func(e *yarnEntry) bool { return slices.Contains(e.descriptors, descriptor) }
		if at := slices.IndexFunc(entries, has); at >= 0 && !r.leaving[m.edge.to.name+"@"+entries[at].fields["version"]] {
			continue
		} else if at >= 0 {
			entries[at].descriptors = slices.DeleteFunc(entries[at].descriptors, func(other string) bool { return other == descriptor })
		}
		at := slices.IndexFunc(pins, func(e *yarnEntry) bool {
			return slices.ContainsFunc(e.descriptors, func(d string) bool { return strings.HasPrefix(d, fmt.Sprint("pin-", i, "@")) })
		})
		if at < 0 {
			return "", fmt.Errorf("yarn did not lock %s %s", m.edge.to.name, m.to)
		}
		entries = append(entries, &yarnEntry{[]string{descriptor}, nameLine.ReplaceAllString(pins[at].body, ""), pins[at].fields})
	}
	var text strings.Builder
	if !isBerry {
		text.WriteString("# yarn lockfile v1\n")
	}
	for _, e := range entries {
		if separator := map[bool]string{true: ", ", false: `", "`}[isBerry]; len(e.descriptors) > 0 {
			fmt.Fprintf(&text, "\n\"%s\":\n%s", strings.Join(e.descriptors, separator), e.body)
		}
	}
	return text.String(), nil
}

var (
	nameLine    = regexp.MustCompile(`(?m)^  name .*\n`)
	resolvedURL = regexp.MustCompile(`(?m)^  resolved "(https?://.*?)/((?:@[^/"]+/)?[^/"]+)(/-/[^/"#]+\.tgz)`)
)

// relocate points the addresses in Yarn 1's lockfile at the operator's registries, from which it then downloads.
// restore puts them back, and has new entries follow the others of their registry.
func (x *index) relocate(p *project, lock string) (_ string, restore func(string) string) {
	bases := map[string]string{}
	for _, n := range slices.Backward(p.sorted()) {
		if base, ok := n.base(); ok {
			bases[tarballPath(n.name, n.version)], bases[n.name], bases[x.registryOf(n.name)] = base, base, base
		}
	}
	rewrite := func(text string, base func(was, name, file string) string) string {
		return resolvedURL.ReplaceAllStringFunc(text, func(line string) string {
			match := resolvedURL.FindStringSubmatch(line)
			return `  resolved "` + base(match[1], match[2], match[3]) + "/" + match[2] + match[3]
		})
	}
	return rewrite(lock, func(_, name, _ string) string { return x.registryOf(name) }), func(text string) string {
		return rewrite(text, func(was, name, file string) string {
			return cmp.Or(bases["/"+name+file], bases[name], bases[x.registryOf(name)], was)
		})
	}
}
