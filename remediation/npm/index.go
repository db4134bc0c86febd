package npm

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/sandbox"
)

// index reads the operator's registries from the worker.
type index struct {
	fallback    string
	scopes      map[string]string
	ca          []byte
	credentials []sandbox.Credential
	// client reads the short form of a package's document, and whole the one with dates.
	client, whole *registry.Client
}

func newIndex(opts Options) (x *index, err error) {
	x = &index{scopes: map[string]string{}, ca: opts.CA, credentials: opts.Credentials}
	for _, address := range append(slices.Collect(maps.Values(opts.Scopes)), opts.Registry) {
		x.credentials = slices.Concat(x.credentials, registry.InURL(address))
	}
	x.client = registry.New("application/vnd.npm.install-v1+json, application/json;q=0.8", opts.CA).As(x.credentials)
	x.whole = registry.New("application/json", opts.CA).As(x.credentials)
	if x.fallback, err = registry.CleanURL(opts.Registry); err != nil {
		return nil, fmt.Errorf("npm's registry: %w", err)
	}
	for scope, address := range opts.Scopes {
		if x.scopes[scope], err = registry.CleanURL(address); err != nil {
			return nil, fmt.Errorf("npm's registry for %s: %w", scope, err)
		}
	}
	return x, nil
}

func (x *index) registryOf(name string) string { return cmp.Or(x.scopes[scopeOf(name)], x.fallback) }

func (x *index) network() sandbox.Network {
	return sandbox.Network{Registries: append([]string{x.fallback}, slices.Sorted(maps.Values(x.scopes))...), Credentials: x.credentials, CA: x.ca}
}

// releases maps a package's versions to their manifests, as JSON.
type releases map[string]string

func (x *index) document(ctx context.Context, client *registry.Client, name string) (string, error) {
	if !packageName.MatchString(name) {
		return "", fmt.Errorf("%q is not a package name", name)
	}
	body, err := client.Get(ctx, x.registryOf(name)+"/"+strings.Replace(name, "/", "%2f", 1))
	return string(body), err
}

func (x *index) releases(ctx context.Context, name string) (releases, error) {
	body, err := x.document(ctx, x.client, name)
	if err != nil {
		return nil, err
	}
	document, err := parseDocument(body)
	listed := document.object("versions")
	if err != nil || listed == nil {
		return nil, fmt.Errorf("the registry's answer for %s lists no versions", name)
	}
	return listed.index(), nil
}

func (r releases) versions() []string {
	return slices.SortedFunc(maps.Keys(r), order.Compare)
}

func (r releases) needs(version string) map[string]need { return needsOf(membersOf(r[version]), false) }

// bundled names the dependencies that are inside a release's tarball.
func (r releases) bundled(version string) (names []string) {
	release := membersOf(r[version])
	for _, name := range append(release.get("bundleDependencies").Array(), release.get("bundledDependencies").Array()...) {
		if names = append(names, name.Str); name.IsBool() && name.Bool() {
			return slices.Collect(maps.Keys(r.needs(version)))
		}
	}
	return names
}

// checksums compares a lockfile's integrity field with the registry's. It counts
// the hashes that the registry confirms, and those that it does not.
func (r releases) checksums(version, integrity string) (confirmed, unconfirmed int, contradicted bool) {
	dist := membersOf(r[version]).object("dist")
	known := strings.Fields(dist.get("integrity").Str)
	if sha1, err := hex.DecodeString(dist.get("shasum").Str); err == nil && len(sha1) > 0 {
		known = append(known, "sha1-"+base64.StdEncoding.EncodeToString(sha1))
	}
	for hash := range strings.FieldsSeq(integrity) {
		algorithm, _, _ := strings.Cut(hash, "-")
		if slices.Contains(known, hash) {
			confirmed++
			continue
		}
		unconfirmed++
		contradicted = contradicted || slices.ContainsFunc(known, func(k string) bool { return strings.HasPrefix(k, algorithm+"-") })
	}
	return confirmed, unconfirmed, contradicted
}

// tarballPath is where registries keep a release, below their address.
func tarballPath(name, version string) string {
	return "/" + name + "/-/" + name[strings.LastIndex(name, "/")+1:] + "-" + version + ".tgz"
}

// base returns the address of the registry that n was resolved from, if its URL has the usual form.
func (n *node) base() (address string, ok bool) {
	return strings.CutSuffix(n.resolved, tarballPath(n.name, n.version))
}
