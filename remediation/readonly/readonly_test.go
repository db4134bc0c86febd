package readonly_test

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/ecosystem/ecosystemtest"
	"github.com/cofferdam/cofferdam/remediation/readonly"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// format spells a lockfile and a registry's pages. In its templates, NAME, VERSION and SUM are a release's.
type format struct {
	driver                    func(*readonly.Options) *readonly.Driver
	prefix, lockfile          string
	lock, entry, sum, between string
	pageName, page, line      string
}

var formats = map[string]format{
	"Cargo": {
		driver: readonly.Cargo, lockfile: "Cargo.lock", lock: "version = 4\n\n[[package]]\nname = \"app\"\nversion = \"0.1.0\"\n%s%s",
		entry:    "\n[[package]]\nname = \"NAME\"\nversion = \"VERSION\"\nsource = \"sparse+https://index.test/\"\nchecksum = \"SUM\"\n",
		pageName: "SHARD/NAME", page: "%s", line: `{"name": "NAME", "vers": "VERSION", "cksum": "SUM", "pubtime": "2024-03-01T00:00:00Z"}` + "\n",
	},
	"Bundler": {
		driver: readonly.Bundler, lockfile: "Gemfile.lock", lock: "GEM\n  remote: https://gems.test/\n  specs:\n%s\nDEPENDENCIES\n  rake\n\nCHECKSUMS\n%s",
		entry: "    NAME (VERSION-x86_64-linux)\n      rake (>= 0)\n", sum: "  NAME (VERSION-x86_64-linux) sha256=SUM\n",
		pageName: "info/NAME", page: "---\n%s", line: "VERSION-x86_64-linux rake:>= 0|checksum:SUM,created_at:2024-03-01T00:00:00Z\n",
	},
	"Composer": {
		driver: readonly.Composer, prefix: "acme/", lockfile: "composer.lock", lock: `{"packages": [%s%s]}`, between: ",",
		entry:    `{"name": "acme/NAME", "version": "vVERSION", "dist": {"url": "https://zips.test/SUM", "reference": "SUM", "shasum": ""}}`,
		pageName: "p2/acme/NAME.json", page: `{"minified": "composer/2.0", "packages": {"acme/NAME": [{"version": "0.1", "time": "2024-03-01T00:00:00+00:00"}, %s]}}`,
		line: `{"version": "vVERSION", "dist": {"url": "https://zips.test/SUM", "reference": "SUM"}}`,
	},
}

func spell(template string, r ecosystemtest.Release) string {
	shard := map[string]string{"leaf": "le/af", "mid": "3/m", "other": "ot/he"}[r.Name]
	return strings.NewReplacer("NAME", r.Name, "VERSION", r.Version, "SHARD", shard, "SUM", fmt.Sprintf("%x", sha256.Sum256([]byte(r.Name+r.Version)))).Replace(template)
}

type world struct {
	format
	t        *testing.T
	dir, url string
	lines    map[string][]string
	newest   map[string]ecosystemtest.Release
}

func newWorld(t *testing.T, f format) *world {
	w := &world{format: f, t: t, dir: t.TempDir(), lines: map[string][]string{}, newest: map[string]ecosystemtest.Release{}}
	server := httptest.NewServer(http.FileServer(http.Dir(w.dir)))
	t.Cleanup(server.Close)
	w.url = server.URL
	return w
}

func (w *world) Publish(r ecosystemtest.Release) {
	w.newest[r.Name], w.lines[r.Name] = r, append(w.lines[r.Name], spell(w.line, r))
	testkit.Write(w.t, w.dir, testkit.Files{spell(w.pageName, r): fmt.Sprintf(spell(w.page, r), strings.Join(w.lines[r.Name], w.between))})
}

func (w *world) text() string {
	var entries, sums []string
	for _, name := range slices.Sorted(maps.Keys(w.newest)) {
		entries, sums = append(entries, spell(w.entry, w.newest[name])), append(sums, spell(w.sum, w.newest[name]))
	}
	return fmt.Sprintf(w.lock, strings.Join(entries, w.between), strings.Join(sums, ""))
}

func (w *world) Lock(dir string, _ []ecosystemtest.Need) {
	testkit.Write(w.t, dir, testkit.Files{w.lockfile: w.text()})
}

// Check has no package manager to ask.
func (*world) Check(string) {}

func (w *world) Driver() ecosystem.Driver { return w.driver(&readonly.Options{Registry: w.url}) }

func TestConformance(t *testing.T) {
	for name, f := range formats {
		t.Run(name, func(t *testing.T) {
			ecosystemtest.Run(t, ecosystemtest.Suite{ReadsOnly: true, Prefix: f.prefix, New: func(t *testing.T) ecosystemtest.World { return newWorld(t, f) }})
		})
	}
}

func TestAnOldChecksumIsRefusedOrElseUnconfirmed(t *testing.T) {
	for _, f := range formats {
		w := newWorld(t, f)
		w.Publish(ecosystemtest.Release{Name: "leaf", Version: "1.0.0"})
		was := w.text()
		w.Publish(ecosystemtest.Release{Name: "leaf", Version: "1.0.1"})
		claim := ecosystem.Claim{Package: f.prefix + "leaf", Before: tree.Tree{f.lockfile: {Mode: tree.Regular, Data: []byte(was)}}}
		claim.After = tree.Tree{f.lockfile: {Mode: tree.Regular, Data: []byte(strings.ReplaceAll(was, "1.0.0", "1.0.1"))}}
		_, err := w.Driver().Verify(t.Context(), claim)
		testkit.ErrorSays(t, err, "is not the registry's")
		evidence, err := f.driver(nil).Verify(t.Context(), claim)
		testkit.Must(t, err)
		testkit.Contains(t, evidence.Unconfirmed, "no registry is set")
	}
}
