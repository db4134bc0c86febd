package remediation

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/forge"
	"github.com/cofferdam/cofferdam/remediation/internal/gitrepo"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// bundleEcosystem is that of the group which stands for several packages in one pull request.
const bundleEcosystem = "all"

// bundleOf returns that group. Its label is a digest of what is asked, so other findings get another branch.
func bundleOf(tasks []task) findings.Group {
	bundle := findings.Group{Ecosystem: bundleEcosystem, Package: "dependencies"}
	for _, t := range tasks {
		for _, row := range t.group.Findings {
			bundle.Findings = append(bundle.Findings, findings.Finding{CVEID: fmt.Sprintln(row.Ecosystem, row.Package, row.VulnerableVersionRange, row.PatchedVersion)})
		}
	}
	return bundle
}

// runBundle fixes a repository's packages on one branch.
func (f *Fixer) runBundle(ctx context.Context, site *site, tasks []task, lifetime time.Duration, dryRun bool) {
	bundle := bundleOf(tasks)
	offered, holds, err := site.guardBundle(ctx, bundle, dryRun)
	if err != nil || offered.Status != "" && holds == nil {
		f.share(offered, tasks, err)
		return
	}
	// A pull request that is there answers only for the packages that it holds.
	var answered, rest []task
	for _, t := range tasks {
		if slices.Contains(holds, site.branches.key(t.group)) {
			answered = append(answered, t)
		} else {
			rest = append(rest, t)
		}
	}
	if f.share(offered, answered, nil); len(rest) == 0 {
		return
	}
	s, err := f.fetch(ctx, site, "", lifetime)
	if err == nil {
		offered, rest, err = s.fixBundle(ctx, bundle, rest, dryRun)
		s.closeInto(ctx, &offered)
	}
	if holds != nil && (offered.Status == Skipped || offered.Status == Declined) {
		offered.Detail = "the pull request for these findings was made without this fix; make it without grouping"
	}
	f.share(offered, rest, err)
}

// share gives each task the outcome of the branch that they have in common.
func (f *Fixer) share(offered Result, tasks []task, err error) {
	for i, t := range tasks {
		r := t.result
		if r.Branch, r.Commit, r.PRURL, r.PRNumber, r.Error = offered.Branch, offered.Commit, offered.PRURL, offered.PRNumber, offered.Error; i == 0 {
			r.Diff = offered.Diff
		}
		if err != nil {
			*r = f.failed(*r, err)
		} else if offered.Status == Skipped || offered.Status == Declined {
			r.Status, r.Detail = offered.Status, offered.Detail
		}
	}
}

// guardBundle returns a result with a status if nothing is to be published, and the keys of the groups that a pull request holds already.
func (s *site) guardBundle(ctx context.Context, bundle findings.Group, dryRun bool) (result Result, holds []string, err error) {
	ctx, cancel := s.fixer.withDeadline(ctx, 0)
	defer cancel()
	pulls, err := s.pullRequests(ctx, bundle)
	if err != nil {
		return result, nil, err
	}
	st, err := s.stand(ctx, pulls, bundle)
	if st.status != "" && err == nil {
		return s.settle(ctx, st, bundle, dryRun), st.current.Marker.Holds, nil
	} else if s.addsOne(st) && s.openCount(pulls) >= s.fixer.opts.MaxOpen {
		s.fixer.overCap(&result)
	}
	return result, nil, err
}

// fixBundle makes each fix on top of the last, and publishes them as one commit. It returns the tasks that this holds.
func (s *Source) fixBundle(ctx context.Context, bundle findings.Group, tasks []task, dryRun bool) (offered Result, held []task, err error) {
	tip, exists := s.git.Tip(s.branches.name(bundle))
	// An agent's run is remembered by its base, which a stack of fixes does not keep.
	plain, site := *s.fixer, *s.site
	plain.opts.Agent, site.fixer = nil, &plain
	top, patch := &Source{site: &site, revision: s.revision, box: s.box, spares: s.spares, secrets: s.sandboxOptions().Secrets}, tree.Patch{}
	s.spares.expect(ctx, len(tasks))
	for _, t := range tasks {
		added, err := top.stack(ctx, t, s.git)
		if maps.Copy(patch, added); err != nil {
			*t.result = s.fixer.failed(s.result(t.group), err)
		} else if t.result.BaseCommit = s.git.Base; len(added) > 0 {
			held = append(held, t)
		}
	}
	if top.git != s.git {
		top.git.Close()
	}
	ctx, cancel := s.fixer.withDeadline(ctx, 0)
	defer cancel()
	// One that an earlier fix took along is in the branch too.
	for _, t := range tasks {
		if target, _ := s.target(t.group); t.result.Status == NotAffected && len(held) > 0 {
			if _, affected, _ := target.copies(ctx, s.files); len(affected) > 0 {
				held = append(held, t)
			}
		}
	}
	proof, err := s.proveBundle(ctx, bundle, held, patch)
	if err == nil {
		offered, err = s.publish(ctx, proof, dryRun)
	}
	if exists && offered.Commit == tip.ID && !s.repo.takesPullRequests() {
		offered = s.skipped(bundle, "the branch already holds this fix")
	}
	return offered, held, err
}

// stack makes one fix, and moves s on to the commit that has it. It returns the fix's patch, if there is one.
func (s *Source) stack(ctx context.Context, t task, bottom *gitrepo.Repo) (tree.Patch, error) {
	ctx, cancel := s.fixer.withDeadline(ctx, 0)
	defer cancel()
	giveBack, err := await(ctx, s.fixer.slots)
	if err != nil {
		return nil, err
	}
	defer giveBack()
	proposal, err := s.Propose(ctx, t.group)
	if err != nil {
		return nil, err
	}
	proof, err := s.Verify(ctx, proposal)
	if err != nil {
		return nil, err
	} else if *t.result = proof.Result; len(proof.patch) == 0 {
		return nil, nil
	}
	commit, err := s.commit(ctx, s.revision, gitrepo.Draft{Patch: proof.patch, Subject: proof.subject, Key: s.branches.key(t.group)})
	if err != nil {
		return nil, err
	} else if s.git != bottom {
		s.git.Close()
	}
	s.revision = revision{bottom.At(commit), s.files.Apply(proof.patch)}
	return proof.patch, nil
}

// proveBundle proves each fix again on the whole patch, since a later one could undo an earlier.
func (s *Source) proveBundle(ctx context.Context, bundle findings.Group, held []task, patch tree.Patch) (*Proof, error) {
	whole := &Proof{Result: s.result(bundle), source: s, group: bundle, patch: patch, marker: forge.Marker{Key: s.branches.key(bundle)}}
	whole.subject = fmt.Sprintf("Bump %d dependencies", len(held))
	for _, t := range held {
		proof, err := s.Verify(ctx, &Proposal{Group: t.group, BaseCommit: s.git.Base, Patch: patch, bundled: true})
		if err != nil {
			return nil, err
		} else if len(held) == 1 {
			whole.subject = proof.subject
		}
		r, all := t.result, &whole.Result
		if proof.Result.Status != r.Status {
			r.Status, r.Detail = proof.Result.Status, proof.Result.Detail
		}
		r.VersionsBefore, r.VersionsAfter = proof.Result.VersionsBefore, proof.Result.VersionsAfter
		if r.Status == Partial {
			all.Notes = append(all.Notes, "Not every copy of "+r.Package+" could be moved")
		}
		all.Changes, all.Notes = append(all.Changes, r.Changes...), append(all.Notes, r.Notes...)
		all.Lockfiles = slices.Compact(slices.Sorted(slices.Values(append(all.Lockfiles, r.Lockfiles...))))
		whole.about, whole.marker.Holds = append(whole.about, t.group.Findings...), append(whole.marker.Holds, s.branches.key(t.group))
	}
	return whole, nil
}
