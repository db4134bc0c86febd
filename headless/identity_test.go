package headless_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/headless/mcp"
	"github.com/cofferdam/cofferdam/headless/store"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

func (w *world) offered() string { return gjson.Get(w.server.Requests()[0], "tools.#.name").Raw }

func TestARunActsOnlyAsItsOwner(t *testing.T) {
	w := newWorld(t, calling(`reports__read {"title": "Theirs"}`, `reports__read {"title": "Theirs", "owner": "web"}`, "reports__list {}", `reports__save {"title": "Theirs", "body": "mine"}`))
	w.opts.Tools = w.db.ReportTools()
	_, err := w.db.SaveReport(t.Context(), store.Report{Owner: "web", Title: "Theirs", Body: "private"})
	testkit.Must(t, err)
	w.run(headless.Success)
	w.expectResults("no such report", "not valid", "[]", "version 1")
	theirs, err := w.db.Report(t.Context(), "web", "Theirs", 0)
	testkit.Equal(t, []any{theirs.Body, err}, []any{"private", nil})
}

func TestEachCallIsCheckedAgainstTheOwnerAndThePins(t *testing.T) {
	w := newWorld(t, calling("change {}", "LOOK {}", "look {}", "turn {}", "look {}", "change {}"))
	w.req.Owner.Tools = []string{"look", "turn"}
	now := w.req.Owner
	w.req.Recheck = func(context.Context) (headless.Owner, error) { return now, nil }
	w.tool("turn", headless.ReadOnly, func(context.Context, string) (any, error) {
		now.Tools = []string{"change"}
		return nil, nil
	})
	testkit.Equal(t, w.run(headless.Blocked).Withheld, []string{"change"})
	w.expectResults("not granted", "not pinned", `""`, "null", "not granted", "not granted")
	testkit.Equal(t, []any{w.offered(), w.effects, strings.Count(fmt.Sprint(w.audited()), "pay tool_denied")}, []any{`["look","turn"]`, []string{"pay look", "pay turn"}, 4})

	w = newWorld(t, calling("look {}"))
	w.req.Owner.Permissions = []string{"*", headless.BypassPermissions}
	w.run(headless.Blocked, "does not hold chat:tools:call")
	testkit.Equal(t, w.effects, nil)
}

func TestAResumedRunGainsNothing(t *testing.T) {
	w := newWorld(t, calling("die {}", "look {}", "change {}"))
	everything := w.req.Owner
	w.req.Owner.Tools, w.req.Owner.Permissions = []string{"die", "change"}, []string{headless.CallTools}
	w.interrupt("")
	w.req.Owner = everything
	w.run(headless.Blocked)
	w.expectResults("not run again", "not pinned", "does not hold chat:bypass_permissions")
}

func TestAnArchivedOwnerStopsTheRun(t *testing.T) {
	w := newWorld(t, calling("look {}", "change {}"))
	w.req.Recheck = func(context.Context) (headless.Owner, error) {
		if len(w.effects) > 0 {
			return w.req.Owner, errors.New("archived")
		}
		return w.req.Owner, nil
	}
	w.run(headless.Failure, "archived")
	testkit.Equal(t, w.effects, []string{"pay look"})
}

func TestARequiredToolThatIsMissingCostsNothing(t *testing.T) {
	for tool, c := range map[string]struct {
		want headless.Status
		says string
	}{"look": {headless.Failure, "not granted the tool look"}, "absent": {headless.Failure, "no tool"}, "change": {headless.Blocked, "does not hold chat:bypass"}} {
		w := newWorld(t, calling(tool+" {}"))
		w.req.Tools, w.req.Owner.Tools, w.req.Owner.Permissions = []string{tool}, []string{"absent", "change"}, []string{headless.CallTools}
		w.run(c.want, c.says)
		testkit.Equal(t, w.server.Requests(), nil)
	}
}

type deafAuditor struct{ headless.Store }

func (d deafAuditor) Audit(_ context.Context, r headless.AuditRecord) error {
	if r.Action == "permission_bypassed" {
		return errors.New("the disk is full")
	}
	return nil
}

func TestAMutatingToolFailsClosed(t *testing.T) {
	w := newWorld(t, calling(`change {"text": "a"}`, "look {}"))
	w.run(headless.Success)
	testkit.Equal(t, w.audited()[1:], []string{`pay permission_bypassed change {"text":"a"}`, "pay chat_ended success for $0.0068"})

	w.effects, w.req.ThreadID, w.opts.Store = nil, "unaudited", deafAuditor{w.db}
	_, err := w.runner().Run(t.Context(), w.req)
	testkit.ErrorSays(t, err, "store phase: the disk is full")
	w.req.ThreadID, w.req.Owner.Permissions = "unpermitted", []string{headless.CallTools}
	w.run(headless.Blocked, "does not hold chat:bypass_permissions")
	testkit.Equal(t, w.effects, []string{"pay look"})
}

func (w *world) serve(opts mcp.Options) {
	server, err := mcp.New("tickets", opts)
	testkit.Must(w.t, err)
	w.opts.Tools, w.opts.Toolsets = nil, []headless.Toolset{server}
}

func TestAnMCPServerProcess(t *testing.T) {
	program := testkit.Build(t, "internal/testkit/mcpserver")
	opts := mcp.Options{
		Command: []string{program}, Sandbox: testkit.Driver(t, &local.Options{ReadOnly: []string{program}}), Env: map[string]string{"SITE": "acme"},
		ReadOnly: []string{"search", "env*", "crash"}, Credentials: map[string]map[string]sandbox.Secret{"pay": {"TICKETS_TOKEN": sandbox.NewSecret("token-of-pay-5e21")}},
	}
	start := func(calls ...string) *world {
		w := newWorld(t, calling(calls...))
		w.serve(opts)
		return w
	}
	t.Run("its tools mutate, whatever it says", func(*testing.T) {
		w := start(`tickets__search {"text": "log4j"}`, "tickets__ticket_open {}")
		w.req.Owner.Permissions = []string{headless.CallTools}
		w.run(headless.Blocked)
		w.expectResults("no ticket about log4j", "does not hold chat:bypass_permissions")
	})
	t.Run("it cannot read the worker's environment", func(t *testing.T) {
		w := start("tickets__environments {}", `tickets__ticket_open {"text": "one"}`, "tickets__crash {}", "tickets__search {}")
		w.run(headless.Success)
		w.expectResults("SITE=acme", "opened one with [redacted]", "error", "error")
		if strings.Contains(w.results()[0], "PATH="+os.Getenv("PATH")) {
			t.Errorf("it read %s", w.results()[0])
		}
	})
	t.Run("nobody gets another's credential", func(t *testing.T) {
		w := start("tickets__search {}")
		w.req.Owner.Name = "web"
		testkit.Equal(t, []any{w.run(headless.Blocked).Withheld, w.offered()}, []any{[]string{"tickets__*"}, ""})
		w.req.ThreadID, w.req.Tools = "required", []string{"tickets__search"}
		w.run(headless.Failure, "the owner has no credential")
	})
	t.Run("one that does not start is named", func(*testing.T) {
		opts.Command = []string{"sh", "-c", "echo bad token $TICKETS_TOKEN >&2; exit 3"}
		start().run(headless.Partial, "the toolset tickets: mcp phase", "bad token [redacted]")
	})
}

func TestAnMCPServerOverHTTP(t *testing.T) {
	server := sdk.NewServer(&sdk.Implementation{Name: "tickets"}, nil)
	sdk.AddTool(server, &sdk.Tool{Name: "whoami"}, func(_ context.Context, r *sdk.CallToolRequest, _ struct{}) (*sdk.CallToolResult, textArgs, error) {
		return nil, textArgs{strings.TrimPrefix(r.Extra.Header.Get("Authorization"), "Bearer ")}, nil
	})
	routes := http.NewServeMux()
	routes.Handle("/mcp", sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil))
	routes.Handle("/moved", http.RedirectHandler("/mcp", http.StatusTemporaryRedirect))
	site := httptest.NewServer(routes)
	defer site.Close()
	for path, c := range map[string]struct {
		want headless.Status
		says string
	}{"/mcp": {headless.Success, `{"text":"[redacted]"}`}, "/moved": {headless.Blocked, "not pinned"}} {
		w := newWorld(t, calling("tickets__whoami {}"))
		w.serve(mcp.Options{URL: site.URL + path, Credentials: map[string]map[string]sandbox.Secret{"pay": {"Authorization": sandbox.NewSecret("Bearer token-5e21")}}})
		w.run(c.want)
		w.expectResults(c.says)
	}
}
