package testkit

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

// PyIndex is a Python package index. Like the public one, it keeps its files on another host.
type PyIndex struct {
	URL, StorageURL string

	t     testing.TB
	dir   string
	login atomic.Pointer[[2]string]
}

// NewPyIndex starts an index with no packages.
func NewPyIndex(t testing.TB) *PyIndex {
	x := &PyIndex{t: t, dir: t.TempDir()}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); x.login.Load() != nil && *x.login.Load() != [2]string{user, password} {
			w.WriteHeader(http.StatusUnauthorized)
		} else {
			http.FileServer(http.Dir(x.dir+"/front")).ServeHTTP(w, r)
		}
	}))
	storage := httptest.NewServer(http.FileServer(http.Dir(x.dir + "/storage")))
	t.Cleanup(func() { front.Close(); storage.Close() })
	x.URL, x.StorageURL = front.URL+"/simple", storage.URL
	return x
}

// Demand has its pages refuse anyone else.
func (x *PyIndex) Demand(user, password string) { x.login.Store(&[2]string{user, password}) }

// Publish builds and lists a wheel, and returns its line for a lock. Files named
// INFO/… go in its metadata.
func (x *PyIndex) Publish(name, version string, files Files, requires ...string) string {
	x.t.Helper()
	all := Files{
		"INFO/METADATA": fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\nProvides-Extra: proxy\n", name, version),
		"INFO/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", "INFO/RECORD": "",
	}
	for _, requirement := range requires {
		all["INFO/METADATA"] += "Requires-Dist: " + requirement + "\n"
	}
	maps.Copy(all, files)
	var wheel bytes.Buffer
	w := zip.NewWriter(&wheel)
	for path, content := range all {
		f, err := w.Create(strings.Replace(path, "INFO", name+"-"+version+".dist-info", 1))
		Must(x.t, err)
		_, _ = io.WriteString(f, content)
	}
	Must(x.t, w.Close())
	file, sum, page := name+"-"+version+"-py3-none-any.whl", sha256.Sum256(wheel.Bytes()), "front/simple/"+strings.ReplaceAll(name, "_", "-")+"/index.html"
	listed, _ := os.ReadFile(filepath.Join(x.dir, page))
	Write(x.t, x.dir, Files{"storage/" + file: wheel.String(), page: fmt.Sprintf("%s<a href=\"%s/%s#sha256=%x\" data-upload-time=\"2024-03-01T00:00:00Z\">%[3]s</a>\n", listed, x.StorageURL, file, sum)})
	return fmt.Sprintf("%s==%s --hash=sha256:%x\n", name, version, sum)
}

// LiteLLMStandIn is the files of a wheel with LiteLLM's name, command line and
// health check, which relays requests as its configuration says.
var LiteLLMStandIn = Files{
	"INFO/entry_points.txt": "[console_scripts]\nlitellm = litellm.proxy.proxy_server:main\n",
	"litellm/__init__.py":   "", "litellm/proxy/__init__.py": "",
	"litellm/proxy/proxy_server.py": `import http.server, os, re, sys, urllib.request

def main():
    args = dict(zip(sys.argv[1::2], sys.argv[2::2]))
    config = open(args["--config"]).read()
    base = re.search(r'api_base: "(.*?)"', config)[1]
    real, master = (os.environ[re.search(name + r": os.environ/(\w+)", config)[1]] for name in ("api_key", "master_key"))

    class Handler(http.server.BaseHTTPRequestHandler):
        def reply(self, status, body=b""):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)
        def do_GET(self):
            self.reply(200 if self.path == "/health/liveliness" else 404)
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            if self.headers["x-api-key"] != master:
                return self.reply(401)
            self.reply(200, urllib.request.urlopen(urllib.request.Request(base + self.path, body, {"x-api-key": real})).read())

    http.server.HTTPServer((args["--host"], int(args["--port"])), Handler).serve_forever()
`,
}
