package golang

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"
	"golang.org/x/mod/sumdb/dirhash"

	"github.com/cofferdam/cofferdam/internal/registry"
	"github.com/cofferdam/cofferdam/sandbox"
)

// proxy speaks the GOPROXY protocol from the worker.
type proxy struct {
	opts    Options
	client  *registry.Client
	mirrors []mirror
	// sumDBName and sumDBURL are empty when the checksum database is off.
	sumDBName, sumDBURL string
}

// mirror is one entry of GOPROXY.
type mirror struct {
	url string
	// then is "," to try the next only when this lacks a file, and "|" on any error.
	then string
}

var proxyEntry = regexp.MustCompile(`([^,|\s]+)\s*([,|]?)`)

func newProxy(opts Options) (*proxy, error) {
	p := &proxy{opts: opts, client: registry.New("*/*", opts.CA)}
	for _, entry := range proxyEntry.FindAllStringSubmatch(opts.Proxy, -1) {
		if entry[1] == "direct" || entry[1] == "off" {
			break
		}
		if url, err := registry.CleanURL(withScheme(entry[1])); err == nil {
			p.mirrors = append(p.mirrors, mirror{url, cmp.Or(entry[2], ",")})
			p.opts.Credentials = slices.Concat(registry.InURL(withScheme(entry[1])), p.opts.Credentials)
		}
	}
	if p.client.As(p.opts.Credentials); len(p.mirrors) == 0 {
		return nil, errors.New("GOPROXY names no http or https proxy, and modules are read only through one")
	}
	if fields := strings.Fields(opts.SumDB); len(fields) > 0 && fields[0] != "off" {
		p.sumDBName, _, _ = strings.Cut(fields[0], "+")
		address := p.sumDBName
		if len(fields) > 1 {
			address = fields[1]
		}
		var err error
		if p.sumDBURL, err = registry.CleanURL(withScheme(address)); err != nil {
			return nil, fmt.Errorf("GOSUMDB: %w", err)
		}
		if p.opts.SumDB = fields[0]; len(fields) > 1 {
			p.opts.SumDB += " " + p.sumDBURL
		}
	}
	return p, nil
}

func withScheme(address string) string {
	if strings.Contains(address, "://") {
		return address
	}
	return "https://" + address
}

func (p *proxy) network() sandbox.Network {
	network := sandbox.Network{CA: p.opts.CA, Credentials: p.opts.Credentials}
	for _, m := range p.mirrors {
		// A proxy may redirect only its largest archives, which this is one of.
		network.Samples = append(network.Samples, m.url+"/golang.org/toolchain/@v/v0.0.1-go1.21.0.linux-amd64.zip")
		network.Registries = append(network.Registries, m.url)
	}
	if p.sumDBURL != "" {
		network.Registries = append(network.Registries, p.sumDBURL)
	}
	return network
}

// env is the environment of the go command in a work sandbox.
func (p *proxy) env() map[string]string {
	var list []string
	for _, m := range p.mirrors {
		list = append(list, m.url, m.then)
	}
	return map[string]string{
		"GOPROXY": strings.Join(list[:len(list)-1], ""), "GONOPROXY": p.opts.NoProxy,
		"GOSUMDB": cmp.Or(p.opts.SumDB, "off"), "GONOSUMDB": p.opts.NoSumDB,
		"GOTOOLCHAIN": cmp.Or(p.opts.Toolchain, "local"), "GOFLAGS": "-modcacherw", "GOENV": "off",
	}
}

func (p *proxy) get(ctx context.Context, path string) (body []byte, err error) {
	var failure error
	for _, m := range p.mirrors {
		body, err = p.client.Get(ctx, m.url+"/"+path)
		switch {
		case errors.Is(err, registry.ErrNotFound):
		case err == nil || m.then == ",":
			return body, err
		default:
			failure = err
		}
	}
	// A mirror that failed might have had it.
	return nil, cmp.Or(failure, err)
}

func (p *proxy) moduleFile(ctx context.Context, modulePath, name string) ([]byte, error) {
	if module.MatchPrefixPatterns(p.opts.NoProxy, modulePath) {
		return nil, fmt.Errorf("%s matches GOPRIVATE or GONOPROXY, and modules are read only through a proxy", modulePath)
	}
	escaped, err := module.EscapePath(modulePath)
	if err != nil {
		return nil, err
	}
	return p.get(ctx, escaped+"/@v/"+name)
}

// file returns a version's ".info", ".mod" or ".zip".
func (p *proxy) file(ctx context.Context, mod module.Version, kind string) ([]byte, error) {
	version, err := module.EscapeVersion(mod.Version)
	if err != nil {
		return nil, err
	}
	return p.moduleFile(ctx, mod.Path, version+kind)
}

// versions returns the listed versions in rising order; none for an unknown module.
func (p *proxy) versions(ctx context.Context, modulePath string) (listed []string, err error) {
	list, err := p.moduleFile(ctx, modulePath, "list")
	if err != nil && !errors.Is(err, registry.ErrNotFound) {
		return nil, err
	}
	for version := range strings.FieldsSeq(string(list)) {
		if version == module.CanonicalVersion(version) && module.Check(modulePath, version) == nil {
			listed = append(listed, version)
		}
	}
	semver.Sort(listed)
	return listed, nil
}

// exists reports whether the proxy has a version, listed or not.
func (p *proxy) exists(ctx context.Context, mod module.Version) (bool, error) {
	_, err := p.file(ctx, mod, ".info")
	if errors.Is(err, registry.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// retractions returns what the newest release withdraws.
func (p *proxy) retractions(ctx context.Context, modulePath string, listed []string) ([]*modfile.Retract, error) {
	for _, version := range slices.Backward(listed) {
		if semver.Prerelease(version) != "" || semver.Build(version) != "" {
			continue
		}
		data, err := p.file(ctx, module.Version{Path: modulePath, Version: version}, ".mod")
		if errors.Is(err, registry.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		f, err := modfile.ParseLax(modulePath+"@"+version, data, nil)
		if err != nil {
			return nil, err
		}
		return f.Retract, nil
	}
	return nil, nil
}

// checksum returns the registry's hash for the subject of a go.sum line.
func (p *proxy) checksum(ctx context.Context, subject module.Version) (string, error) {
	version, modOnly := strings.CutSuffix(subject.Version, "/go.mod")
	mod := module.Version{Path: subject.Path, Version: version}
	if err := module.Check(mod.Path, mod.Version); err != nil {
		return "", err
	}
	switch {
	case p.sumDBURL != "" && !module.MatchPrefixPatterns(p.opts.NoSumDB, mod.Path):
		record, err := p.lookup(ctx, mod)
		for line := range strings.Lines(string(record)) {
			if hash, ok := strings.CutPrefix(line, subject.Path+" "+subject.Version+" "); ok {
				return strings.TrimSpace(hash), nil
			}
		}
		return "", cmp.Or(err, errors.New("the checksum database has no such line"))
	case modOnly:
		data, err := p.file(ctx, mod, ".mod")
		if err != nil {
			return "", err
		}
		return dirhash.Hash1([]string{"go.mod"}, func(string) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil })
	}
	archive, err := p.archive(ctx, mod)
	if err != nil {
		return "", err
	}
	return hashArchive(archive)
}

// lookup asks the checksum database, through the proxy if the proxy offers it.
func (p *proxy) lookup(ctx context.Context, mod module.Version) ([]byte, error) {
	path, pathErr := module.EscapePath(mod.Path)
	version, versionErr := module.EscapeVersion(mod.Version)
	if err := cmp.Or(pathErr, versionErr); err != nil {
		return nil, err
	}
	query := "/lookup/" + path + "@" + version
	if !strings.Contains(p.opts.SumDB, " ") {
		if _, err := p.get(ctx, "sumdb/"+p.sumDBName+"/supported"); err == nil {
			return p.get(ctx, "sumdb/"+p.sumDBName+query)
		}
	}
	return p.client.Get(ctx, p.sumDBURL+query)
}

func (p *proxy) archive(ctx context.Context, mod module.Version) (*zip.Reader, error) {
	data, err := p.file(ctx, mod, ".zip")
	if err != nil {
		return nil, err
	}
	return zip.NewReader(bytes.NewReader(data), int64(len(data)))
}

func hashArchive(archive *zip.Reader) (string, error) {
	var names []string
	for _, f := range archive.File {
		names = append(names, f.Name)
	}
	return dirhash.Hash1(names, func(name string) (io.ReadCloser, error) { return archive.Open(name) })
}
