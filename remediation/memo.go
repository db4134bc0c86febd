package remediation

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

const memoFormat = 1

// memo is what a [Store] holds of the agent's runs on one job. Later releases
// must go on reading it, so keys may be added and none changed.
type memo struct {
	Format int `json:"format"`
	// Failures counts the paid runs in a row that came to nothing. The last began at At, and ended in Error.
	Failures int       `json:"failures,omitempty"`
	At       time.Time `json:"at,omitzero"`
	Error    string    `json:"error,omitempty"`
	Kept     *kept     `json:"kept,omitempty"`

	// Explanation is the agent's account of the failing checks of the commit Explains, until it is posted.
	Explanation string `json:"explanation,omitempty"`
	Explains    string `json:"explains,omitempty"`

	key string
	// seen is the At that the store held when this was read.
	seen time.Time
}

// kept is the last run's patch.
type kept struct {
	Proposal Proposal `json:"proposal"`
	// Before has git's ID for what each changed file held, or "" for a new one.
	Before map[string]string `json:"before"`
	// Passed stands for the check command and the commit with which it passed the check and the proof.
	Passed string `json:"passed,omitempty"`
	// Published says that it was then delivered.
	Published bool `json:"published,omitempty"`
}

// memoKey names a job. Findings that ask for something else make another job.
func (s *site) memoKey(group findings.Group, kind string) string {
	place := s.repo.gitDir
	if s.repo.takesPullRequests() {
		place = s.fixer.opts.Forge.Host() + "/" + strings.ToLower(s.repo.slug)
	} else if s.repo.url != nil {
		place = s.repo.url.String()
	}
	asked := distinct(group, func(f findings.Finding) string { return f.VulnerableVersionRange + "|" + f.PatchedVersion })
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", append([]string{kind, place, s.branches.key(group)}, asked...))))
}

func (s *site) recall(ctx context.Context, key string) (*memo, error) {
	m, err := s.load(ctx, key)
	if s.retry {
		return &memo{Format: memoFormat, key: key, seen: m.At}, nil
	}
	m.seen = m.At
	return m, err
}

// claim counts a run that is about to begin as failed, until it is known to be otherwise.
func (s *site) claim(ctx context.Context, m *memo) error {
	// The wait for a turn can be long enough for another run to take the job.
	if now, err := s.load(ctx, m.key); err == nil && !now.At.Equal(m.seen) {
		return &sandbox.PhaseError{Step: "agent", Err: errors.New("another run has called the agent for this in the meantime")}
	}
	*m = memo{Format: memoFormat, key: m.key, Failures: m.Failures + 1, At: time.Now().UTC(), Error: "it is still under way, or was cut off"}
	return s.remember(ctx, m)
}

func (s *site) load(ctx context.Context, key string) (*memo, error) {
	m := &memo{Format: memoFormat, key: key}
	record, err := s.fixer.opts.Store.Load(ctx, key)
	if err == nil && record != nil {
		if err = json.Unmarshal(record, m); err != nil || m.Format != memoFormat {
			err = fmt.Errorf("the record %s of earlier agent runs is damaged, or from a later release; a retry replaces it", key)
		}
	}
	return m, inStep(ctx, "store", err)
}

// remember goes on after a cancel, which is when it matters most.
func (s *site) remember(ctx context.Context, m *memo) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	record, err := json.Marshal(m)
	if err == nil {
		err = s.fixer.opts.Store.Save(ctx, m.key, record)
	}
	return inStep(ctx, "store", err)
}

// rememberOrWarn is for after the run: what has been paid for goes on, though the store has failed.
func (s *site) rememberOrWarn(ctx context.Context, m *memo) {
	if err := s.remember(ctx, m); err != nil {
		s.fixer.opts.Logger.WarnContext(ctx, "the agent's run could not be remembered", "repo", s.repo.name, "error", err)
	}
}

func (s *site) notePublished(ctx context.Context, key string) {
	if s.fixer.opts.Store == nil {
		return
	}
	if m, err := s.load(ctx, key); err == nil && m.Kept != nil {
		m.Kept.Published = true
		s.rememberOrWarn(ctx, m)
	}
}

func (m *memo) keep(p *Proposal, on revision) {
	m.Kept = &kept{Proposal: *p, Before: map[string]string{}}
	m.Kept.Proposal.Usage = keyproxy.Usage{}
	for name := range p.Patch {
		m.Kept.Before[name] = on.files[name].ID
	}
}

// rested fails while a failed run is being waited out: for a day, doubling up to a month.
func (m *memo) rested() error {
	if m.Failures < 1 {
		return nil
	}
	until := m.At.Add(24 * time.Hour << min(m.Failures-1, 5))
	if time.Now().After(until) {
		return nil
	}
	return &sandbox.PhaseError{Step: "agent", Err: fmt.Errorf("it will not be paid for again before %s, unless you retry, because of its last run: %s", until.Format("2006-01-02 15:04 MST"), m.Error)}
}

func (k *kept) fits(files tree.Tree) bool {
	for name := range k.Proposal.Patch {
		if files[name].ID != k.Before[name] {
			return false
		}
	}
	return true
}
