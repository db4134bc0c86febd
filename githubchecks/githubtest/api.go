package githubtest

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const apiRoot = "/api/v3"

// exchange is one API request, as a handler sees it. The server is locked throughout.
type exchange struct {
	*http.Request
	server *Server
	header http.Header
	who    identity
	// repo is set if the route names one.
	repo *Repo
	body []byte
}

type handler func(x *exchange) (status int, reply any)

func (s *Server) routeAPI(mux *http.ServeMux) {
	const repo = "/repos/{owner}/{repo}"
	for pattern, handle := range map[string]handler{
		"GET /user":                     getUser,
		"GET /app":                      getApp,
		"GET " + repo + "/installation": getInstallation,
		"GET /orgs/{org}/installation":  getInstallation,

		"POST /app/installations/{installation_id}/access_tokens": mintToken,

		"GET " + repo:                               getRepo,
		"POST " + repo + "/forks":                   createFork,
		"POST " + repo + "/merge-upstream":          mergeUpstream,
		"GET " + repo + "/git/ref/{ref...}":         getRef,
		"POST " + repo + "/git/refs":                createRef,
		"GET " + repo + "/git/commits/{commit_sha}": getCommit,

		"GET " + repo + "/pulls":                           listPulls,
		"POST " + repo + "/pulls":                          createPull,
		"GET " + repo + "/pulls/{pull_number}":             withPull(getPull),
		"PATCH " + repo + "/pulls/{pull_number}":           withPull(editPull),
		"GET " + repo + "/pulls/{pull_number}/commits":     withPull(listPullCommits),
		"POST " + repo + "/issues/{issue_number}/labels":   withPull(addLabels),
		"POST " + repo + "/issues/{issue_number}/comments": withPull(addComment),

		"GET " + repo + "/commits/{ref}/check-runs":              listCheckRuns,
		"GET " + repo + "/commits/{ref}/status":                  getStatus,
		"GET " + repo + "/actions/runs":                          listWorkflowRuns,
		"GET " + repo + "/check-runs/{check_run_id}":             withCheckRun(getCheckRun),
		"GET " + repo + "/check-runs/{check_run_id}/annotations": withCheckRun(listAnnotations),
		"GET " + repo + "/actions/jobs/{job_id}/logs":            withCheckRun(getLogLink),

		"GET " + repo + "/dependabot/alerts": listAlerts,
		"GET /orgs/{org}/dependabot/alerts":  listAlerts,
	} {
		method, route, _ := strings.Cut(pattern, " ")
		mux.HandleFunc(method+" "+apiRoot+route, func(w http.ResponseWriter, r *http.Request) {
			s.serveAPI(w, r, strings.ReplaceAll(route, "...", ""), handle)
		})
	}
}

func (s *Server) serveAPI(w http.ResponseWriter, r *http.Request, route string, handle handler) {
	body, _ := io.ReadAll(r.Body)
	defer s.lock()()
	call, fault := s.begin(r, route, body)
	defer func() { s.calls = append(s.calls, call) }()
	if fault.Status != 0 {
		call.Status = fault.send(w)
		return
	}
	x := &exchange{Request: r, server: s, header: w.Header(), body: body}
	var reply any
	call.Status, reply = x.serve(route, handle)
	if reply != nil {
		call.Reply, _ = json.Marshal(reply)
	}
	if r.Method == http.MethodGet && call.Status == http.StatusOK {
		etag := fmt.Sprintf(`W/"%.16x"`, sha256.Sum256(append([]byte(x.header.Get("Link")), call.Reply...)))
		if x.header.Set("ETag", etag); r.Header.Get("If-None-Match") == etag {
			call.Status, call.Reply = http.StatusNotModified, nil
		}
	}
	if q := s.quotas[x.who.login]; q != nil {
		if call.Charged = call.Status != http.StatusNotModified && q.used < s.RateLimit; call.Charged {
			q.used++
		}
		x.header.Set("X-RateLimit-Limit", strconv.Itoa(s.RateLimit))
		x.header.Set("X-RateLimit-Remaining", strconv.Itoa(s.RateLimit-q.used))
		x.header.Set("X-RateLimit-Reset", strconv.FormatInt(q.reset.Unix(), 10))
	}
	if fault.Drop {
		panic(http.ErrAbortHandler)
	}
	x.header.Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(call.Status)
	_, _ = w.Write(call.Reply)
}

// begin describes a request, and asks the script about it.
func (s *Server) begin(r *http.Request, route string, body []byte) (Call, *Fault) {
	call := Call{Method: r.Method, URL: r.URL.RequestURI(), Route: route, Authorization: r.Header.Get("Authorization"), Time: s.Clock.Now(), Body: body}
	if s.fault == nil {
		return call, &Fault{}
	}
	return call, cmp.Or(s.fault(call), &Fault{})
}

func (f *Fault) send(w http.ResponseWriter) int {
	maps.Copy(w.Header(), f.Header)
	w.Header().Set("Content-Type", "text/plain")
	w.WriteHeader(f.Status)
	_, reply := refuse(f.Status, f.Message)
	_ = json.NewEncoder(w).Encode(reply)
	return f.Status
}

type quota struct {
	used  int
	reset time.Time
}

// serve checks the caller, the rate limit and the repository, and then runs the handler.
func (x *exchange) serve(route string, handle handler) (int, any) {
	s, token := x.server, strings.TrimPrefix(x.Header.Get("Authorization"), "Bearer ")
	var known bool
	if strings.HasPrefix(route, "/app") || strings.HasSuffix(route, "/installation") {
		if !s.app.signed(token) {
			return refuse(http.StatusUnauthorized, "A JSON web token could not be decoded")
		}
		return handle(x)
	} else if x.who, known = s.identify(token); !known {
		return refuse(http.StatusUnauthorized, "Bad credentials")
	}
	if q := s.quotas[x.who.login]; q == nil || !s.Clock.Now().Before(q.reset) {
		s.quotas[x.who.login] = &quota{reset: s.Clock.Now().Add(time.Hour)}
	} else if q.used >= s.RateLimit {
		return refuse(http.StatusForbidden, "API rate limit exceeded")
	}
	if name := x.PathValue("owner") + "/" + x.PathValue("repo"); name != "/" {
		// Anyone may fork what they can see, and an App does so with the destination's token.
		if x.repo = s.repos[strings.ToLower(name)]; x.repo == nil || !x.who.sees(x.repo) && !strings.HasSuffix(route, "/forks") {
			return notFound()
		}
	}
	return handle(x)
}

func refuse(status int, message string) (int, any) {
	return status, object{"message": cmp.Or(message, http.StatusText(status)), "documentation_url": ""}
}

func notFound() (int, any) { return refuse(http.StatusNotFound, "") }

func (x *exchange) decode(into any) bool { return json.Unmarshal(x.body, into) == nil }

// page renders the requested page of items, and links to the next. cursor is
// the query parameter that counts pages: "page", or "after".
func page[T any](x *exchange, cursor string, items []T, render func(T) object) []object {
	query := x.URL.Query()
	size, _ := strconv.Atoi(query.Get("per_page"))
	size = min(cmp.Or(max(size, 0), 30), cmp.Or(x.server.PageSize, 100))
	number, _ := strconv.Atoi(query.Get(cursor))
	number = max(number, 1)
	if number*size < len(items) {
		query.Set(cursor, strconv.Itoa(number+1))
		x.header.Set("Link", fmt.Sprintf(`<%s%s?%s>; rel="next"`, x.server.URL, x.URL.Path, query.Encode()))
	}
	rendered := []object{}
	for _, item := range items[min((number-1)*size, len(items)):min(number*size, len(items))] {
		rendered = append(rendered, render(item))
	}
	return rendered
}
