package workflow

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.temporal.io/sdk/worker"
	flow "go.temporal.io/sdk/workflow"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/internal/names"
)

const (
	assessmentSkill = "cve_response__cve_repo_assessment"
	saveReportTool  = "reports__save"
	// maxReports keeps a history, and the output's payload, within Temporal's limits.
	maxReports = 1000
)

func assessment() headless.Skill {
	return headless.Skill{Name: assessmentSkill, Tools: []string{"reports__read", saveReportTool}, OptionalTools: []string{graphToolName}, Prompt: `Assess the vulnerabilities of the repository {{.repo}}. The evidence below lists them.

1. Read the report "{{.report}}", which may not exist yet, to see what was already known.
2. If you can query the graph, find out what the repository is and what depends on it.
3. For each vulnerability give the package, the severity, the fixed version and what it is likely to mean here. Keep what the evidence shows apart from what you infer, and invent nothing.
4. Save the report "{{.report}}" once, in Markdown, headed "Findings of {{.date}}". Begin with what is new or most urgent, and end with what to do, in order. Earlier versions are kept, so do not copy them.

End with a summary of two or three sentences.`}
}

// repoReport is the work for one repository.
type repoReport struct {
	Repo string `json:"repo"`
	// Rows is the digest of its rows' blob.
	Rows string `json:"rows"`
}

type plannedReports struct {
	Dispatched dispatched   `json:"engine"`
	Repos      []repoReport `json:"repos"`
	WasCut     bool         `json:"was_cut,omitempty"`
	// Unplaced counts the rows that name no repository.
	Unplaced int `json:"unplaced,omitempty"`
}

type reportRequest struct {
	Run Run `json:"run"`
	repoReport
	Date   string `json:"date"`
	WasCut bool   `json:"was_cut,omitempty"`
}

type repoResult struct {
	Repo string `json:"repo"`
	headless.Result
}

func reportWorkflow() Type {
	return Type{
		Spec:      Spec{Name: reportType, Summary: "Write a report for each repository", Input: RequiredInput},
		newParams: func() any { return new(struct{}) }, workflow: writeReports,
		addActivities: func(e *Engine, w worker.Registry) {
			addActivity(e, w, planReportsActivity, e.planReports)
			addActivity(e, w, reportActivity, e.writeReport)
		},
	}
}

// writeReports is the workflow cve_repo_report.
func writeReports(ctx flow.Context, s step) (ActivityResult, error) {
	p, err := do[plannedReports](ctx, s.Run, task{name: planReportsActivity, summary: "Group the rows by repository"}, s)
	if err != nil {
		return ActivityResult{}, err
	}
	results, failures, written := []repoResult{}, []string{}, 0
	for _, repo := range p.Repos {
		result, err := do[headless.Result](ctx, s.Run, chatTask(reportActivity, "Assess "+repo.Repo), reportRequest{s.Run, repo, flow.Now(ctx).UTC().Format("2006-01-02"), p.WasCut})
		if ctx.Err() != nil {
			return ActivityResult{}, ctx.Err()
		} else if err != nil {
			result = headless.Result{Status: headless.Failure, Error: reason(err)}
		}
		if slices.Contains(result.Called, saveReportTool) {
			written++
		}
		room := min(2000, maxPayload/5/len(p.Repos))
		result.Summary, result.Error, result.Called, result.Withheld = shorten(result.Summary, room), shorten(result.Error, room), nil, nil
		if results = append(results, repoResult{repo.Repo, result}); !result.Status.IsClean() {
			failures = append(failures, repo.Repo+": "+result.Error)
		}
	}
	summary := fmt.Sprintf("%d of %d reports written", written, len(results))
	if p.WasCut {
		failures = slices.Insert(failures, 0, "the rows were cut, so findings and repositories may be missing; raise WORKFLOW_QUERY_MAX_ROWS")
	}
	if p.Unplaced > 0 {
		failures = slices.Insert(failures, 0, fmt.Sprintf("%d rows have no repo of the form owner/name", p.Unplaced))
	}
	out := Output{Value: map[string][]repoResult{"per_repo": results}, Summary: shorten(strings.Join(slices.Insert(failures, 0, summary), "; "), 2000), HasErrors: len(failures) > 0}
	return endWith(ctx, s.Run, task{name: outputActivity, summary: "Keep the output"}, finished{p.Dispatched, out})
}

func (e *Engine) planReports(ctx context.Context, s step) (p plannedReports, err error) {
	s.Type = reportType
	d, err := dispatch[struct{}](ctx, e, s, e.opts.MaxBytes)
	if p.Dispatched, p.WasCut = d.Dispatched, s.InputWasCut || d.Dispatched.Cut.Truncated; err != nil {
		return p, err
	} else if e.chats == nil {
		return p, errNoModel
	}
	byRepo := map[string][]json.RawMessage{}
	for _, row := range d.Call.Rows {
		if repo := field(row, "repo"); names.IsRepo(repo) {
			byRepo[strings.ToLower(repo)] = append(byRepo[strings.ToLower(repo)], row)
		} else {
			p.Unplaced++
		}
	}
	if len(byRepo) > maxReports {
		return p, final("the rows name %d repositories, and one activity takes %d at most", len(byRepo), maxReports)
	}
	for _, key := range slices.Sorted(maps.Keys(byRepo)) {
		blob, err := e.put(ctx, byRepo[key])
		if err != nil {
			return p, err
		}
		p.Repos = append(p.Repos, repoReport{field(byRepo[key][0], "repo"), blob})
	}
	return p, nil
}

func (e *Engine) writeReport(ctx context.Context, req reportRequest) (result headless.Result, err error) {
	owner, err := e.permit(ctx, req.Run, reportType)
	if err != nil {
		return result, err
	} else if !names.IsRepo(req.Repo) || !owner.HasRepo(req.Repo) {
		return result, final("the owner %q is not granted %.200s", owner.Name, req.Repo)
	}
	rows, err := get[[]json.RawMessage](ctx, e, req.Rows)
	if err != nil {
		return result, err
	}
	title := "CVE Findings – " + req.Repo
	result, err = e.converse(ctx, req.Run, reportType, headless.Request{
		Title: title, Skill: assessmentSkill, SkillArgs: map[string]string{"repo": req.Repo, "report": title, "date": shorten(req.Date, 10)}, Rows: rows,
		Prompt: map[bool]string{true: rowsWereCut}[req.WasCut],
	})
	if result.Status.IsClean() && !slices.Contains(result.Called, saveReportTool) {
		result.Status, result.Error = headless.Failure, "the model saved no report"
	}
	result.Summary = shorten(result.Summary, 2000)
	return result, err
}
