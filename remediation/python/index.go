package python

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"html"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/sandbox"
)

// index reads the operator's indexes from the worker.
type index struct {
	// urls has the main one first.
	urls        []string
	credentials []sandbox.Credential
	ca          []byte
	client      *registry.Client
}

func (d *Driver) connect(ctx context.Context) (*index, error) {
	return d.index.Get(ctx, func() (_ *index, err error) {
		x, given := &index{credentials: slices.Clone(d.opts.Credentials), ca: d.opts.CA}, d.opts.Indexes
		if len(given) == 0 {
			if given, err = registry.PipIndexes(ctx, "python3"); err != nil {
				return nil, err
			}
		}
		for _, address := range given {
			clean, err := registry.CleanURL(address)
			if err != nil {
				return nil, fmt.Errorf("the package index: %w", err)
			}
			own := registry.InURL(address)
			if x.urls = append(x.urls, clean); len(d.opts.Indexes) == 0 {
				own = append(own, registry.InNetrc(address)...)
			}
			for _, c := range own {
				// Files lie beside the simple API, and not below it.
				c.URL = simpleAPI.ReplaceAllString(c.URL, "")
				x.credentials = append(x.credentials, c)
			}
		}
		x.client = registry.New("application/vnd.pypi.simple.v1+json, text/html;q=0.1", x.ca).As(x.credentials)
		return x, nil
	})
}

var simpleAPI = regexp.MustCompile(`/\+?simple$`)

func (x *index) env() map[string]string {
	extra := strings.Join(x.urls[1:], " ")
	env := map[string]string{"PIP_INDEX_URL": x.urls[0], "PIP_EXTRA_INDEX_URL": extra, "UV_DEFAULT_INDEX": x.urls[0], "UV_INDEX": extra, "UV_PYTHON_DOWNLOADS": "never"}
	maps.DeleteFunc(env, func(_, value string) bool { return value == "" })
	return env
}

// network allows the indexes, and the hosts on which they keep the files of some packages.
func (x *index) network(ctx context.Context, samples ...string) (sandbox.Network, error) {
	network := sandbox.Network{Registries: slices.Clone(x.urls), Credentials: x.credentials, CA: x.ca}
	for _, name := range samples {
		files, _, err := x.files(ctx, name)
		if err != nil && !errors.Is(err, registry.ErrNotFound) {
			return network, err
		}
		for _, f := range files {
			// Plain http is taken only from an index that uses it itself.
			host := f.url.Scheme + "://" + f.url.Host
			if (f.url.Scheme == "https" || slices.ContainsFunc(x.urls, func(own string) bool { return strings.HasPrefix(own, "http://"+f.url.Hostname()) })) && !slices.Contains(network.Registries, host) {
				network.Registries = append(network.Registries, host)
			}
		}
	}
	return network, nil
}

// file is a wheel or a source archive.
type file struct {
	url                 *url.URL
	name, version, hash string
	isYanked            bool
	uploaded            time.Time
}

var (
	anchor    = regexp.MustCompile(`(?i)<a\s[^>]*>`)
	attribute = regexp.MustCompile(`([\w-]+)(?:=(?:"([^"]*)"|'([^']*)'))?`)
	archive   = regexp.MustCompile(`(?:^[^-]+-([^-]+)-.*\.whl|-([^-]+)\.(?:tar\.gz|tar\.bz2|tgz|zip))$`)
)

// files returns those of the first index that has a package, as uv does, with the main one last.
func (x *index) files(ctx context.Context, name string) (found []file, from string, err error) {
	for _, from = range append(slices.Clone(x.urls[1:]), x.urls[0]) {
		base, _ := url.Parse(from + "/" + url.PathEscape(name) + "/")
		var page []byte
		if page, err = x.client.Get(ctx, base.String()); errors.Is(err, registry.ErrNotFound) {
			continue
		}
		add := func(address, hash string, isYanked bool, uploaded string) {
			u, err := base.Parse(address)
			if match := archive.FindStringSubmatch(path.Base(cmp.Or(u, base).Path)); err == nil && match != nil {
				date, _ := time.Parse(time.RFC3339, uploaded)
				hash, u.Fragment = cmp.Or(hash, strings.Replace(u.Fragment, "=", ":", 1)), ""
				found = append(found, file{u, path.Base(u.Path), match[1] + match[2], hash, isYanked, date})
			}
		}
		for _, f := range gjson.GetBytes(page, "files").Array() {
			add(f.Get("url").Str, strings.TrimSuffix("sha256:"+f.Get("hashes.sha256").Str, "sha256:"), f.Get("yanked").Bool() || f.Get("yanked").Str != "", f.Get("upload-time").Str)
		}
		for _, tag := range anchor.FindAll(page, -1) {
			attributes := map[string]string{}
			for _, match := range attribute.FindAllStringSubmatch(string(tag), -1) {
				attributes[match[1]] = html.UnescapeString(match[2] + match[3])
			}
			_, isYanked := attributes["data-yanked"]
			add(attributes["href"], "", isYanked, attributes["data-upload-time"])
		}
		break
	}
	return found, from, err
}

// release returns the files of one version.
func (x *index) release(ctx context.Context, name, version string) ([]file, error) {
	files, _, err := x.files(ctx, name)
	return slices.DeleteFunc(files, func(f file) bool { return !order.Valid(f.version) || order.Compare(f.version, version) != 0 }), err
}

// Released implements [ecosystem.Dater]. It is the date of the latest file, since one can be added to an old release.
func (d *Driver) Released(ctx context.Context, pkg, version string) (latest time.Time, err error) {
	x, err := d.connect(ctx)
	if err != nil {
		return latest, err
	}
	files, err := x.release(ctx, pkg, version)
	for _, f := range files {
		if f.uploaded.After(latest) {
			latest = f.uploaded
		}
	}
	return latest, err
}
