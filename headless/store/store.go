// Package store keeps transcripts, reports, quotas and the audit log: in SQLite
// for one machine, or in PostgreSQL for several. A [DB] is a [headless.Store].
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // the driver
)

// migrations take the schema from each version to the next, on both databases. Only ever add to them. Times are Unix nanoseconds, and money is millionths of a dollar.
var migrations = []string{`
CREATE TABLE threads (
	id TEXT PRIMARY KEY, owner TEXT NOT NULL, title TEXT NOT NULL, created BIGINT NOT NULL,
	holder TEXT NOT NULL, held_until BIGINT NOT NULL, events BIGINT NOT NULL DEFAULT 0, reserved BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX threads_held ON threads (owner, held_until);
CREATE TABLE events (thread TEXT NOT NULL, number BIGINT NOT NULL, event TEXT NOT NULL, PRIMARY KEY (thread, number));
CREATE TABLE quotas (owner TEXT NOT NULL, month TEXT NOT NULL, spent BIGINT NOT NULL, PRIMARY KEY (owner, month));
CREATE TABLE reports (
	owner TEXT NOT NULL, title TEXT NOT NULL, version BIGINT NOT NULL, created BIGINT NOT NULL, thread TEXT NOT NULL, body TEXT NOT NULL,
	PRIMARY KEY (owner, title, version)
);
CREATE TABLE audit (created BIGINT NOT NULL, action TEXT NOT NULL, owner TEXT NOT NULL, subject TEXT NOT NULL, detail TEXT NOT NULL);
CREATE INDEX audit_by_time ON audit (created)`,
}

// DB is an open store. It is safe for concurrent use, by several processes too.
type DB struct{ sql *sql.DB }

// IsFile reports whether an address is the path of an SQLite file.
func IsFile(address string) bool {
	return !strings.Contains(address, "://") && !strings.Contains(address, "password=")
}

// Open opens a store at a postgres:// URL or at the path of an SQLite file. It makes the tables, or brings them up to date.
func Open(ctx context.Context, address string) (*DB, error) {
	db, lock := &DB{}, ""
	if IsFile(address) {
		name, err := create(address)
		if err != nil {
			return nil, err
		}
		db.sql, _ = sql.Open("sqlite", (&url.URL{Scheme: "file", Path: name, RawQuery: "_txlock=immediate&_pragma=busy_timeout(30000)"}).String())
		db.sql.SetMaxOpenConns(1)
	} else if config, err := pgx.ParseConfig(address); err == nil && strings.HasPrefix(address, "postgres") {
		db.sql, lock = stdlib.OpenDB(*config), `SELECT pg_advisory_xact_lock(hashtext('cofferdam'))`
		db.sql.SetMaxOpenConns(10)
	} else {
		// The parser's own words could hold the password.
		return nil, errors.New("the address must be the path of a file, or a URL such as postgres://user:password@host/database")
	}
	if err := db.transact(ctx, func(tx *sql.Tx) error { return migrate(ctx, tx, lock) }); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// create makes the file, so that only its owner can read it.
func create(name string) (string, error) {
	name, err := filepath.Abs(name)
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(name), 0o700)); err != nil {
		return "", err
	}
	// Exclusively, since closing a file that SQLite has open would drop its locks.
	file, err := os.OpenFile(name, os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		return name, file.Close()
	} else if os.IsExist(err) {
		err = nil
	}
	return name, err
}

func migrate(ctx context.Context, tx *sql.Tx, lock string) error {
	if _, err := tx.ExecContext(ctx, lock+`; CREATE TABLE IF NOT EXISTS schema_versions (version BIGINT PRIMARY KEY)`); err != nil {
		return err
	}
	var version int
	if err := tx.QueryRowContext(ctx, `SELECT COALESCE(MAX(version), 0) FROM schema_versions`).Scan(&version); err != nil {
		return err
	} else if version > len(migrations) {
		return fmt.Errorf("the store has version %d of the schema, and this release knows only up to %d", version, len(migrations))
	}
	for ; version < len(migrations); version++ {
		if _, err := tx.ExecContext(ctx, fmt.Sprintf("%s; INSERT INTO schema_versions VALUES (%d)", migrations[version], version+1)); err != nil {
			return err
		}
	}
	return nil
}

// Close ends its connections.
func (db *DB) Close() error { return db.sql.Close() }

func (db *DB) transact(ctx context.Context, do func(*sql.Tx) error) error {
	tx, err := db.sql.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := do(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// all runs a query, and scans each row into the fields that into names.
func all[T any](ctx context.Context, db *DB, into func(*T) []any, query string, args ...any) ([]T, error) {
	rows, err := db.sql.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	found := []T{}
	for rows.Next() {
		var row T
		if err := rows.Scan(into(&row)...); err != nil {
			return nil, err
		}
		found = append(found, row)
	}
	return found, rows.Err()
}

// scanner converts a column of the type T.
type scanner[T any] func(T) error

func (s scanner[T]) Scan(value any) error {
	var column sql.Null[T]
	if err := column.Scan(value); err != nil {
		return err
	}
	return s(column.V)
}

func timeInto(t *time.Time) sql.Scanner {
	return scanner[int64](func(n int64) error {
		*t = time.Unix(0, n).UTC()
		return nil
	})
}

// storable drops what PostgreSQL's text cannot hold.
func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "")
}
