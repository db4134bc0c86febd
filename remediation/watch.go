package remediation

import (
	"context"
	"sync"

	"github.com/cofferdam/cofferdam/remediation/forge"
)

// watch follows the CI of every open pull request at once. A sandbox is open only during a repair.
func (f *Fixer) watch(ctx context.Context, jobs []*job, retry bool) {
	var watches sync.WaitGroup
	defer watches.Wait()
	watcher, ok := f.opts.Forge.(forge.Watcher)
	for _, j := range jobs {
		for i := range j.results {
			r := &j.results[i]
			if !ok || r.PRNumber == 0 || r.Status == Declined {
				continue
			}
			watches.Go(func() {
				retry := retry
				r.CIStatus, r.CIDetail = watcher.Watch(ctx, j.repo.slug, r.PRNumber, r.Commit, func(ctx context.Context, commit string) forge.Repair {
					done := f.Repair(ctx, RepairRequest{Repo: j.repo.slug, Base: j.base, Group: j.groups[i], Number: r.PRNumber, Commit: commit, Retry: retry})
					retry = false
					r.AddRepair(done)
					return done.Repair
				})
				r.CIDetail = f.show(r.CIDetail)
			})
		}
	}
}
