package githubchecks

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/google/go-github/v66/github"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/plaintext"
)

const (
	maxDetailed    = 5
	maxText        = 2000
	maxAnnotations = 20
	maxLogTail     = 8000
	maxLog         = 1 << 30
	logTimeout     = 2 * time.Minute
)

// FailureContext is what a repair needs to know of one failing check. Its text is untrusted.
type FailureContext struct {
	Check
	// OnBase is the same check's state at the tip of the base branch. It is empty
	// if the check did not run there, or that could not be read.
	OnBase State `json:"on_base"`
	// BaseUnread says that it was the latter.
	BaseUnread bool `json:"base_unread,omitempty"`
	// Report is the last 2,000 bytes each of the check's summary and text.
	Report string `json:"report,omitempty"`
	// Annotations are the first 20, as "path:line: message" in 500 characters.
	Annotations []string `json:"annotations,omitempty"`
	// LogTail is the last 8,000 bytes of an Actions job's log.
	LogTail string `json:"log_tail,omitempty"`
	// Unread says which parts could not be read, and why.
	Unread []string `json:"unread,omitempty"`
}

// Failures describes the failing checks of a verdict: the first five in full,
// and the rest by name and state on the base branch.
func (c *Checker) Failures(ctx context.Context, pr PullRequest, verdict Verdict) ([]FailureContext, error) {
	pull, err := c.pull(ctx, pr)
	if err != nil {
		return nil, err
	}
	owner, name, _ := strings.Cut(pr.Repo, "/")
	var base Verdict
	tip, _, baseErr := c.api.REST(pr.Repo).Git.GetRef(ctx, owner, name, "heads/"+pull.GetBase().GetRef())
	if baseErr == nil {
		base, baseErr = c.judge(ctx, pr.Repo, tip.GetObject().GetSHA())
	}

	var failures []FailureContext
	for i, check := range verdict.In(Failure) {
		f := FailureContext{Check: check, BaseUnread: baseErr != nil}
		f.Summary = fmt.Sprintf("%.200s", f.Summary)
		f.missed("the base branch", baseErr)
		if at := slices.IndexFunc(base.Checks, func(b Check) bool { return b.Name == f.Name && b.App == f.App && b.Workflow == f.Workflow }); at >= 0 {
			f.OnBase = base.Checks[at].State
		}
		if i < maxDetailed && f.CheckRunID != 0 {
			c.describe(ctx, pr.Repo, &f)
		}
		failures = append(failures, f)
	}
	return failures, context.Cause(ctx)
}

func (f *FailureContext) missed(part string, err error) {
	if err != nil {
		f.Unread = append(f.Unread, part+": "+err.Error())
	}
}

func (c *Checker) describe(ctx context.Context, repo string, f *FailureContext) {
	rest := c.api.REST(repo)
	owner, name, _ := strings.Cut(repo, "/")
	run, _, err := rest.Checks.GetCheckRun(ctx, owner, name, f.CheckRunID)
	f.missed("the report", err)
	f.Report = strings.TrimSpace(tail(run.GetOutput().GetSummary(), maxText) + "\n" + tail(run.GetOutput().GetText(), maxText))

	annotations, _, err := rest.Checks.ListCheckRunAnnotations(ctx, owner, name, f.CheckRunID, &github.ListOptions{PerPage: maxAnnotations})
	f.missed("the annotations", err)
	for _, a := range annotations[:min(len(annotations), maxAnnotations)] {
		f.Annotations = append(f.Annotations, fmt.Sprintf("%.500s", plaintext.Clean(fmt.Sprintf("%s:%d: %s", a.GetPath(), a.GetStartLine(), a.GetMessage()))))
	}
	if f.App == "github-actions" {
		f.LogTail, err = c.logTail(ctx, repo, f.CheckRunID)
		f.missed("the log", err)
	}
}

// logTail streams a job's log, keeping only its end. A job has its check run's ID.
func (c *Checker) logTail(ctx context.Context, repo string, job int64) (string, error) {
	owner, name, _ := strings.Cut(repo, "/")
	link, _, err := c.api.REST(repo).Actions.GetWorkflowJobLogs(ctx, owner, name, job, 0)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	response, err := c.api.Download(ctx, link)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	end := &capped.Tail{Limit: maxLogTail}
	if _, err := io.Copy(&capped.Writer{To: end, Limit: maxLog}, response.Body); err != nil {
		return "", err
	}
	return tail(end.String(), maxLogTail), nil
}

func tail(text string, limit int) string {
	return plaintext.Clean(strings.ToValidUTF8(text[max(0, len(text)-limit):], ""))
}
