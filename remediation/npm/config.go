package npm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/registry"
)

var scopeRegistry = regexp.MustCompile(`^(@[\w.~-]+):registry$`)

func (d *Driver) connect(ctx context.Context) (*index, error) {
	return d.index.Get(ctx, func() (*index, error) {
		opts := d.opts
		if opts.Registry == "" {
			var err error
			if opts, err = operatorOptions(ctx, opts.CA); err != nil {
				return nil, err
			}
		}
		return newIndex(opts)
	})
}

func operatorOptions(ctx context.Context, ca []byte) (Options, error) {
	out, err := registry.Ask(ctx, "npm", "config", "list", "--json", "--no-update-notifier")
	if err != nil {
		return Options{}, err
	}
	config := membersOf(string(out))
	agent, _, _ := strings.Cut(strings.TrimPrefix(config.get("user-agent").Str, "npm/"), " ")
	if version := cmp.Or(config.get("npm-version").Str, agent); order.Valid(version) && order.Compare(version, "8.3.0") < 0 {
		return Options{}, fmt.Errorf("npm %s is too old; install 8.3 or later, which can still write the older lockfiles", version)
	}
	opts := Options{Registry: config.get("registry").Str, Scopes: map[string]string{}, CA: ca}
	for _, m := range config {
		if match := scopeRegistry.FindStringSubmatch(m.key); match != nil {
			opts.Scopes[match[1]] = m.Str
		}
	}
	if name := config.get("cafile").Str; name != "" {
		bundle, err := os.ReadFile(name)
		if err != nil {
			return opts, fmt.Errorf("npm's cafile: %w", err)
		}
		opts.CA = slices.Concat(ca, []byte("\n"), bundle)
	}
	return opts, nil
}

var npmrcLine = regexp.MustCompile(`(?m)^\x{FEFF}?[ \t]*([^\s=;#]+)[ \t]*(=?)[ \t]*["']?([^\s;#"']*)`)

// readNpmrc reads a project's .npmrc. npm itself never sees the file: it can name programs to run.
func readNpmrc(read reader, dir string) map[string]string {
	text, _ := read(path.Join(dir, ".npmrc"))
	settings := map[string]string{}
	for _, match := range npmrcLine.FindAllStringSubmatch(text, -1) {
		if settings[match[1]] = match[3]; match[2] == "" {
			settings[match[1]] = "true"
		}
	}
	return settings
}

// treeSettings shape the tree that npm builds, and do nothing else.
var treeSettings = []string{"install-links", "install-strategy", "global-style", "legacy-bundling", "prefer-dedupe", "strict-peer-deps", "force"}

// flags returns npm's options for a project. A scope that only the project maps
// keeps its registry, where the sandbox will block it, so that a public package
// of the same name is never taken in its place.
func (x *index) flags(npmrc map[string]string) []string {
	settings := map[string]string{"registry": x.fallback}
	for key, value := range npmrc {
		if scopeRegistry.MatchString(key) {
			settings[key], _ = registry.CleanURL(value)
			settings[key] = cmp.Or(settings[key], "https://unknown.invalid")
		} else if slices.Contains(treeSettings, key) && distTag.MatchString(value) {
			settings[key] = value
		}
	}
	for scope, address := range x.scopes {
		settings[scope+":registry"] = address
	}
	var flags []string
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		flags = append(flags, "--"+key+"="+settings[key])
	}
	return flags
}

func scopeOf(name string) string {
	if scope, _, scoped := strings.Cut(name, "/"); scoped {
		return scope
	}
	return ""
}
