package remediation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

// Status is how a fix ended.
type Status string

// The statuses.
const (
	// Fixed means that the lockfiles on the branch hold no vulnerable copy.
	Fixed Status = "fixed"
	// Partial means that the branch moves some copies, and others remain.
	Partial Status = "partial"
	// Unverified means that an agent changed a lockfile that there is no reader, or no registry, for.
	Unverified Status = "unverified"
	// NotAffected means that no copy was vulnerable.
	NotAffected Status = "not_affected"
	// NoFix means that no fixed release exists.
	NoFix Status = "no_fix"
	// Skipped means that the fix is already offered, or is not ours to make now.
	Skipped Status = "skipped"
	// Declined means that a person closed the pull request for this version.
	Declined Status = "declined"
	// Failed means that the fix was not delivered, for the reason in [Result.Error].
	Failed Status = "failed"
)

// Result is the outcome for one repository, ecosystem and package.
type Result struct {
	Repo      string `json:"repo"`
	Ecosystem string `json:"ecosystem"`
	Package   string `json:"package"`
	Status    Status `json:"status"`
	// Error reads "<step> phase: <detail>". It can come with any status, when
	// something failed after the fix was delivered.
	Error string `json:"error"`
	// Detail says why the status is partial, unverified, no_fix, skipped or declined.
	Detail string `json:"detail"`

	// Branch holds the fix, as one commit on top of BaseCommit and any repairs after it,
	// up to Commit. In a dry run it is the branch that would.
	Branch     string `json:"branch"`
	Commit     string `json:"commit"`
	BaseCommit string `json:"base"`

	// VersionsBefore are the vulnerable versions, or the installed ones if none
	// was. VersionsAfter are those in their place. Both are read from lockfiles.
	VersionsBefore []string `json:"versions_before"`
	VersionsAfter  []string `json:"versions_after"`
	// Strategy is the most invasive one among Changes.
	Strategy ecosystem.Strategy `json:"strategy"`
	// Changes is the plan or, after an agent, what was found to have moved.
	Changes []ecosystem.Change `json:"changes"`
	// Lockfiles are the files in which the package was found.
	Lockfiles []string `json:"lockfiles"`
	// Notes disclose overrides, major jumps and whatever else moved.
	Notes []string `json:"notes"`
	// Diff is set in a dry run.
	Diff string `json:"diff,omitempty"`
	// Held and NeedsAgent answer [Request.Hold] and [Request.WithoutAgent].
	Held       *Proposal `json:"-"`
	NeedsAgent bool      `json:"needs_agent,omitempty"`

	// PRURL and PRNumber are empty for a fix that is only a branch.
	PRURL    string `json:"pr_url"`
	PRNumber int    `json:"pr_number"`
	// CIStatus is how a watch ended, as in package githubchecks. It is empty without one.
	CIStatus string `json:"ci_status"`
	CIDetail string `json:"ci_detail"`
	// AgentReport is a coding agent's own account of its work. Nobody has checked it.
	AgentReport string `json:"agent_report,omitempty"`
	// Usage is what this run spent on models, whatever the status. A package manager's fix costs nothing.
	keyproxy.Usage
}

// OK reports whether nothing failed, wholly or in part. CI that was watched must have passed.
func (r Result) OK() bool {
	return r.Status != Failed && r.Status != Partial && r.Error == "" && slices.Contains([]string{"", "passed", "fixed", "merged"}, r.CIStatus)
}

// AddRepair takes in what a repair of the fix's CI cost and changed.
func (r *Result) AddRepair(done RepairResult) {
	if r.Add(done.Usage); done.Commit != "" {
		r.Commit, r.Notes, r.Error = done.Commit, append(r.Notes, done.Notes...), cmp.Or(r.Error, done.Error)
	}
}

// Tally counts results in a line, such as "2 fixed, 1 no fix."
func Tally(results []Result) string {
	counts, cost := map[Status]int{}, 0.0
	var seen []Status
	for _, r := range results {
		if counts[r.Status]++; counts[r.Status] == 1 {
			seen = append(seen, r.Status)
		}
		cost += r.CostUSD
	}
	var totals []string
	for _, status := range seen {
		totals = append(totals, fmt.Sprintf("%d %s", counts[status], strings.ReplaceAll(string(status), "_", " ")))
	}
	if cost > 0 {
		return fmt.Sprintf("%s. The agent cost $%.2f.", strings.Join(totals, ", "), cost)
	}
	return strings.Join(totals, ", ") + "."
}

// newResult starts a result whose lists marshal as [] and not as null.
func newResult(repo, ecosystemName, pkg string) Result {
	return Result{
		Repo: repo, Ecosystem: ecosystemName, Package: pkg,
		VersionsBefore: []string{}, VersionsAfter: []string{}, Changes: []ecosystem.Change{}, Lockfiles: []string{}, Notes: []string{},
	}
}

func mostInvasive(changes []ecosystem.Change) ecosystem.Strategy {
	for _, strategy := range []ecosystem.Strategy{ecosystem.Agent, ecosystem.Override, ecosystem.Parent, ecosystem.Direct, ecosystem.Lockfile} {
		if slices.ContainsFunc(changes, func(c ecosystem.Change) bool { return c.Strategy == strategy }) {
			return strategy
		}
	}
	return ""
}
