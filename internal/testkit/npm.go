package testkit

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha1"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"
)

// NPMRegistry is an npm registry over TLS.
type NPMRegistry struct {
	URL string
	// CA is its certificate, as PEM.
	CA []byte

	t             testing.TB
	mu            sync.Mutex
	packages      map[string]*packument
	tarballs      map[string][]byte
	authorization string
}

type packument struct {
	Name     string                     `json:"name"`
	Tags     map[string]string          `json:"dist-tags"`
	Versions map[string]json.RawMessage `json:"versions"`
	Time     map[string]string          `json:"time"`
}

// NewNPMRegistry starts a registry with no packages.
func NewNPMRegistry(t testing.TB) *NPMRegistry {
	t.Helper()
	r := &NPMRegistry{t: t, packages: map[string]*packument{}, tarballs: map[string][]byte{}}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if given := request.Header.Get("Authorization"); r.authorization != "" && given != r.authorization {
			w.WriteHeader(http.StatusUnauthorized)
		} else if request.URL.Path == "/echo" || request.URL.Path == "/-/whoami" {
			_, _ = io.WriteString(w, given)
		} else if tarball := r.tarballs[request.URL.Path]; tarball != nil {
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
	r.add(name, version, manifest, tarball.Bytes())
}

// add takes a package.json without its last brace.
func (r *NPMRegistry) add(name, version, manifest string, tarball []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	location, sum := fmt.Sprintf("/%s/-/%s-%s.tgz", name, path.Base(name), version), sha512.Sum512(tarball)
	p := cmp.Or(r.packages[name], &packument{Name: name, Versions: map[string]json.RawMessage{}, Time: map[string]string{}})
	p.Tags, p.Time[version] = map[string]string{"latest": version}, "2024-03-01T00:00:00.000Z"
	p.Versions[version] = fmt.Appendf(nil, `%s, "dist": {"tarball": %q, "shasum": "%x", "integrity": "sha512-%s"}}`,
		manifest, r.URL+location, sha1.Sum(tarball), base64.StdEncoding.EncodeToString(sum[:]))
	r.packages[name], r.tarballs[location] = p, tarball
}

// Demand has it refuse any request without this Authorization. It tells that back at /echo and /-/whoami, as some registries do.
func (r *NPMRegistry) Demand(authorization string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.authorization = authorization
}

var packing sync.Mutex

// Mirror publishes a real package manager, which npm fetches once into the user's cache directory. It returns the path of its program.
func (r *NPMRegistry) Mirror(release string) string {
	packing.Lock()
	defer packing.Unlock()
	cache, err := os.UserCacheDir()
	Must(r.t, err)
	dir := filepath.Join(cache, "cofferdam-tests", strings.ReplaceAll(release, "/", "+"))
	const script = `[ -e "$1/node_modules/.bin" ] && exit; mkdir -p "$1"; cd "$1"
mv "$(npm pack --silent "$2")" package.tgz; tar -xzf package.tgz package/package.json; npm install --silent --ignore-scripts --prefix=. "$2"`
	if out, err := exec.CommandContext(r.t.Context(), "sh", "-ec", script, "sh", dir, release).CombinedOutput(); err != nil {
		r.t.Fatalf("fetching %s: %v\n%s", release, err, out)
	}
	tarball, tarballErr := os.ReadFile(dir + "/package.tgz")
	manifest, err := os.ReadFile(dir + "/package/package.json")
	Must(r.t, tarballErr, err)
	name := gjson.GetBytes(manifest, "name").Str
	r.add(name, gjson.GetBytes(manifest, "version").Str, strings.TrimSuffix(strings.TrimSpace(string(manifest)), "}"), tarball)
	return dir + "/node_modules/.bin/" + strings.Replace(name, "@yarnpkg/cli-dist", "yarn", 1)
}

// NPM runs npm against the registry, with an empty cache and no scripts.
func (r *NPMRegistry) NPM(dir string, args ...string) string {
	r.t.Helper()
	config := r.t.TempDir()
	Write(r.t, config, Files{"ca.pem": string(r.CA)})
	flags := []string{"--registry=" + r.URL, "--cafile=" + config + "/ca.pem", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"}
	return Run(r.t, dir, nil, append(append([]string{"npm"}, args...), flags...)...)
}
