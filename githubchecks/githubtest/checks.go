package githubtest

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Checks is what CI has reported on one commit.
type Checks struct {
	Runs      []CheckRun
	Statuses  []Status
	Workflows []WorkflowRun
}

// CheckRun is one attempt at a check.
type CheckRun struct {
	// ID orders attempts. The default is the place in the list, from 1.
	ID   int64
	Name string
	// App is the reporter's slug. The default is "github-actions".
	App string
	// Suite ties it to the [WorkflowRun] with that ID.
	Suite int64
	// State is a status, such as "queued", or the conclusion of a completed run, such as "failure".
	State   string
	Started time.Time

	Summary     string
	Annotations []string
	Log         string
}

// Status is a commit status.
type Status struct {
	Context, State string
	// Updated defaults to a time that never counts as stuck.
	Updated time.Time
}

// WorkflowRun is one run of an Actions workflow.
type WorkflowRun struct {
	// ID is also that of its check suite.
	ID int64
	// Name stands for the workflow: runs with one name are of one workflow.
	Name string
	// State is as in [CheckRun].
	State string
	// Started defaults to a time that never counts as stuck.
	Started time.Time
}

// SetChecks has script say what each commit's checks are, whenever a client
// asks. It may read the clock, and may not call the server's methods.
func (r *Repo) SetChecks(script func(commit string) Checks) {
	defer r.server.lock()()
	r.checks = script
}

func (r *Repo) checksOf(commit string) Checks {
	if r.checks == nil {
		return Checks{}
	}
	return r.checks(commit)
}

// servedRun remembers a run that was listed, for requests by its ID.
type servedRun struct {
	CheckRun
	commit string
}

func progress(state string) object {
	if slices.Contains([]string{"queued", "in_progress", "waiting", "requested", "pending"}, state) {
		return object{"status": state, "conclusion": nil}
	}
	return object{"status": "completed", "conclusion": orNull(state)}
}

func (r *Repo) renderCheckRun(run servedRun) object {
	address := fmt.Sprintf("%s/runs/%d", r.url(), run.ID)
	o := progress(run.State).fill(nil, "completed_at external_id").links(address, "details")
	o["id"], o["name"], o["head_sha"], o["started_at"], o["pull_requests"] = run.ID, run.Name, run.commit, stamp(run.Started), []object{}
	o["app"], o["check_suite"] = r.server.renderApp(cmp.Or(run.App, "github-actions")), object{"id": run.Suite}
	o["output"] = object{"title": nil, "summary": orNull(run.Summary), "text": nil, "annotations_count": len(run.Annotations), "annotations_url": address}
	return o
}

func listCheckRuns(x *exchange) (int, any) {
	var runs []servedRun
	for i, run := range x.repo.checksOf(x.PathValue("ref")).Runs {
		run.ID = cmp.Or(run.ID, int64(i+1))
		runs = append(runs, servedRun{run, x.PathValue("ref")})
		x.repo.checkRuns[run.ID] = runs[i]
	}
	return http.StatusOK, object{"total_count": len(runs), "check_runs": page(x, "page", runs, x.repo.renderCheckRun)}
}

// recently defaults to the next midnight, which is never long ago and rarely changes.
func (s *Server) recently(t time.Time) any {
	return stamp(cmp.Or(t, s.Clock.Now().Truncate(24*time.Hour).Add(24*time.Hour)))
}

func getStatus(x *exchange) (int, any) {
	statuses := x.repo.checksOf(x.PathValue("ref")).Statuses
	// As on GitHub, no statuses at all read as pending.
	state := "pending"
	if slices.ContainsFunc(statuses, func(s Status) bool { return s.State == "failure" || s.State == "error" }) {
		state = "failure"
	} else if len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s Status) bool { return s.State != "success" }) {
		state = "success"
	}
	return http.StatusOK, object{
		"state": state, "sha": x.PathValue("ref"), "total_count": len(statuses), "repository": x.repo.render(),
		"statuses": page(x, "page", statuses, func(s Status) object {
			return object{"id": slices.Index(statuses, s) + 1, "context": s.Context, "state": s.State}.
				fill(nil, "description target_url avatar_url").links(x.repo.url(), "").fill(x.server.recently(s.Updated), "updated_at")
		}),
	}.links(x.repo.url(), "commit")
}

func listWorkflowRuns(x *exchange) (int, any) {
	commit := x.URL.Query().Get("head_sha")
	runs := x.repo.checksOf(commit).Workflows
	return http.StatusOK, object{"total_count": len(runs), "workflow_runs": page(x, "page", runs, func(run WorkflowRun) object {
		o := progress(run.State).fill(run.ID, "id check_suite_id run_number").fill(run.Name, "name display_title path").
			fill(nil, "head_branch head_commit pull_requests").fill(x.repo.render(), "repository head_repository").
			links(fmt.Sprintf("%s/actions/runs/%d", x.repo.url(), run.ID), "jobs logs check_suite cancel rerun artifacts workflow").
			fill(x.server.recently(run.Started), "created_at run_started_at")
		o["event"], o["head_sha"] = "pull_request", commit
		o["workflow_id"] = slices.IndexFunc(runs, func(other WorkflowRun) bool { return other.Name == run.Name }) + 1
		return o
	})}
}

func withCheckRun(handle func(*exchange, servedRun) (int, any)) handler {
	return func(x *exchange) (int, any) {
		id, _ := strconv.ParseInt(x.PathValue("check_run_id")+x.PathValue("job_id"), 10, 64)
		if run, ok := x.repo.checkRuns[id]; ok {
			return handle(x, run)
		}
		return notFound()
	}
}

func getCheckRun(x *exchange, run servedRun) (int, any) {
	return http.StatusOK, x.repo.renderCheckRun(run)
}

func listAnnotations(x *exchange, run servedRun) (int, any) {
	return http.StatusOK, page(x, "page", run.Annotations, func(message string) object {
		return object{"path": "main.go", "blob_href": "", "message": message, "annotation_level": "failure"}.
			fill(1, "start_line end_line").fill(nil, "start_column end_column title raw_details")
	})
}

func getLogLink(x *exchange, run servedRun) (int, any) {
	x.header.Set("Location", fmt.Sprintf("%s/%s?job=%d", x.server.storage.URL, x.repo.Name, run.ID))
	return http.StatusFound, nil
}

// serveLog is the storage host, which is not GitHub and must get no token.
func (s *Server) serveLog(w http.ResponseWriter, r *http.Request) {
	defer s.lock()()
	call, fault := s.begin(r, "storage", nil)
	s.calls = append(s.calls, call)
	id, _ := strconv.ParseInt(r.URL.Query().Get("job"), 10, 64)
	if repo := s.repos[strings.ToLower(r.URL.Path[1:])]; fault.Status != 0 {
		fault.send(w)
	} else if repo != nil {
		_, _ = io.WriteString(w, repo.checkRuns[id].Log)
	}
}
