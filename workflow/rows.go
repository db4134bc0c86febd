package workflow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/remediation/findings"
)

// Cut reports rows that the caps left out.
type Cut struct {
	Truncated bool `json:"truncated,omitempty"`
	// Reasons are "row_limit" and "byte_limit".
	Reasons []string `json:"truncated_reasons,omitempty"`
	// LeftOut does not count the rows that a query never read.
	LeftOut int `json:"rows_left_out,omitempty"`
}

func (c Cut) and(other Cut) Cut {
	return Cut{c.Truncated || other.Truncated, slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.Reasons, other.Reasons)))), c.LeftOut + other.LeftOut}
}

func rowsOf(data []byte) (rows []json.RawMessage) {
	whole := gjson.ParseBytes(data)
	if whole.IsObject() {
		if members := whole.Get("@values").Array(); len(members) == 1 && members[0].IsArray() {
			whole = members[0]
		}
	}
	for _, row := range whole.Array() {
		rows = append(rows, json.RawMessage(row.Raw))
	}
	return rows
}

// unwrap returns a row without the "details" that a graph query puts around it.
func unwrap(row json.RawMessage) json.RawMessage {
	if details := gjson.GetBytes(row, "details"); details.IsObject() {
		return json.RawMessage(details.Raw)
	}
	return row
}

// unit is rows that stay together: all the findings of one package, since a fix
// that knew only some could choose a version that the others are about. Any other row is alone.
type unit struct {
	findings.Group
	rows []json.RawMessage
	size int
	// fault is why its rows are not valid findings.
	fault error
	// handled is when remediation last dealt with it.
	handled time.Time
}

func (u *unit) isFindings() bool { return u.fault == nil }

func unitsOf(rows []json.RawMessage) (units []*unit) {
	byPackage := map[[3]string]*unit{}
	for _, row := range rows {
		var f findings.Finding
		malformed := json.Unmarshal(unwrap(row), &f)
		f, invalid := f.Clean()
		if f.Repo == "" {
			invalid = cmp.Or(invalid, errors.New("repo is missing"))
		}
		key := [3]string{strings.ToLower(f.Repo), f.Ecosystem, f.Package}
		u := byPackage[key]
		if u == nil || f.Package == "" {
			u = &unit{Group: findings.Group{Repo: f.Repo, Ecosystem: f.Ecosystem, Package: f.Package}}
			byPackage[key], units = u, append(units, u)
		}
		u.Findings, u.rows, u.size, u.fault = append(u.Findings, f), append(u.rows, row), u.size+len(row)+1, cmp.Or(u.fault, malformed, invalid)
	}
	return units
}

type limits struct {
	rows, bytes int
	// inTurn puts findings that are waiting before those that have been handled, and before those that owner cannot fix.
	inTurn bool
	owner  Owner
}

// passedBy names the limits that so many rows and bytes are over.
func (l limits) passedBy(rows, bytes int) (reasons []string) {
	if rows > l.rows {
		reasons = append(reasons, "row_limit")
	}
	if bytes > l.bytes {
		reasons = append(reasons, "byte_limit")
	}
	return reasons
}

// cut keeps the most severe rows that fit.
func (e *Engine) cut(ctx context.Context, rows []json.RawMessage, most limits) (kept []json.RawMessage, cut Cut, err error) {
	size := 1
	for _, row := range rows {
		size += len(row) + 1
	}
	if len(rows) <= most.rows && size <= most.bytes {
		return rows, cut, nil
	}
	units, last := unitsOf(rows), time.Now().Add(time.Hour)
	for _, u := range units {
		if !most.inTurn {
			break
		} else if u.handled = last; u.isFindings() && most.owner.HasRepo(u.Repo) {
			record, err := e.recall(ctx, u.Group)
			if u.handled = record.At; err != nil {
				return nil, cut, err
			}
		}
	}
	// Those that were handled longest ago come first, so that each gets its turn again.
	slices.SortStableFunc(units, func(a, b *unit) int { return cmp.Or(a.handled.Compare(b.handled), b.Weight()-a.Weight()) })
	size = 1
	for _, u := range units {
		size += u.size
		cut.Reasons = most.passedBy(len(kept)+len(u.rows), size)
		// A package with more findings than the cap would otherwise never be fixed, and would hold up all behind it.
		if len(cut.Reasons) > 0 && (len(kept) > 0 || !u.isFindings()) {
			break
		}
		kept, cut.Reasons = append(kept, u.rows...), nil
	}
	cut.LeftOut = len(rows) - len(kept)
	cut.Truncated = cut.LeftOut > 0
	return kept, cut, nil
}
