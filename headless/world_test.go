package headless_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/headless/anthropic"
	"github.com/cofferdam/cofferdam/headless/openai"
	"github.com/cofferdam/cofferdam/headless/store"
	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
)

const (
	secret = `made-up-"secret"-<5e21>`
	// turnCost is that of each scripted reply, on claude-sonnet-5.
	turnCost = (testkit.ModelInput*2 + testkit.ModelCacheRead*0.2 + testkit.ModelOutput*10) / 1e6
)

type turn = testkit.Turn

var calling = testkit.Calling

// world is a real provider's SDK on a scripted server, a real store, and two tools that note their calls.
type world struct {
	t      *testing.T
	server *testkit.Model
	db     *store.DB
	opts   headless.Options
	req    headless.Request
	// effects are the calls that ran.
	effects []string
	log     strings.Builder
}

type textArgs struct {
	Text string `json:"text,omitempty"`
}

func openStore(t *testing.T, address string) *store.DB {
	db, err := store.Open(t.Context(), address)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, db.Close()) })
	return db
}

func newWorld(t *testing.T, turns ...turn) *world {
	w := &world{t: t, db: openStore(t, t.TempDir()+"/chat.db")}
	w.opts = headless.Options{Store: w.db, Secrets: []sandbox.Secret{sandbox.NewSecret(secret)}, ArtifactDir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(&w.log, nil))}
	w.req = headless.Request{
		ThreadID: "thread", Prompt: "Do it.", OptionalTools: []string{"*"},
		Owner: headless.Owner{Name: "pay", Tools: []string{"*"}, Permissions: []string{headless.CallTools, headless.BypassPermissions}},
	}
	for name, access := range map[string]headless.Access{"look": headless.ReadOnly, "change": headless.Mutating} {
		w.tool(name, access, func(_ context.Context, text string) (any, error) { return text, nil })
	}
	w.script("anthropic", testkit.InTurn(turns...))
	return w
}

func (w *world) script(provider string, script func(string) turn) {
	var err error
	if w.server = testkit.NewModel(w.t, script); provider == "openai" {
		w.opts.Model, err = openai.New("claude-sonnet-5", sandbox.NewSecret(testkit.ModelKey), &openai.Options{BaseURL: w.server.URL + "/v1"})
	} else {
		w.opts.Model, err = anthropic.New("claude-sonnet-5", sandbox.NewSecret(testkit.ModelKey), &anthropic.Options{BaseURL: w.server.URL})
	}
	testkit.Must(w.t, err)
}

func (w *world) tool(name string, access headless.Access, run func(context.Context, string) (any, error)) {
	w.opts.Tools = append(w.opts.Tools, headless.Func(name, "A tool.", access, func(ctx context.Context, call headless.Call, args textArgs) (any, error) {
		w.effects = append(w.effects, strings.TrimSpace(fmt.Sprint(call.Owner, " ", name, " ", args.Text)))
		return run(ctx, args.Text)
	}))
}

func (w *world) runner() *headless.Runner {
	runner, err := headless.New(w.opts)
	testkit.Must(w.t, err)
	return runner
}

// run also looks for secrets in all that the run stored, streamed, logged, returned or showed to the model.
func (w *world) run(want headless.Status, says ...string) headless.Result {
	w.t.Helper()
	var streamed []headless.Event
	w.req.OnEvent = func(e headless.Event) { streamed = append(streamed, e) }
	result, err := w.runner().Run(w.t.Context(), w.req)
	if testkit.Must(w.t, err); result.Status != want {
		w.t.Fatalf("want %s, got %+v\n%s", want, result, w.results())
	}
	testkit.Contains(w.t, result.Error, says...)
	all, _ := json.Marshal([]any{result, streamed, w.transcript(), w.audited(), w.server.Requests(), w.log.String()})
	if (redact.Set{}).With("5e21", testkit.ModelKey).In(all) {
		w.t.Errorf("a secret got out: %s", all)
	}
	return result
}

func (w *world) transcript() []headless.Event {
	events, err := w.db.Transcript(w.t.Context(), w.req.ThreadID)
	testkit.Must(w.t, err)
	return events
}

// results are those of the tool calls, each as the JSON within its block.
func (w *world) results() (results []string) {
	for _, e := range w.transcript() {
		if _, block, _ := strings.Cut(e.Text, "<evidence>\n"); e.Kind == headless.Returned {
			results = append(results, strings.TrimSuffix(block, "\n</evidence>\n"))
		}
	}
	return results
}

func (w *world) expectResults(parts ...string) {
	w.t.Helper()
	results := w.results()
	if len(results) != len(parts) {
		w.t.Fatalf("want %d results, got %q", len(parts), results)
	}
	for i, part := range parts {
		testkit.Contains(w.t, results[i], part)
	}
}

func (w *world) audited() (records []string) {
	log, err := w.db.AuditLog(w.t.Context(), 100)
	testkit.Must(w.t, err)
	for _, r := range slices.Backward(log) {
		records = append(records, strings.TrimSpace(r.Owner+" "+r.Action+" "+r.Detail))
	}
	return records
}

// interrupt runs until the model calls "die", or until an event of the kind at has been stored.
func (w *world) interrupt(at headless.Kind) {
	ctx, cancel := context.WithCancel(w.t.Context())
	defer cancel()
	w.tool("die", headless.ReadOnly, func(context.Context, string) (any, error) {
		cancel()
		return nil, context.Canceled
	})
	w.req.OnEvent = func(e headless.Event) {
		if e.Kind == at {
			cancel()
		}
	}
	_, err := w.runner().Run(ctx, w.req)
	testkit.ErrorSays(w.t, err, "canceled")
}
