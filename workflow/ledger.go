package workflow

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

const (
	ledgerFormat = 1
	firstBackOff = time.Hour
	lastBackOff  = 7 * 24 * time.Hour
)

// record is what the store holds of one package's findings. Later releases must
// go on reading it, so keys may be added and none changed.
type record struct {
	Format int `json:"format"`
	// At is when they last had their turn.
	At time.Time `json:"at"`
	// Setbacks counts the turns in a row that came to nothing. They rest until Until, because of Why.
	Setbacks int       `json:"setbacks,omitempty"`
	Until    time.Time `json:"until,omitzero"`
	Why      string    `json:"why,omitempty"`
}

// recordKey changes when the findings ask for something else, so that a new advisory is not held back.
func recordKey(g findings.Group) string {
	var asked []string
	for _, f := range g.Findings {
		asked = append(asked, fmt.Sprintf("%q", []string{f.DefaultBranch, f.VulnerableVersionRange, f.PatchedVersion}))
	}
	return digestOf(fmt.Append(nil, fixID(g), slices.Compact(slices.Sorted(slices.Values(asked)))))[:32]
}

// recall takes a record that cannot be understood for none: that costs one more try, and no money.
func (e *Engine) recall(ctx context.Context, g findings.Group) (r record, err error) {
	data, err := e.opts.Store.Load(ctx, recordKey(g))
	if json.Unmarshal(data, &r) != nil || r.Format != ledgerFormat {
		r = record{Format: ledgerFormat}
	}
	return r, err
}

func (e *Engine) save(ctx context.Context, g findings.Group, r record) error {
	r.At = time.Now().UTC()
	data, _ := json.Marshal(r)
	return e.opts.Store.Save(ctx, recordKey(g), data)
}

// touch notes a group's turn, and nothing else.
func (e *Engine) touch(ctx context.Context, g findings.Group) error {
	r, err := e.recall(ctx, g)
	if err != nil {
		return err
	}
	return e.save(ctx, g, r)
}

// remember notes a group's turn and, after a setback, has it rest for twice as long as the last time.
func (e *Engine) remember(ctx context.Context, g findings.Group, result remediation.Result, setback bool) error {
	activity.GetMetricsHandler(ctx).WithTags(map[string]string{"status": string(result.Status)}).Counter("cofferdam_fixes").Inc(1)
	r := record{Format: ledgerFormat}
	if setback {
		last, err := e.recall(ctx, g)
		if err != nil {
			return err
		}
		r.Setbacks, r.Until = last.Setbacks+1, time.Now().UTC().Add(min(firstBackOff<<min(max(last.Setbacks, 0), 10), lastBackOff))
		if r.Why = string(result.Status); result.Status == remediation.Declined {
			r.Until = time.Now().UTC().Add(30 * 24 * time.Hour)
		}
		if why := cmp.Or(result.Error, result.Detail); why != "" {
			r.Why += ": " + shorten(why, 400)
		}
	}
	return e.save(ctx, g, r)
}

// backingOff returns the result of a group that is resting, or else none.
func (e *Engine) backingOff(ctx context.Context, f fix) (remediation.Result, error) {
	r, err := e.recall(ctx, f.Group)
	if err != nil || f.Run.Retry || time.Now().After(r.Until) {
		return remediation.Result{}, err
	}
	detail := fmt.Sprintf("backing off until %s, after its last result, %s", r.Until.Format("2006-01-02 15:04 MST"), r.Why)
	return settledResult(f.Group, remediation.Skipped, detail), e.save(ctx, f.Group, r)
}
