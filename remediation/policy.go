package remediation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
)

// Policy says what not to fix, or not yet. What it holds back is [Skipped], with the reason. The zero Policy holds nothing back.
type Policy struct {
	// MinSeverity leaves out the findings below it. One whose severity is not known is kept.
	MinSeverity string   `json:"min_severity,omitempty" oneof:"low medium high critical"`
	Ignore      []Ignore `json:"ignore,omitempty"`
	// MinReleaseAgeDays holds a fix back until each release that it brings in is that old.
	// CriticalReleaseAgeDays, if set, takes its place for a package with a critical finding.
	MinReleaseAgeDays      int  `json:"min_release_age_days,omitempty" min:"0" max:"3650"`
	CriticalReleaseAgeDays *int `json:"critical_release_age_days,omitempty" min:"0" max:"3650"`
	// MaxMajorJump, if set, is how many major versions a package may rise. With 0 it stays within its own.
	MaxMajorJump *int `json:"max_major_jump,omitempty" min:"0"`
}

// Ignore leaves out the findings that match all the fields that it sets.
type Ignore struct {
	// Advisory is any of an advisory's IDs. Package and Repo are [path.Match] patterns.
	Advisory string `json:"advisory,omitempty"`
	Package  string `json:"package,omitempty"`
	Repo     string `json:"repo,omitempty"`
	Reason   string `json:"reason" required:"true"`
	// Until is the last day on which it holds, such as 2026-12-31, in UTC. Empty means for ever.
	Until string `json:"until,omitempty"`
}

// Validate reports an entry that is malformed, or that would match everything.
func (i Ignore) Validate() error {
	if _, err := time.Parse(time.DateOnly, i.Until); i.Until != "" && err != nil {
		return fmt.Errorf("until is %.40q, and must be a date such as 2026-12-31", i.Until)
	} else if i.Advisory+i.Package == "" || strings.TrimSpace(i.Reason) == "" {
		return errors.New("an entry of ignore needs a reason, and an advisory or a package")
	}
	return nil
}

func (p Policy) validate() error {
	faults := []error{}
	for _, entry := range p.Ignore {
		faults = append(faults, entry.Validate())
	}
	if p.MinSeverity != "" && findings.Weight(p.MinSeverity) == 0 {
		faults = append(faults, fmt.Errorf("the severity %.40q is not low, medium, high or critical", p.MinSeverity))
	}
	if min(p.MinReleaseAgeDays, *cmp.Or(p.CriticalReleaseAgeDays, new(0)), *cmp.Or(p.MaxMajorJump, new(0))) < 0 {
		faults = append(faults, errors.New("a limit is negative"))
	}
	return errors.Join(faults...)
}

// excuses returns why a finding about a repository is left out, or "".
func (p Policy) excuses(row findings.Finding, repo repository) string {
	for _, i := range p.Ignore {
		_, pkg := findings.Spell(row.Ecosystem, i.Package)
		isOver := i.Until != "" && i.Until < time.Now().UTC().Format(time.DateOnly)
		isNamed := i.Advisory == "" || slices.ContainsFunc(row.IDs(), func(id string) bool { return strings.EqualFold(id, strings.TrimSpace(i.Advisory)) })
		isHere := i.Repo == "" || names.Matches([]string{i.Repo}, cmp.Or(repo.slug, repo.basename)) || names.Matches([]string{i.Repo}, cmp.Or(repo.slug, row.Repo))
		if !isOver && isNamed && isHere && names.Matches([]string{cmp.Or(pkg, "*")}, row.Package) {
			return strings.Replace("ignored until "+i.Until+": "+i.Reason, " until :", ":", 1)
		}
	}
	if weight := findings.Weight(row.Severity); weight > 0 && weight < findings.Weight(p.MinSeverity) {
		return "its severity is below " + p.MinSeverity
	}
	return ""
}

// sift returns a group without the findings that are left out. If that is all of them, it returns the group whole, and why.
func (p Policy) sift(group findings.Group, repo repository) (_ findings.Group, excuse string) {
	var excuses []string
	kept := slices.DeleteFunc(slices.Clone(group.Findings), func(row findings.Finding) bool {
		excuse := p.excuses(row, repo)
		if excuse != "" && !slices.Contains(excuses, excuse) {
			excuses = append(excuses, excuse)
		}
		return excuse != ""
	})
	if len(kept) == 0 {
		return group, strings.Join(excuses, "; ")
	}
	group.Findings = kept
	return group, ""
}

func (p Policy) releaseAgeDays(group findings.Group) int {
	if p.CriticalReleaseAgeDays != nil && group.Weight() == findings.Weight("critical") {
		return *p.CriticalReleaseAgeDays
	}
	return p.MinReleaseAgeDays
}

// holdsBack returns why the policy does not allow some changes now, or "". Those with no From are new packages.
func (p Policy) holdsBack(ctx context.Context, t target, changes []ecosystem.Change) (string, error) {
	major := func(version string) int {
		n, _ := strconv.Atoi(strings.TrimPrefix(versions.Major(version), "v"))
		return n
	}
	changes = slices.DeleteFunc(slices.Clone(changes), func(c ecosystem.Change) bool { return !versions.Plausible(c.To) })
	for _, c := range changes {
		if p.MaxMajorJump != nil && c.From != "" && major(c.To)-major(c.From) > *p.MaxMajorJump {
			return fmt.Sprintf("%s would go from %s to %s, and the policy's max_major_jump is %d", c.Package, c.From, c.To, *p.MaxMajorJump), nil
		}
	}
	if t.ageDays == 0 || len(changes) == 0 {
		return "", nil
	}
	dater, ok := t.driver.(ecosystem.Dater)
	if !ok {
		return "", fmt.Errorf("the policy has a minimum release age, and no driver can date the releases of %s", t.driver.Name())
	}
	dates := make([]time.Time, len(changes))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(8)
	for i, c := range changes {
		reads.Go(func() (err error) {
			if dates[i], err = dater.Released(ctx, c.Package, c.To); err == nil && dates[i].IsZero() {
				err = fmt.Errorf("the policy has a minimum release age, and the registry does not say when %s %s was released", c.Package, c.To)
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return "", err
	}
	newest := slices.Index(dates, slices.MaxFunc(dates, time.Time.Compare))
	if ripe := dates[newest].AddDate(0, 0, t.ageDays); ripe.After(time.Now()) {
		return fmt.Sprintf("%s %s is younger than the policy's %d days until %s", changes[newest].Package, changes[newest].To, t.ageDays, ripe.UTC().Format("2006-01-02 15:04 MST")), nil
	}
	return "", nil
}
