package npm

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/sandbox"
)

// oldestNPM is the first to have overrides.
const oldestNPM = "8.3.0"

var scopeRegistry = regexp.MustCompile(`^(@[\w.~-]+):registry$`)

func (d *Driver) connect(ctx context.Context) (*index, error) {
	return d.index.Get(ctx, func() (*index, error) {
		opts := d.opts
		if opts.Registry == "" {
			var err error
			if opts, err = operatorOptions(ctx, opts.CA); err != nil {
				return nil, err
			}
			opts.Credentials = slices.Concat(d.opts.Credentials, opts.Credentials)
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
	if version := cmp.Or(config.get("npm-version").Str, agent); order.Valid(version) && order.Compare(version, oldestNPM) < 0 {
		return Options{}, fmt.Errorf("npm %s is too old; install 8.3 or later, which can still write the older lockfiles", version)
	}
	opts := Options{Registry: config.get("registry").Str, Scopes: map[string]string{}, CA: ca}
	for _, m := range config {
		if match := scopeRegistry.FindStringSubmatch(m.key); match != nil {
			opts.Scopes[match[1]] = m.Str
		}
	}
	for _, key := range []string{"userconfig", "globalconfig"} {
		text, _ := os.ReadFile(config.get(key).Str)
		opts.Credentials = append(opts.Credentials, credentialsIn(string(text), append(slices.Collect(maps.Values(opts.Scopes)), opts.Registry))...)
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

var authLine = regexp.MustCompile(`(?m)^[ \t]*(//\S+?)/?:(_authToken|_auth|username|_password)[ \t]*=[ \t]*["']?([^\s"']*)`)

// credentialsIn reads from the operator's .npmrc what npm will not list: how it logs in to the registries.
func credentialsIn(npmrc string, registries []string) (found []sandbox.Credential) {
	places := map[string]map[string]string{}
	for _, match := range authLine.FindAllStringSubmatch(npmrc, -1) {
		if places[match[1]] == nil {
			places[match[1]] = map[string]string{}
		}
		places[match[1]][match[2]] = variable.ReplaceAllStringFunc(match[3], func(name string) string { return os.Getenv(strings.Trim(name, "${?}")) })
	}
	for _, address := range registries {
		address, _ = registry.CleanURL(address)
		for _, place := range slices.Backward(slices.Sorted(maps.Keys(places))) {
			password, _ := base64.StdEncoding.DecodeString(places[place]["_password"])
			switch _, rest, _ := strings.Cut(address, ":"); {
			case !strings.HasPrefix(rest+"/", place+"/"):
			case places[place]["_authToken"] != "":
				found = append(found, sandbox.Credential{URL: address, Authorization: sandbox.NewSecret("Bearer " + places[place]["_authToken"])})
			case places[place]["_auth"] != "":
				found = append(found, sandbox.Credential{URL: address, Authorization: sandbox.NewSecret("Basic " + places[place]["_auth"])})
			case len(password) > 0:
				found = append(found, registry.Basic(address, places[place]["username"], string(password)))
			}
		}
	}
	return found
}

var npmrcLine = regexp.MustCompile(`(?m)^\x{FEFF}?[ \t]*([^\s=;#]+)[ \t]*(=?)[ \t]*["']?([^\s;#"']*)`)

// readNpmrc reads a project's .npmrc, and the registries in its .yarnrc.yml. npm itself never sees the file: it can name programs to run.
func readNpmrc(read reader, dir string) map[string]string {
	text, _ := read(path.Join(dir, ".npmrc"))
	settings := map[string]string{}
	for _, match := range npmrcLine.FindAllStringSubmatch(text, -1) {
		if settings[match[1]] = match[3]; match[2] == "" {
			settings[match[1]] = "true"
		}
	}
	config := readYarnrc(read, dir)
	for scope, own := range config.Scopes {
		settings["@"+scope+":registry"] = own.Registry
	}
	if config.Registry != "" {
		settings["registry"] = config.Registry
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

// npmrc is the operator's registries, as a file.
func (x *index) npmrc() string {
	return strings.ReplaceAll("\n"+strings.Join(x.flags(nil), "\n"), "\n--", "\n") + "\naudit=false\nfund=false\nupdate-notifier=false\n"
}

func scopeOf(name string) string {
	if scope, _, scoped := strings.Cut(name, "/"); scoped {
		return scope
	}
	return ""
}
