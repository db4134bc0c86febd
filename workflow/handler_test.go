package workflow_test

import (
	"bufio"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/workflow"
)

func TestHandler(t *testing.T) {
	r := newRig(t, one(pipeline("x", "approval: true", ""), pipeline("x-y", "", "")))
	r.alert("acme/a first")
	r.work()
	server := httptest.NewServer(r.Handler(func(_ *http.Request, definition string) bool { return definition != "private" }))
	defer server.Close()
	open := func(path, lastEvent string) (int, io.ReadCloser) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/api/v1/workflows/"+path, nil)
		testkit.Must(t, err)
		request.Header.Set("Last-Event-ID", lastEvent)
		response, err := server.Client().Do(request)
		testkit.Must(t, err)
		return response.StatusCode, response.Body
	}
	get := func(path, lastEvent string, want int) string {
		t.Helper()
		status, body := open(path, lastEvent)
		text, err := io.ReadAll(body)
		testkit.Must(t, err, body.Close())
		testkit.Equal(t, status, want)
		return string(text)
	}
	at := func(definition string, ref workflow.Ref) string {
		return definition + "/runs/" + url.PathEscape(ref.WorkflowID) + "/" + ref.RunID
	}

	other := r.run("x-y", workflow.Completed).Ref
	ref := r.start("x")
	fix := r.approvals(ref, 1)[0].Ref
	testkit.Equal(t, gjson.Get(get(at("x", ref), "", 200), "[status,steps.#.status,approvals.0.package]").Raw, `["running",["completed","completed","running"],"first"]`)
	testkit.Contains(t, get(at("x", fix), "", 200), "Make the fix", "+the diff")
	testkit.Equal(t, gjson.Get(get("x/runs", "", 200), "runs.#.workflow_id").Raw, `["`+ref.WorkflowID+`:fixes","`+ref.WorkflowID+`"]`)
	for _, path := range []string{at("x", other), at("x-y", fix), at("x", workflow.Ref{WorkflowID: ref.WorkflowID, RunID: other.RunID}), "x/runs/a/b", "x'%20OR%20'1/runs", at("x", other) + "/events"} {
		get(path, "", 404)
	}
	get("private/runs", "", 403)
	get("x/runs?limit=0", "", 400)
	get(at("x", ref)+"/events", "9999", 400)

	// A client that hangs up after every event gets just what one that stays does. The run goes on in between.
	var resumed []string
	last := ""
	for ended := false; !ended; {
		_, body := open(at("x", ref)+"/events", last)
		for lines := bufio.NewScanner(body); lines.Scan(); {
			if id, ok := strings.CutPrefix(lines.Text(), "id: "); ok {
				last = id
			} else if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
				resumed, ended = append(resumed, data), gjson.Get(data, "kind").Str == "ended"
				break
			}
		}
		if testkit.Must(t, body.Close()); len(resumed) == 6 {
			testkit.Must(t, r.Decide(t.Context(), fix, workflow.Decision{Approve: true, By: "ann"}))
		}
	}
	var whole []string
	for line := range strings.Lines(get(at("x", ref)+"/events", "", 200)) {
		if data, ok := strings.CutPrefix(line, "data: "); ok {
			whole = append(whole, strings.TrimSpace(data))
		}
	}
	testkit.Equal(t, resumed, whole)
	testkit.Equal(t, gjson.Get(whole[len(whole)-1], "[kind,status,result.last_run_status]").Raw, `["ended","completed","success"]`)
	get(at("x", ref)+"/events", last, 204)

	closed := httptest.NewRecorder()
	r.Handler(nil).ServeHTTP(closed, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/api/v1/workflows/x/runs", nil))
	testkit.Equal(t, closed.Code, 403)
}
