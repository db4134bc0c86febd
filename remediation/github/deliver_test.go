package github_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/internal/fixtest"
)

func TestAHeldFixIsDeliveredLater(t *testing.T) {
	w := newWorld(t, false)
	w.opts.MaxOpen = 3
	develop(w.git, "trunk", files{"README": "to be removed"})
	held := w.run(remediation.Request{Repo: "acme/app", Hold: true, Findings: slices.Concat(
		fixtest.Rows("npm", "bark", "< 1.0.1"), leaf("1.0.1"), fixtest.Rows("npm", "root", "< 1.0.1"),
	)}, fixed, fixed, fixed)
	testkit.Equal(t, w.writes(), 0)
	deliver := func(i int, proceed func(context.Context) error) (remediation.Result, error) {
		fixer, _ := w.fixer()
		return fixer.Deliver(t.Context(), remediation.Delivery{Repo: "acme/app", Proposal: held[i].Held, Proceed: proceed})
	}

	// It is asked before the push, and again before the pull request.
	for allowed, step := range []string{"push phase: stop", "pull_request phase: stop"} {
		_, err := deliver(0, func(context.Context) error {
			if allowed--; allowed < 0 {
				return errors.New("stop")
			}
			return nil
		})
		testkit.ErrorSays(t, err, step)
		testkit.Equal(t, w.repo.Pulls(), nil)
	}
	develop(w.git, "trunk", files{"NEWS": "the base moves on"})
	w.opts.MaxOpen = 1
	for i, want := range []remediation.Status{fixed, skipped} {
		result, err := deliver(i, nil)
		testkit.Must(t, err)
		testkit.Equal(t, result.Status, want)
	}
	w.git.Git("update-ref", "refs/heads/trunk", "trunk~2")
	_, err := deliver(2, nil)
	testkit.ErrorSays(t, err, "which has left the branch")
	testkit.Equal(t, len(w.repo.Pulls()), 1)
}
