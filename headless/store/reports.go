package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/headless"
)

// Report is one version of an owner's report. No version is ever changed.
type Report struct {
	Owner   string    `json:"owner"`
	Title   string    `json:"title"`
	Version int       `json:"version"`
	Created time.Time `json:"created"`
	// ThreadID is that of the run that wrote it.
	ThreadID string `json:"thread_id"`
	// Body is Markdown that a model wrote, and so is untrusted.
	Body string `json:"body,omitempty"`
}

// ErrNoReport is a report or a version that does not exist.
var ErrNoReport = errors.New("there is no such report")

func (r *Report) columns() []any {
	return []any{&r.Owner, &r.Title, &r.Version, timeInto(&r.Created), &r.ThreadID, &r.Body}
}

// titleKey lets a title be typed with a plain dash.
func titleKey(title string) string {
	return strings.Join(strings.Fields(strings.NewReplacer(" - ", " – ", " — ", " – ").Replace(storable(title))), " ")
}

// SaveReport adds the next version of a report, or its first, and returns that number.
func (db *DB) SaveReport(ctx context.Context, r Report) (version int, err error) {
	if r.Title = titleKey(r.Title); r.Title == "" || len(r.Title) > 300 || strings.TrimSpace(r.Body) == "" || len(r.Body) > 1<<20 {
		return 0, errors.New("a report needs a title of up to 300 bytes, and a body of up to 1 MiB")
	}
	if known, err := db.Report(ctx, r.Owner, r.Title, 0); err == nil {
		r.Title = known.Title
	}
	// No row means that another run took that number.
	for err = sql.ErrNoRows; errors.Is(err, sql.ErrNoRows); {
		err = db.sql.QueryRowContext(ctx, `INSERT INTO reports SELECT $1, $2, COALESCE(MAX(version), 0) + 1, $3, $4, $5 FROM reports WHERE owner = $1 AND title = $2
			ON CONFLICT DO NOTHING RETURNING version`, r.Owner, r.Title, time.Now().UnixNano(), r.ThreadID, storable(r.Body)).Scan(&version)
	}
	return version, err
}

// Report returns a version of a report, or [ErrNoReport]. Version 0 is the latest, and the title may be in any case.
func (db *DB) Report(ctx context.Context, owner, title string, version int) (r Report, err error) {
	err = db.sql.QueryRowContext(ctx, `SELECT owner, title, version, created, thread, body FROM reports
		WHERE owner = $1 AND LOWER(title) = LOWER($2) AND CAST($3 AS BIGINT) IN (0, version) ORDER BY version DESC LIMIT 1`, owner, titleKey(title), version).Scan(r.columns()...)
	return r, orElse(ErrNoReport, err)
}

// Reports returns the latest version of each of an owner's reports, without its body. The empty owner is everyone.
func (db *DB) Reports(ctx context.Context, owner string) ([]Report, error) {
	return all(ctx, db, (*Report).columns, `SELECT owner, title, version, created, thread, '' FROM reports r
		WHERE $1 IN ('', owner) AND version = (SELECT MAX(version) FROM reports WHERE owner = r.owner AND title = r.title) ORDER BY owner, title`, owner)
}

// ReportTools returns reports__list, reports__read and reports__save, which see only the reports
// of a run's owner. A run with the skill argument "report" can save under that title alone.
func (db *DB) ReportTools() []headless.Tool {
	type readArgs struct {
		Title   string `json:"title"`
		Version int    `json:"version,omitempty" jsonschema:"the latest, if left out"`
	}
	type saveArgs struct {
		Title string `json:"title"`
		Body  string `json:"body" jsonschema:"the whole of the new version, in Markdown"`
	}
	return []headless.Tool{
		headless.Func("reports__list", "List the reports.", headless.ReadOnly, func(ctx context.Context, call headless.Call, _ struct{}) ([]Report, error) {
			return db.Reports(ctx, call.Owner)
		}),
		headless.Func("reports__read", "Read a report.", headless.ReadOnly, func(ctx context.Context, call headless.Call, args readArgs) (Report, error) {
			return db.Report(ctx, call.Owner, args.Title, args.Version)
		}),
		headless.Func("reports__save", "Create a report, or add a version to it. Earlier versions are kept.", headless.Mutating, func(ctx context.Context, call headless.Call, args saveArgs) (string, error) {
			if only := call.SkillArgs["report"]; only != "" && titleKey(only) != titleKey(args.Title) {
				return "", fmt.Errorf("this run may save only the report %q", only)
			}
			version, err := db.SaveReport(ctx, Report{Owner: call.Owner, Title: args.Title, Body: args.Body, ThreadID: call.ThreadID})
			return fmt.Sprint("saved as version ", version), err
		}),
	}
}
