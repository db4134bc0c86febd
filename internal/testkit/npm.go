package testkit

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"
)

// NPMRegistry is an npm registry over TLS.
type NPMRegistry struct {
	URL string
	// CA is its certificate, as PEM.
	CA []byte

	t        testing.TB
	mu       sync.Mutex
	packages map[string]*packument
	tarballs map[string][]byte
}

type packument struct {
	Name     string                     `json:"name"`
	Tags     map[string]string          `json:"dist-tags"`
	Versions map[string]json.RawMessage `json:"versions"`
}

// NewNPMRegistry starts a registry with no packages.
func NewNPMRegistry(t testing.TB) *NPMRegistry {
	t.Helper()
	r := &NPMRegistry{t: t, packages: map[string]*packument{}, tarballs: map[string][]byte{}}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if tarball := r.tarballs[request.URL.Path]; tarball != nil {
			_, _ = w.Write(tarball)
		} else if p := r.packages[request.URL.Path[1:]]; p != nil {
			_ = json.NewEncoder(w).Encode(p)
		} else {
			http.NotFound(w, request)
		}
	}))
	t.Cleanup(server.Close)
	r.URL, r.CA = server.URL, CA(server)
	return r
}

// Publish adds releases, each as `name@version` and optionally, after a space,
// more members of its package.json: `mid@1.0.0 "dependencies": {"leaf": "^1"}`.
// The last of a package is its latest.
func (r *NPMRegistry) Publish(releases ...string) {
	r.t.Helper()
	for _, release := range releases {
		r.PublishFiles(release, nil)
	}
}

// PublishFiles adds one release, with files beside its package.json.
func (r *NPMRegistry) PublishFiles(release string, files Files) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	id, members, _ := strings.Cut(release, " ")
	at := strings.LastIndex(id, "@")
	name, version := id[:at], id[at+1:]
	manifest := strings.TrimSuffix(fmt.Sprintf(`{"name": %q, "version": %q, %s`, name, version, members), ", ")

	var tarball bytes.Buffer
	zipped := gzip.NewWriter(&tarball)
	archive := tar.NewWriter(zipped)
	all := Files{"package.json": manifest + "}"}
	maps.Copy(all, files)
	for file, content := range all {
		Must(r.t, archive.WriteHeader(&tar.Header{Name: "package/" + file, Mode: 0o644, Size: int64(len(content))}))
		_, err := archive.Write([]byte(content))
		Must(r.t, err)
	}
	Must(r.t, archive.Close(), zipped.Close())
	location, sum := fmt.Sprintf("/%s/-/%s-%s.tgz", name, path.Base(name), version), sha512.Sum512(tarball.Bytes())

	p := cmp.Or(r.packages[name], &packument{Name: name, Versions: map[string]json.RawMessage{}})
	p.Tags = map[string]string{"latest": version}
	p.Versions[version] = fmt.Appendf(nil, `%s, "dist": {"tarball": %q, "integrity": "sha512-%s"}}`,
		manifest, r.URL+location, base64.StdEncoding.EncodeToString(sum[:]))
	r.packages[name], r.tarballs[location] = p, tarball.Bytes()
}

// NPM runs npm against the registry, with an empty cache and no scripts.
func (r *NPMRegistry) NPM(dir string, args ...string) string {
	r.t.Helper()
	config := r.t.TempDir()
	Write(r.t, config, Files{"ca.pem": string(r.CA)})
	flags := []string{"--registry=" + r.URL, "--cafile=" + config + "/ca.pem", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"}
	return Run(r.t, dir, nil, append(append([]string{"npm"}, args...), flags...)...)
}
