package headless_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/headless/store"
	"github.com/cofferdam/cofferdam/internal/testkit"
)

func (w *world) expectSpent(result headless.Result, want float64) {
	w.t.Helper()
	if spent, err := w.db.Spent(w.t.Context(), "pay", time.Now()); err != nil || math.Abs(spent-want) > 1e-5 || math.Abs(result.Budget.CostUSD-want) > 1e-9 {
		w.t.Errorf("want $%v, got $%v in the ledger and $%v in the quota: %v", want, result.Budget.CostUSD, spent, err)
	}
}

func TestAConversationOnEachProvider(t *testing.T) {
	for provider, c := range map[string][2]string{
		"anthropic": {`[messages.#.role,messages.1.content.0.[thinking,signature],messages.2.content.#.is_error,tools.#(name=="look").input_schema.properties.text.type]`, `[["user","assistant","user"],["hm","signed"],[false,false,true,true],"string"]`},
		"openai":    {`[messages.#.role,messages.2.reasoning_content,tools.#(function.name=="look").function.parameters.properties.text.type]`, `[["system","user","assistant","tool","tool","tool","tool"],"hm","string"]`},
	} {
		t.Run(provider, func(t *testing.T) {
			t.Setenv(strings.ToUpper(provider)+"_BASE_URL", "not for libraries to read")
			w := newWorld(t)
			w.script(provider, testkit.InTurn(turn{Think: "hm", Calls: []string{`look {"text": "a"}`, `change {}`, `look {"text": 5}`, `look [1]`}}))
			result := w.run(headless.Success)
			testkit.Equal(t, []any{result.Summary, result.Called, result.Budget.Turns, result.Budget.Tokens.CacheRead}, []any{"Done.", []string{"look", "change"}, 2, int64(2 * testkit.ModelCacheRead)})
			w.expectSpent(result, 2*turnCost)
			w.expectResults(`"a"`, `""`, "the arguments are not valid", "not a JSON object")
			testkit.Equal(t, gjson.Get(w.server.Requests()[1], c[0]).Raw, c[1])

			for _, c := range []struct {
				turn
				want headless.Status
				says string
				// The cost is within these.
				least, most float64
			}{
				{turn{Say: "Hal", Stop: "length"}, headless.Partial, "cut short", turnCost, turnCost},
				{turn{Calls: []string{`change {"text": "ha`}, Stop: "length"}, headless.Success, "", 2 * turnCost, 2 * turnCost},
				{turn{Stop: "refusal"}, headless.Blocked, "the model refused", turnCost, turnCost},
				{turn{Status: 400, Say: "bad key " + testkit.ModelKey}, headless.Failure, "bad key [redacted]", 0, 0},
				{turn{Status: 504}, headless.Failure, "504", 0.08, 0.1},
				{turn{Say: "All is w", Stop: "never"}, headless.Failure, "model phase: ", 0.08, 0.1},
			} {
				w := newWorld(t)
				w.script(provider, testkit.InTurn(c.turn))
				result := w.run(c.want, c.says)
				w.expectSpent(result, min(max(result.Budget.CostUSD, c.least), c.most))

				// A run that has ended is never made again.
				asked := len(w.server.Requests())
				testkit.Equal(t, w.run(c.want), result)
				testkit.Equal(t, []int{len(w.server.Requests()), len(w.effects)}, []int{asked, 0})
				testkit.Equal(t, asked, result.Budget.Turns)
			}
		})
	}
}

func TestABusyProviderIsWaitedFor(t *testing.T) {
	for _, provider := range []string{"anthropic", "openai"} {
		w := newWorld(t)
		w.script(provider, func(string) turn { return turn{Say: "Hello.", Status: map[int]int{1: 429}[len(w.server.Requests())]} })
		w.req.Rows = []json.RawMessage{}
		w.expectSpent(w.run(headless.Success), turnCost)
		testkit.Contains(t, w.transcript()[0].Text, "<evidence>\n[]\n")
	}
}

func TestEachBudgetNamesItsBound(t *testing.T) {
	for says, budget := range map[string]headless.Budget{"limit of 3 turns": {Turns: 3}, "limit of 12000 tokens": {Tokens: 12000}, "limit of $0.03": {USD: 0.03}} {
		w := newWorld(t)
		w.script("anthropic", func(string) turn { return calling("look {}") })
		w.req.Budget = budget
		spent := w.run(headless.BudgetExhausted, says).Budget
		if tokens := int64(spent.Turns) * (testkit.ModelInput + testkit.ModelCacheRead + testkit.ModelOutput); spent.Turns < 2 || spent.Turns > spent.Limits.Turns || tokens > spent.Limits.Tokens || spent.CostUSD > spent.Limits.USD {
			t.Errorf("%s: %+v", says, spent)
		}
	}
	w := newWorld(t, calling("hang {}"))
	w.opts.Tools = []headless.Tool{headless.Func("hang", "", headless.ReadOnly, func(context.Context, headless.Call, struct{}) (any, error) { return <-t.Context().Done(), nil })}
	w.req.Budget.Time, w.opts.Lease = time.Second, 2*time.Second
	w.run(headless.BudgetExhausted, "timed out at the run's limit of 1s")
}

func onEachDatabase(t *testing.T, test func(t *testing.T, address string)) {
	t.Run("SQLite", func(t *testing.T) { test(t, t.TempDir()+"/a ?b#.db") })
	t.Run("PostgreSQL", func(t *testing.T) { test(t, testkit.Postgres(t)) })
}

func TestFiftyRunsStayInsideOneQuota(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, address string) {
		const quota = 0.5
		w := newWorld(t)
		w.script("openai", func(string) turn { return calling("idle {}") })
		w.opts.Logger, w.opts.Tools = nil, []headless.Tool{headless.Func("idle", "", headless.ReadOnly, func(context.Context, headless.Call, struct{}) (int, error) { return 0, nil })}
		w.req.ThreadID, w.req.Owner.MonthlyUSD = "", quota
		// Five workers, each with connections of its own.
		var workers [5]*store.DB
		var running sync.WaitGroup
		for i := range workers {
			running.Go(func() { workers[i] = openStore(t, address) })
		}
		running.Wait()
		var results [50]headless.Result
		for i := range results {
			w.opts.Store = workers[i%len(workers)]
			runner := w.runner()
			running.Go(func() {
				var err error
				results[i], err = runner.Run(t.Context(), w.req)
				testkit.Contains(t, fmt.Sprint(results[i].Status, " ", results[i].Error, err), "budget_exhausted the next turn might pass the monthly quota of $0.5 for pay")
			})
		}
		running.Wait()
		ledgers, billed := 0.0, float64(len(w.server.Requests()))*turnCost
		for _, result := range results {
			ledgers += result.Budget.CostUSD
		}
		spent, err := workers[0].Spent(t.Context(), "pay", time.Now())
		if err != nil || billed > quota || billed < 0.9*quota || math.Abs(ledgers-billed) > 1e-6 || math.Abs(spent-billed) > 1e-3 {
			t.Errorf("the provider billed $%v, the ledgers have $%v and the quota $%v: %v", billed, ledgers, spent, err)
		}
		w.req.Owner.Name, w.req.Budget.Turns = "web", 1
		w.run(headless.BudgetExhausted, "limit of 1 turns")
	})
}

func TestAResumedRunRepeatsNothing(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, address string) {
		w := newWorld(t, calling(`change {"text": "first"}`, "die {}", `change {"text": "last"}`))
		w.db = openStore(t, address)
		w.opts.Store = w.db
		w.interrupt("")
		w.expectSpent(w.run(headless.Partial, "die had begun"), 2*turnCost)
		w.expectResults("first", "it was not run again", "last")
		testkit.Equal(t, w.effects, []string{"pay change first", "pay die", "pay change last"})

		w.req.Owner.Name = "web"
		_, err := w.runner().Run(t.Context(), w.req)
		testkit.ErrorSays(t, err, "another owner's")
	})
}

func TestATurnThatWasCutOffIsChargedOnceAtItsWorst(t *testing.T) {
	w := newWorld(t)
	w.interrupt(headless.Asked)
	w.expectSpent(w.run(headless.Success), w.transcript()[1].Usage.CostUSD+turnCost)
}

// frozen is the store of a worker that has stalled, and so renews nothing.
type frozen struct{ *store.DB }

func (f frozen) Lease(ctx context.Context, thread headless.Thread, _ time.Duration) (headless.Lease, []headless.Event, error) {
	return f.DB.Lease(ctx, thread, time.Millisecond)
}

func TestOnlyOneWorkerHasAThread(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, address string) {
		w := newWorld(t, calling("wait {}", "change {}"))
		w.db = openStore(t, address)
		began, release, ended := make(chan struct{}), make(chan struct{}), make(chan error)
		w.tool("wait", headless.ReadOnly, func(context.Context, string) (any, error) {
			began <- struct{}{}
			return <-release, nil
		})
		start := func(s headless.Store) {
			w.opts.Store = s
			go func(runner *headless.Runner, req headless.Request) {
				_, err := runner.Run(t.Context(), req)
				ended <- err
			}(w.runner(), w.req)
			<-began
			w.opts.Store = w.db
		}
		start(w.db)
		waiting, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		_, err := w.runner().Run(waiting, w.req)
		testkit.ErrorSays(t, err)
		release <- struct{}{}
		testkit.Must(t, <-ended)
		w.run(headless.Success)

		// One that wakes after it was taken over can do no more.
		w.req.ThreadID, w.opts.Lease = "stalled", time.Hour
		start(frozen{w.db})
		w.run(headless.Partial)
		release <- struct{}{}
		testkit.ErrorSays(t, <-ended, "taken the run over")
		testkit.Equal(t, w.effects, []string{"pay wait", "pay change", "pay wait", "pay change"})
	})
}

func TestASkillUnlocksItsToolsAndNoOthers(t *testing.T) {
	w := newWorld(t, calling("look {}", "change {}"))
	w.opts.Skills = []headless.Skill{{Name: "triage__weekly", Prompt: "Triage {{.team}}.", Tools: []string{"look"}}}
	w.req.OptionalTools, w.req.Skill, w.req.SkillArgs = nil, "triage__weekly", map[string]string{"team": "pay"}
	w.run(headless.Blocked, "change was not pinned")
	testkit.Equal(t, []any{w.transcript()[0].Text, w.effects}, []any{"Triage pay.\n\nDo it.", []string{"pay look"}})
	w.req.ThreadID, w.req.SkillArgs = "no-args", nil
	w.run(headless.Failure, `"team"`)
	w.req.ThreadID, w.req.Skill = "no-skill", "triage__daily"
	w.run(headless.Failure, "there is no skill")
}
