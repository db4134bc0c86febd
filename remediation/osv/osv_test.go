package osv_test

import (
	"archive/zip"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/osv"
)

func record(id, introduced, fixed string) string {
	return fmt.Sprintf(`{"id": %q, "affected": [{"package": {"ecosystem": "Go", "name": "example.test/m"}, "ranges": [{"type": "SEMVER", "events": [{"introduced": %q}, {"fixed": %q}]}]}]}`, id, introduced, fixed)
}

var records = testkit.Files{"GO-1.json": record("GO-1", "0", "1.0.1"), "GO-2.json": record("GO-2", "1.0.0", "1.0.2"), "GO-3.json": record("GO-3", "1.1.0", "1.2.0")}

var module = ecosystem.Package{Ecosystem: "go", File: "go.mod", Name: "example.test/m", Version: "v1.0.0"}

func fixes(t *testing.T, db remediation.Advisories, packages ...ecosystem.Package) (found []string) {
	report, err := db.Find(t.Context(), packages)
	testkit.Must(t, err)
	for _, f := range report.Findings {
		found = append(found, f.PatchedVersion)
	}
	for _, left := range report.LeftOut {
		found = append(found, left.Reason)
	}
	return found
}

func TestTheServiceIsAskedInBatchesAndPages(t *testing.T) {
	var batches []int
	answer := ""
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if id, ok := strings.CutPrefix(r.URL.Path, "/v1/vulns/"); ok || answer != "" {
			_, _ = io.WriteString(w, records[id+".json"]+answer)
			return
		}
		var results []json.RawMessage
		for _, q := range gjson.GetBytes(body, "queries").Array() {
			result := map[string]string{
				`["Go","example.test/m","1.0.0"]`:        `{"vulns": [{"id": "GO-1"}], "next_page_token": "more"}`,
				`["Go","example.test/m","1.0.0","more"]`: `{"vulns": [{"id": "GO-2"}]}`,
			}[q.Get("[package.ecosystem,package.name,version,page_token]").Raw]
			results = append(results, []byte(cmp.Or(result, "{}")))
		}
		batches = append(batches, len(results))
		_ = json.NewEncoder(w).Encode(map[string]any{"results": results})
	}))
	defer server.Close()
	var log strings.Builder
	api, err := osv.NewAPI(&osv.APIOptions{URL: server.URL, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	testkit.Must(t, err)
	var packages []ecosystem.Package
	for i := range 1200 {
		packages = append(packages, ecosystem.Package{Ecosystem: "npm", Name: fmt.Sprint("p", i), Version: "1.0.0"})
	}
	testkit.Equal(t, fixes(t, api, append(packages, module)...), []string{"1.0.1", "1.0.2"})
	testkit.Equal(t, []any{batches, strings.Count(log.String(), "sending the names")}, []any{[]int{1000, 201, 1}, 1})

	answer = `{"results": []}`
	_, err = api.Find(t.Context(), packages)
	testkit.ErrorSays(t, err, "a result for each package")
}

func TestACopyOnDisk(t *testing.T) {
	loose, zipped := t.TempDir(), t.TempDir()
	testkit.Write(t, loose, records)
	file, err := os.Create(zipped + "/all.zip")
	archive := zip.NewWriter(file)
	testkit.Must(t, err, archive.AddFS(os.DirFS(loose)), archive.Close(), file.Close())
	for _, name := range []string{loose, zipped, zipped + "/all.zip"} {
		db, err := osv.Open(t.Context(), name)
		testkit.Must(t, err)
		testkit.Equal(t, fixes(t, db, module, ecosystem.Package{Ecosystem: "npm", Name: "leaf", Version: "1.0.0"}), []string{"1.0.1", "1.0.2", "the database has no record at all for npm"})
		testkit.Equal(t, len(fixes(t, db, ecosystem.Package{Ecosystem: "go", Name: module.Name})), 3)
		testkit.Must(t, db.Close())
	}
	testkit.Write(t, loose, testkit.Files{"cut.json": "{"})
	for name, says := range map[string]string{loose: "cut.json: it is not valid JSON", t.TempDir(): "holds no record", loose + "/cut.json": "neither a directory nor a zip"} {
		_, err := osv.Open(t.Context(), name)
		testkit.ErrorSays(t, err, says)
	}
}
