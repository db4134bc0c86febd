package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/cofferdam/cofferdam/headless"
)

// lease is checked by its holder on each write, so clocks decide only how soon a thread can be taken.
type lease struct {
	db *DB
	headless.Thread
	holder string
	term   time.Duration
}

// Lease implements [headless.Store].
func (db *DB) Lease(ctx context.Context, thread headless.Thread, term time.Duration) (headless.Lease, []headless.Event, error) {
	l, now := &lease{db, thread, rand.Text(), term}, time.Now()
	var owner, holder string
	_, err := db.sql.ExecContext(ctx, `INSERT INTO threads (id, owner, title, created, holder, held_until) VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (id) DO UPDATE SET holder = $5, held_until = $6, reserved = 0 WHERE threads.owner = $2 AND threads.held_until < $4`,
		thread.ID, thread.Owner, storable(thread.Title), now.UnixNano(), l.holder, now.Add(term).UnixNano())
	if err == nil {
		err = db.sql.QueryRowContext(ctx, `SELECT owner, holder FROM threads WHERE id = $1`, thread.ID).Scan(&owner, &holder)
	}
	switch {
	case err != nil:
		return nil, nil, err
	case owner != thread.Owner:
		return nil, nil, fmt.Errorf("the thread %s is another owner's", thread.ID)
	case holder != l.holder:
		return nil, nil, headless.ErrBusy
	}
	events, err := db.Transcript(ctx, thread.ID)
	return l, events, err
}

func (l *lease) Renew(ctx context.Context) error {
	return l.holdUntil(ctx, time.Now().Add(l.term).UnixNano())
}

func (l *lease) Release(ctx context.Context) error { return l.holdUntil(ctx, 0) }

func (l *lease) holdUntil(ctx context.Context, until int64) error {
	return orElse(headless.ErrLeaseLost, l.db.sql.QueryRowContext(ctx, `UPDATE threads SET held_until = $3 WHERE id = $1 AND holder = $2 RETURNING held_until`, l.ID, l.holder, until).Scan(&until))
}

// orElse puts a meaning in the place of finding no row.
func orElse(meaning, err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return meaning
	}
	return err
}

func (l *lease) Append(ctx context.Context, event headless.Event, charge headless.Charge) error {
	text, err := json.Marshal(event)
	if err != nil {
		return err
	}
	return l.db.transact(ctx, func(tx *sql.Tx) error {
		var number, reserved int64
		if charge.Quota > 0 {
			reserved = charge.Amount
		}
		err := tx.QueryRowContext(ctx, `UPDATE threads SET events = events + 1, reserved = $3 WHERE id = $1 AND holder = $2 RETURNING events`, l.ID, l.holder, reserved).Scan(&number)
		if err != nil {
			return orElse(headless.ErrLeaseLost, err)
		} else if _, err = tx.ExecContext(ctx, `INSERT INTO events VALUES ($1, $2, $3)`, l.ID, number, string(text)); err != nil || charge.Month == "" {
			return err
		}
		return l.charge(ctx, tx, charge)
	})
}

// charge holds the quota's row until the transaction ends, so no two runs can count on the same dollar.
func (l *lease) charge(ctx context.Context, tx *sql.Tx, charge headless.Charge) error {
	var spent, reserved int64
	err := tx.QueryRowContext(ctx, `INSERT INTO quotas VALUES ($1, $2, $3) ON CONFLICT (owner, month) DO UPDATE SET spent = quotas.spent + $3 RETURNING spent`,
		l.Owner, charge.Month, charge.Amount).Scan(&spent)
	if err != nil || charge.Quota == 0 || spent <= charge.Quota {
		return err
	}
	err = tx.QueryRowContext(ctx, `SELECT CAST(COALESCE(SUM(reserved), 0) AS BIGINT) FROM threads WHERE owner = $1 AND held_until > $2 AND id <> $3`,
		l.Owner, time.Now().UnixNano(), l.ID).Scan(&reserved)
	if err != nil {
		return err
	} else if spent-reserved <= charge.Quota {
		return headless.ErrBusy
	}
	return headless.ErrQuota
}

// Transcript returns a thread's events, of which an unknown thread has none.
func (db *DB) Transcript(ctx context.Context, threadID string) ([]headless.Event, error) {
	return all(ctx, db, func(e *headless.Event) []any {
		return []any{scanner[[]byte](func(text []byte) error { return json.Unmarshal(text, e) })}
	}, `SELECT event FROM events WHERE thread = $1 ORDER BY number`, storable(threadID))
}

// Spent returns what an owner's runs have spent or reserved in the month of a time, in dollars.
func (db *DB) Spent(ctx context.Context, owner string, in time.Time) (float64, error) {
	var spent int64
	err := db.sql.QueryRowContext(ctx, `SELECT spent FROM quotas WHERE owner = $1 AND month = $2`, owner, in.UTC().Format("2006-01")).Scan(&spent)
	return float64(spent) / 1e6, orElse(nil, err)
}

// Audit implements [headless.Store].
func (db *DB) Audit(ctx context.Context, r headless.AuditRecord) error {
	_, err := db.sql.ExecContext(ctx, `INSERT INTO audit VALUES ($1, $2, $3, $4, $5)`, r.At.UnixNano(), r.Action, storable(r.Owner), storable(r.Subject), storable(r.Detail))
	return err
}

// AuditLog returns the latest records, the newest first.
func (db *DB) AuditLog(ctx context.Context, limit int) ([]headless.AuditRecord, error) {
	return all(ctx, db, func(r *headless.AuditRecord) []any {
		return []any{timeInto(&r.At), &r.Action, &r.Owner, &r.Subject, &r.Detail}
	},
		`SELECT created, action, owner, subject, detail FROM audit ORDER BY created DESC LIMIT $1`, limit)
}
