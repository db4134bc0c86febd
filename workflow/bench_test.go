package workflow_test

import (
	"fmt"
	"testing"
	"time"

	historypb "go.temporal.io/api/history/v1"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/workflow"
)

// BenchmarkScale takes 1,000 findings and then 10,000 through one run each, ten
// to a repository. Each is a package of its own, and so has a workflow of its own.
func BenchmarkScale(b *testing.B) {
	run := func(findings int) (took time.Duration, longest int) {
		r := newRig(b, one(pipeline("x", "", "")))
		r.opts.MaxRows, r.opts.MaxBytes = findings, 10<<20
		for i := range findings {
			r.alert(fmt.Sprintf("acme/repo-%d package-%d high", i/10, i))
		}
		defer r.server.Stop()
		defer r.work()()
		began := time.Now()
		done := r.run("x", workflow.Completed)
		took = time.Since(began)
		testkit.Equal(b, done.get("activity_results.1.summary"), fmt.Sprint(findings, " fixed."))
		r.histories(done.Ref, func(history *historypb.History) { longest = max(longest, len(history.GetEvents())) })
		return took, longest
	}
	for b.Loop() {
		tenth, _ := run(1000)
		whole, longest := run(10_000)
		if longest > 10_000 {
			b.Errorf("a history has %d events", longest)
		}
		b.ReportMetric(whole.Seconds(), "s-for-10000")
		b.ReportMetric(float64(whole)/float64(tenth), "x-a-tenth")
		b.ReportMetric(float64(longest), "events-at-most")
	}
}
