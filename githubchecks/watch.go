package githubchecks

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/internal/plaintext"
)

// Status is how the watch of a pull request ended.
type Status string

// The statuses. The last three come only of a [Repair].
const (
	StatusPassed            Status = "passed"
	StatusCIFailed          Status = "ci_failed"
	StatusNeedsApproval     Status = "needs_approval"
	StatusNoChecks          Status = "no_checks"
	StatusTimedOut          Status = "timed_out"
	StatusMerged            Status = "merged"
	StatusPRClosed          Status = "pr_closed"
	StatusError             Status = "error"
	StatusFixed             Status = "fixed"
	StatusFixFailed         Status = "fix_failed"
	StatusFailuresCommented Status = "failures_commented"
)

// patience is how many failed polls end a watch, and for how many intervals CI may fail to start.
const patience = 3

// Outcome is the end of a watch, with its last verdict.
type Outcome struct {
	Verdict
	Status Status `json:"ci_status,omitempty"`
	// Detail is for people, and may hold the names of checks.
	Detail string `json:"ci_detail,omitempty"`
}

// Watch is the rules of a watch, as plain data with no clock and no I/O, so that
// a durable workflow can drive it. Set Timing, and call [Watch.Observe] after each poll.
type Watch struct {
	Timing Timing `json:"timing"`
	// The rest is its memory.
	Started time.Time `json:"started"`
	Last    Verdict   `json:"last"`
	// Since is when the verdict last changed, or a poll last failed.
	Since  time.Time `json:"since"`
	Errors int       `json:"errors"`
	// Mended says that a repair was pushed.
	Mended bool `json:"mended"`
}

// Observe takes the result of a poll. It returns the outcome, or else how long
// to wait before the next poll.
func (w *Watch) Observe(now time.Time, verdict Verdict, pollErr error) (outcome *Outcome, wait time.Duration) {
	timing := w.Timing.withDefaults()
	if w.Started.IsZero() {
		w.Started = now
	}
	end := func(status Status, detail string) (*Outcome, time.Duration) {
		return &Outcome{w.Last, status, plaintext.Clean(detail)}, 0
	}
	if wait = timing.Interval; pollErr != nil {
		if w.Since, w.Errors = now, w.Errors+1; w.Errors >= patience {
			return end(StatusError, pollErr.Error())
		}
	} else {
		if verdict.State != w.Last.State || verdict.Commit != w.Last.Commit || !slices.Equal(verdict.Checks, w.Last.Checks) {
			w.Since = now
		}
		w.Last, w.Errors = verdict, 0
		switch held := now.Sub(w.Since); {
		case verdict.State == Merged:
			return end(StatusMerged, "")
		case verdict.State == Closed:
			return end(StatusPRClosed, "")
		case verdict.State == Failure:
			return end(StatusCIFailed, "failing: "+list(verdict.In(Failure)))
		case verdict.State == Success && held >= timing.Settle && w.Mended:
			return end(StatusFixed, list(verdict.In(Success)))
		case verdict.State == Success && held >= timing.Settle:
			return end(StatusPassed, list(verdict.In(Success)))
		case verdict.State == Success:
			wait = min(wait, timing.Settle-held)
		case verdict.State == NeedsApproval && held >= patience*timing.Interval:
			return end(StatusNeedsApproval, "awaiting approval: "+list(verdict.In(NeedsApproval)))
		case verdict.State == NoChecks && held >= patience*timing.Interval:
			return end(StatusNoChecks, "nothing was tested")
		}
	}
	left := timing.MaxWait - now.Sub(w.Started)
	switch limit := fmt.Sprintf("timed out at the watch's limit of %s", timing.MaxWait); {
	case left > 0:
		return nil, min(wait, left)
	case pollErr != nil:
		return end(StatusError, pollErr.Error())
	case verdict.State == NeedsApproval:
		return end(StatusNeedsApproval, "awaiting approval: "+list(verdict.In(NeedsApproval)))
	case verdict.State == NoChecks:
		return end(StatusNoChecks, "nothing was tested")
	case verdict.State == Success:
		return end(StatusTimedOut, limit+", before green had settled")
	default:
		return end(StatusTimedOut, limit+"; pending: "+list(verdict.In(Pending)))
	}
}

// Repair is what came of failing checks. The first field that is set says how.
type Repair struct {
	// Commit was pushed to mend them.
	Commit string `json:"commit,omitempty"`
	// Error is why a repair failed.
	Error string `json:"error,omitempty"`
	// CommentURL is where they are explained.
	CommentURL string `json:"comment_url,omitempty"`
	// Declined is why no repair was tried.
	Declined string `json:"declined,omitempty"`
}

// Repaired takes what came of an outcome of [StatusCIFailed]. It returns the
// final outcome, or nil if the watch goes on with the repair's commit, in the time that is left.
func (w *Watch) Repaired(failed Outcome, r Repair) *Outcome {
	switch {
	case r.Commit != "":
		w.Mended = true
		return nil
	case r.Error != "":
		failed.Status, failed.Detail = StatusFixFailed, r.Error
	case r.CommentURL != "":
		failed.Status, failed.Detail = StatusFailuresCommented, r.CommentURL
	case r.Declined != "":
		failed.Detail += "; " + r.Declined
	}
	return &failed
}

func list(checks []Check) string {
	const most = 10
	var shown []string
	for _, check := range checks[:min(len(checks), most)] {
		shown = append(shown, fmt.Sprintf("%.100s", check.Name))
	}
	if len(checks) > most {
		shown = append(shown, fmt.Sprintf("and %d more", len(checks)-most))
	}
	return strings.Join(shown, ", ")
}

// Timing returns the Checker's timing, for a [Watch] of the caller's own.
func (c *Checker) Timing() Timing { return c.timing }

// Watch polls until the verdict is final, the time is up or ctx ends.
func (c *Checker) Watch(ctx context.Context, pr PullRequest) Outcome {
	return c.WatchAndRepair(ctx, pr, func(Verdict) Repair { return Repair{} })
}

// WatchAndRepair is [Checker.Watch] that calls repair on each verdict of failure,
// and follows the commits that it pushes. repair limits its own attempts.
func (c *Checker) WatchAndRepair(ctx context.Context, pr PullRequest, repair func(Verdict) Repair) Outcome {
	for watch := (&Watch{Timing: c.timing}); ; {
		outcome := c.follow(ctx, pr, watch)
		if outcome.Status != StatusCIFailed {
			return outcome
		}
		done := repair(outcome.Verdict)
		if final := watch.Repaired(outcome, done); final != nil {
			return *final
		}
		pr.Commit = done.Commit
	}
}

func (c *Checker) follow(ctx context.Context, pr PullRequest, watch *Watch) Outcome {
	clock := c.api.Clock()
	// A pause for the rate limit could otherwise hold one poll for hours. The margin is for the last poll.
	ctx, cancel := context.WithTimeoutCause(ctx, c.timing.MaxWait+time.Minute, fmt.Errorf("timed out at the watch's limit of %s", c.timing.MaxWait))
	defer cancel()
	for err := pr.Validate(); ; {
		if err != nil {
			return Outcome{watch.Last, StatusError, err.Error()}
		}
		verdict, pollErr := c.Poll(ctx, pr)
		if pollErr == nil && verdict.State != watch.Last.State {
			c.log.InfoContext(ctx, "CI", "repo", fmt.Sprintf("%s#%d", pr.Repo, pr.Number), "state", verdict.State)
		}
		outcome, wait := watch.Observe(clock.Now(), verdict, pollErr)
		if outcome != nil {
			return *outcome
		}
		err = clock.Sleep(ctx, wait)
	}
}
