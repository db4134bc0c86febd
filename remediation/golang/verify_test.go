package golang_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb"
	"golang.org/x/mod/sumdb/note"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/golang"
	"github.com/cofferdam/cofferdam/remediation/internal/fixtest"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

func TestForgeriesAreRefused(t *testing.T) {
	w := newWorld(t)
	w.Publish(lib, nil, "v1.0.0", "v1.0.1")
	w.Publish("example.test/other", nil, "v1.0.0", "v1.1.0")
	w.commit(files{"go.mod": goMod("example.test/app", "require "+lib+" v1.0.0", "require example.test/other v1.1.0"), "app.go": imports(lib, "example.test/other")}, ".")
	w.Go(w.repo.Dir, "mod", "vendor")
	w.repo.Commit(nil)

	const vendored = "vendor/" + lib + "/version.go"
	fixtest.Forge(t, w.driver(), w.repo, fixtest.Rows("go", lib, "< 1.0.1"), map[string]fixtest.Forgery{
		"version edited by hand": fixtest.Revert("go.sum has no checksum", "go.sum"),
		"wrong checksum":         fixtest.Replace("go.sum", `(lib v1.0.1 h1:)....`, "${1}AAAA", "is not the registry's"),
		"invented version":       fixtest.Replace("go.sum", `lib v1.0.1`, "lib v1.0.9", "not found"),
		"removed go.sum":         fixtest.Set("go.sum", "", "removes go.sum"),
		"removed go.mod":         fixtest.Set("go.mod", "", "removes go.mod"),
		"removed requirement":    fixtest.Replace("go.mod", `.*lib v1.0.1\n`, "", "was taken out"),
		"new replace":            fixtest.Replace("go.mod", `\z`, "replace "+lib+" => ./old\n", "a replace directive"),
		"new workspace":          fixtest.Set("go.work", "go 1.21\nuse .\nreplace "+lib+" => "+lib+" v1.0.0\n", "a replace directive"),
		"new toolchain":          fixtest.Replace("go.mod", `\z`, "toolchain go1.99.0\n", "toolchain"),
		"downgrade":              fixtest.Replace("go.mod", `other v1.1.0`, "other v1.0.0", "is downgraded"),
		"old vendored code":      fixtest.Revert("is not the file of the module", vendored),
		"altered vendored code":  fixtest.Set("vendor/example.test/other/version.go", "package lib\n", "is not the file of the module"),
		"nothing changed":        fixtest.Revert("still vulnerable: v1.0.0 in go.mod", "go.mod", "go.sum", vendored, "vendor/modules.txt"),
		"vendor entry dropped": {Refusal: "is not the file of the module", Alter: func(p map[string]string, original func(string) string) {
			p[vendored], p["vendor/modules.txt"] = original(vendored), strings.Replace(p["vendor/modules.txt"], "# "+lib+" v1.0.1\n", "", 1)
		}},
	})
}

func TestRaisingTheRequirementOnAForkIsRefused(t *testing.T) {
	w := newWorld(t)
	w.Publish(lib, nil, "v1.0.0", "v1.0.1")
	forked := goMod("example.test/app", "require "+lib+" v1.0.0", "replace "+lib+" => ./fork")
	before := tree.Tree{"go.mod": {Mode: tree.Regular, Data: []byte(forked)}}
	after := before.Apply(tree.Patch{"go.mod": {Mode: tree.Regular, Data: []byte(strings.Replace(forked, "v1.0.0", "v1.0.1", 1))}})
	_, err := w.driver().Verify(t.Context(), ecosystem.Claim{Before: before, After: after, Package: lib})
	testkit.ErrorSays(t, err, "has to be fixed by hand")
}

func TestChecksumDatabase(t *testing.T) {
	w := newWorld(t)
	w.Publish(lib, nil, "v1.0.0", "v1.0.1")
	w.app("v1.0.0")
	var sums struct{ Sum, GoModSum string }
	testkit.Must(t, json.Unmarshal([]byte(w.Go(t.TempDir(), "mod", "download", "-json", lib+"@v1.0.1")), &sums))
	signer, verifier, err := note.GenerateKey(rand.Reader, "sums.example.test")
	testkit.Must(t, err)
	database := httptest.NewServer(sumdb.NewServer(sumdb.NewTestServer(signer, func(path, version string) ([]byte, error) {
		return fmt.Appendf(nil, "%s %s %s\n%[1]s %[2]s/go.mod %[4]s\n", path, version, sums.Sum, sums.GoModSum), nil
	})))
	defer database.Close()

	driver := golang.New(&golang.Options{Proxy: w.URL, SumDB: verifier + " " + database.URL})
	fixtest.Forge(t, driver, w.repo, fixtest.Rows("go", lib, "< 1.0.1"), map[string]fixtest.Forgery{
		"wrong checksum": fixtest.Replace("go.sum", `(lib v1.0.1/go.mod h1:)....`, "${1}AAAA", "is not the registry's"),
	})
}

func TestRegistryErrorIsNotNoFix(t *testing.T) {
	w := newWorld(t)
	w.Publish(lib, nil, "v1.0.0", "v1.0.1")
	w.app("v1.0.0")
	rows := fixtest.Rows("go", lib, "< 1.0.1")
	broken := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	defer broken.Close()
	empty := testkit.NewGoProxy(t).URL

	for proxy, want := range map[string]string{
		broken.URL + "," + w.URL: "403", broken.URL + "|" + empty: "403", empty: "does not know", "direct": "GOPROXY names no",
		strings.Replace(broken.URL, "//", "//user:made-up@", 1): "cannot read " + broken.URL,
	} {
		testkit.Contains(t, fixtest.Fix(t, golang.New(&golang.Options{Proxy: proxy}), w.repo, rows, remediation.Failed).Error, "plan phase: ", want)
	}
	fixtest.Fix(t, golang.New(&golang.Options{Proxy: empty + "," + broken.URL + "|" + w.URL}), w.repo, rows, remediation.Fixed)
}
