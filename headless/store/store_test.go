package store_test

import (
	"database/sql"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/cofferdam/cofferdam/headless/store"
	"github.com/cofferdam/cofferdam/internal/testkit"
)

func TestReportsAndTheSchemasVersion(t *testing.T) {
	for driver, address := range map[string]func(testing.TB) string{"sqlite": func(t testing.TB) string { return t.TempDir() + "/chat.db" }, "pgx": testkit.Postgres} {
		t.Run(driver, func(t *testing.T) {
			address := address(t)
			db, err := store.Open(t.Context(), address)
			testkit.Must(t, err)
			const title = "CVE Findings – '); DROP TABLE reports; --"
			var saving sync.WaitGroup
			for i := range 21 {
				saving.Go(func() {
					_, err := db.SaveReport(t.Context(), store.Report{Owner: map[bool]string{true: "web", false: "pay"}[i == 0], Title: title, Body: "a\x00b"})
					testkit.Equal(t, err, nil)
				})
			}
			saving.Wait()
			second, err := db.Report(t.Context(), "pay", strings.Replace(title, "Findings –", "findings -", 1), 2)
			all, listErr := db.Reports(t.Context(), "")
			testkit.Must(t, err, listErr)
			testkit.Equal(t, []any{second.Version, second.Body, len(all), all[0].Version, all[1].Owner}, []any{2, "ab", 2, 20, "web"})
			_, err = db.Report(t.Context(), "web", title, 2)
			testkit.Equal(t, errors.Is(err, store.ErrNoReport), true)

			raw, err := sql.Open(driver, address)
			testkit.Must(t, err, db.Close())
			_, err = raw.ExecContext(t.Context(), "INSERT INTO schema_versions VALUES (99)")
			testkit.Must(t, err, raw.Close())
			_, err = store.Open(t.Context(), address)
			testkit.ErrorSays(t, err, "version 99")
		})
	}
}

func TestAddresses(t *testing.T) {
	dir := t.TempDir()
	testkit.Write(t, dir, testkit.Files{"notes": strings.Repeat("not a database\n", 20)})
	for _, address := range []string{"postgres://u:hunter2@host:port/db", "mysql://u:hunter2@host/db", "host=db password=hunter2", dir + "/notes", dir} {
		if _, err := store.Open(t.Context(), address); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", address, err)
		}
	}
	db, err := store.Open(t.Context(), dir+"/new/chat.db")
	info, statErr := os.Stat(dir + "/new/chat.db")
	testkit.Must(t, err, statErr, db.Close())
	testkit.Equal(t, info.Mode().Perm(), 0o600)
}
