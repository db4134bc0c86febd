package remediation

import (
	"context"
	"strings"
	"sync"

	"github.com/cofferdam/cofferdam/remediation/forge"
)

// watch follows the CI of every open pull request at once. A sandbox is open only during a repair.
func (f *Fixer) watch(ctx context.Context, jobs []*job, retry bool) {
	var watches sync.WaitGroup
	watcher, ok := f.opts.Forge.(forge.Watcher)
	// The results of a bundle share the watch of the first.
	sharing := map[*Result]*Result{}
	defer func() {
		watches.Wait()
		for r, first := range sharing {
			r.CIStatus, r.CIDetail = first.CIStatus, first.CIDetail
		}
	}()
	for _, j := range jobs {
		watched := map[int]*Result{}
		for i := range j.results {
			r := &j.results[i]
			if !ok || r.PRNumber == 0 || r.Status == Declined {
				continue
			} else if first := watched[r.PRNumber]; first != nil {
				sharing[r] = first
				continue
			}
			watched[r.PRNumber] = r
			watches.Go(func() {
				retry := retry
				r.CIStatus, r.CIDetail = watcher.Watch(ctx, j.repo.slug, r.PRNumber, r.Commit, func(ctx context.Context, commit string) forge.Repair {
					if strings.HasPrefix(r.Branch, f.opts.BranchPrefix+"/"+bundleEcosystem+"-") {
						return forge.Repair{}
					}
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
