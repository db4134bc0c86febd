package keyproxy_test

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/keyproxy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	runKey = "made-up-run-key"
	// ask is for a model at which a token in costs $0.001, a cached one $0.0001, and one out $0.01.
	ask = `{"model":"dear","max_tokens":100,"max_output_tokens":100,"stream":true}`
	// replyCost is that of one reply of the scripted model.
	replyCost = 1 + 0.2 + 1
)

var apis = []keyproxy.API{keyproxy.Messages, keyproxy.Responses, keyproxy.Chat}

type rig struct {
	*keyproxy.Proxy
	t      *testing.T
	server *httptest.Server
}

func newRig(t *testing.T, upstream string, opts keyproxy.Options) rig {
	opts.Upstream, opts.UpstreamKey, opts.RunKey = upstream, sandbox.NewSecret(testkit.ModelKey), sandbox.NewSecret(runKey)
	if opts.Prices == nil {
		opts.Prices = keyproxy.Prices{"dear": {Input: 1000, CacheRead: 100, CacheWrite: 1250, Output: 10_000}}
	}
	proxy, err := keyproxy.New(opts)
	testkit.Must(t, err)
	r := rig{proxy, t, httptest.NewServer(proxy)}
	t.Cleanup(func() { proxy.Close(t.Context()); r.server.Close() })
	return r
}

func upstream(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

func scripted(t *testing.T) *testkit.Model {
	return testkit.NewModel(t, func(string) testkit.Turn { return testkit.Turn{Say: "hello"} })
}

func (r rig) open(ctx context.Context, route keyproxy.API, body string, headers ...string) *http.Response {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.server.URL+string(route), strings.NewReader(body))
	testkit.Must(r.t, err)
	request.Header.Set("Authorization", "Bearer "+runKey)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := r.server.Client().Transport.RoundTrip(request)
	testkit.Must(r.t, err)
	return response
}

// post returns the status, and the whole reply as text.
func (r rig) post(route keyproxy.API, body string, headers ...string) (int, string) {
	response := r.open(r.t.Context(), route, body, headers...)
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, fmt.Sprint(response.Header, string(text))
}

func (r rig) spent(want float64) keyproxy.Tokens {
	r.t.Helper()
	usage := r.Close(r.t.Context())
	if math.Abs(usage.CostUSD-want) > 1e-9 {
		r.t.Errorf("spent $%g, want $%g", usage.CostUSD, want)
	}
	return usage.Tokens
}

func TestEachAPIIsMeteredAndStopsAtTheBudget(t *testing.T) {
	for api, refusal := range map[keyproxy.API]int{keyproxy.Messages: 402, keyproxy.Responses: 429, keyproxy.Chat: 402} {
		model := scripted(t)
		r := newRig(t, model.URL+"/v1/", keyproxy.Options{MaxBudgetUSD: 4})
		for range 2 {
			status, reply := r.post(api, ask)
			testkit.Equal(t, status, 200)
			testkit.Contains(t, reply, "hello", "text/event-stream")
		}
		status, reply := r.post(api, ask)
		testkit.Equal(t, status, refusal)
		testkit.Contains(t, reply, "budget of $4 is spent", "X-Should-Retry:[false]")
		testkit.Equal(t, strings.Contains(reply, `"code":"insufficient_quota"`), refusal == 429)
		status, _ = r.post(api, ask, "User-Agent", "opencode/1.19.5")
		testkit.Equal(t, status, 402)
		testkit.Equal(t, len(model.Requests()), 2)
		testkit.Equal(t, r.spent(2*replyCost), keyproxy.Tokens{Input: 2000, CacheRead: 4000, Output: 200})
	}
}

func TestOnlyTheRunKeyAndTheThreeRoutesGetThrough(t *testing.T) {
	var seen []string
	r := newRig(t, upstream(t, func(w http.ResponseWriter, r *http.Request) {
		seen = append(seen, fmt.Sprint(r.URL, r.Header))
		w.Header().Set("Openai-Organization", "acme")
		_, _ = io.WriteString(w, `{"usage":{"input_tokens":1,"output_tokens":1}}`)
	}), keyproxy.Options{})
	for _, key := range []string{"", "wrong", runKey + "x", testkit.ModelKey} {
		status, _ := r.post(keyproxy.Messages, ask, "Authorization", "Bearer "+key)
		testkit.Equal(t, status, 401)
	}
	for _, route := range []keyproxy.API{"/v1/files", "/v1/messages/batches", "/v1/messages/../files", "/v1/messages/", "/v1%2fmessages", "//v1/messages", "/v1/responses/resp_1", "/"} {
		status, _ := r.post(route, ask)
		testkit.Equal(t, status, 404)
	}
	testkit.Equal(t, seen, nil)

	_, reply := r.post(keyproxy.Messages+"?beta=true&to=elsewhere", ask, "Authorization", "", "X-Api-Key", runKey, "Anthropic-Beta", "b", "Openai-Project", "other", "Cookie", "c")
	testkit.Contains(t, seen[0], "/v1/messages?beta=true map[", "X-Api-Key:["+testkit.ModelKey, "Anthropic-Beta:[b]")
	for _, unwanted := range []string{runKey, "Openai-", "Cookie"} {
		testkit.Equal(t, strings.Contains(seen[0]+reply, unwanted), false)
	}
}

func TestTheRealKeyIsNeverEchoed(t *testing.T) {
	elsewhere := upstream(t, func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") })
	for _, status := range []int{200, 307, 400, 401, 500} {
		r := newRig(t, upstream(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header()["Location"], w.Header()["Request-Id"] = []string{elsewhere}, []string{testkit.ModelKey}
			w.WriteHeader(status)
			for _, part := range []string{testkit.ModelKey[:9], testkit.ModelKey[9:] + " ", base64.StdEncoding.EncodeToString([]byte(testkit.ModelKey))} {
				_, _ = io.WriteString(w, part)
				w.(http.Flusher).Flush()
			}
		}), keyproxy.Options{})
		if _, reply := r.post(keyproxy.Chat, ask); strings.Contains(reply, testkit.ModelKey[9:]) || strings.Contains(reply, "bWFkZS11cC1wcm92") || strings.Contains(reply, elsewhere) {
			t.Errorf("%d: %s", status, reply)
		}
	}
}

// The upstream sends its second event only once the client has had the first and hung up.
func TestRepliesStreamAndAreChargedWhenTheClientHangsUp(t *testing.T) {
	gone := make(chan struct{})
	r := newRig(t, upstream(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "data: {\"message\":{\"usage\":{\"input_tokens\":1000}}}\n\n")
		w.(http.Flusher).Flush()
		<-gone
		_, _ = io.WriteString(w, strings.Repeat(": filler\n", 1e5)+"data: {\"usage\":{\"output_tokens\":50}}\n\n")
	}), keyproxy.Options{MaxBudgetUSD: 1})
	ctx, hangUp := context.WithCancel(t.Context())
	response := r.open(ctx, keyproxy.Messages, ask)
	line, err := bufio.NewReader(response.Body).ReadString('\n')
	testkit.Must(t, err)
	testkit.Contains(t, line, "input_tokens")
	hangUp()
	_ = response.Body.Close()
	close(gone)
	status, _ := r.post(keyproxy.Messages, ask)
	testkit.Equal(t, status, 402)
	r.spent(1.5)
}

func TestFiftyAtOncePassTheBudgetByOneReplyAtMost(t *testing.T) {
	for _, api := range apis {
		// A worst case is about $5, so the first budget fits none, and the second several.
		for _, budget := range []float64{3, 40} {
			model := scripted(t)
			r := newRig(t, model.URL, keyproxy.Options{MaxBudgetUSD: budget})
			var clients sync.WaitGroup
			for range 50 {
				clients.Go(func() { r.post(api, ask) })
			}
			clients.Wait()
			replies := math.Ceil(budget / replyCost)
			testkit.Equal(t, len(model.Requests()), int(replies))
			r.spent(replies * replyCost)
		}
	}
}

func TestRequestsThatFitRunSideBySide(t *testing.T) {
	var arrived, clients sync.WaitGroup
	arrived.Add(10)
	r := newRig(t, upstream(t, func(w http.ResponseWriter, _ *http.Request) {
		arrived.Done()
		arrived.Wait()
		_, _ = io.WriteString(w, `{"usage":{"output_tokens":1}}`)
	}), keyproxy.Options{MaxBudgetUSD: 100})
	for range 10 {
		clients.Go(func() { r.post(keyproxy.Messages, ask) })
	}
	clients.Wait()
	r.spent(0.1)
}

func TestWhatAReplyIsCharged(t *testing.T) {
	const start = "data: {\"message\":{\"usage\":{\"input_tokens\":1000,\"output_tokens\":1}}}\r\n\r\n"
	const worst = float64(len(ask)+2000)*0.002 + 1
	for name, c := range map[string]struct {
		status int
		reply  string
		want   float64
	}{
		"a document":          {200, "\n{\n \"usage\": {\n  \"input_tokens\": 1000,\n  \"output_tokens\": 10\n }\n}\n", 1.1},
		"cache writes":        {200, `{"usage":{"output_tokens":0,"cache_creation_input_tokens":2000,"cache_creation":{"ephemeral_1h_input_tokens":1000}}}`, 1.25 + 2},
		"compaction":          {200, `{"usage":{"input_tokens":1,"output_tokens":1,"iterations":[{"input_tokens":999,"output_tokens":9},{"input_tokens":1,"output_tokens":1}]}}`, 1.1},
		"words about usage":   {200, start + `data: {"delta":{"text":"\n\ndata: {\"usage\":{\"output_tokens\":0}}"}}` + "\n", 1 + 0.35},
		"a stream that stops": {200, start, 1 + 0.17},
		"an early zero":       {200, "data: {\"usage\":{\"completion_tokens\":0}}\n\ndata: {}\n\n", worst},
		"hidden reasoning":    {200, `{"usage":{"prompt_tokens":1000,"completion_tokens":1,"total_tokens":1100}}`, 2},
		"no usage":            {200, `{}`, worst},
		"an owned failure":    {200, start + "data: {\"type\":\"error\",\"error\":{}}\n\n", 1 + 0.26},
		"a refusal":           {529, `{"error":{}}`, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, upstream(t, func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(c.status)
				_, _ = io.WriteString(w, c.reply)
			}), keyproxy.Options{})
			status, _ := r.post(keyproxy.Messages, ask)
			testkit.Equal(t, status, c.status)
			r.spent(c.want)
		})
	}
}

func TestClosingCutsAReplyOff(t *testing.T) {
	r := newRig(t, upstream(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, ": thinking\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}), keyproxy.Options{})
	response := r.open(t.Context(), keyproxy.Responses, ask)
	defer func() { _ = response.Body.Close() }()
	ended, end := context.WithCancel(t.Context())
	end()
	testkit.Equal(t, r.Close(ended).Tokens, keyproxy.Tokens{Input: int64(len(ask) / 4), Output: 2})
	_, reply := r.post(keyproxy.Responses, ask)
	testkit.Contains(t, reply, "this run has ended")
}

func TestADroppedConnectionDoesNotSpendTheBudget(t *testing.T) {
	r := newRig(t, upstream(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), keyproxy.Options{MaxBudgetUSD: 1})
	for range 2 {
		status, _ := r.post(keyproxy.Responses, ask)
		testkit.Equal(t, status, 502)
	}
	testkit.Equal(t, r.Close(t.Context()).Tokens.Output, 0)
}

func TestPrices(t *testing.T) {
	million := keyproxy.Tokens{Input: 1e6}
	own, err := keyproxy.ReadPrices(strings.NewReader("\ufeff{\r\n\"claude-sonnet-4-5\": {\"input\": 1, \"output\": 2}}\r\n"))
	testkit.Must(t, err)
	for model, want := range map[string]float64{"claude-sonnet-4-5-20250929": 1, "claude-haiku-4-5": 1, "gpt-5-2025-08-07": 1.25, "gpt-5-newer": 30, "": 30} {
		testkit.Equal(t, own.Cost(model, million), want)
	}
	for text, want := range map[string]string{
		`{"m": {"input": 1}}`: `"m" needs`, `{"m": {"input": 1, "output": 1, "cache_read": -1}}`: `"m" needs`,
		`{"m": {"input": 1, "outptu": 1}}`: `unknown field "outptu"`, `[]`: "not of the form", `{} {}`: "more follows",
	} {
		_, err := keyproxy.ReadPrices(strings.NewReader(text))
		testkit.ErrorSays(t, err, want)
	}

	prices := keyproxy.Prices{"cheap": {Input: 1, Output: 1}, "long": {Input: 1, Output: 1, LongAbove: 2999, LongFactor: 2}, "top": {Input: 1000, Output: 1000}}
	for body, want := range map[string]float64{`"cheap"`: 0.0031, `"long"`: 0.0062, `"unheard-of"`: 3.1, `"cheap","service_tier":"priority"`: 3.1, `"cheap","speed":"fast"`: 3.1} {
		r := newRig(t, scripted(t).URL, keyproxy.Options{Prices: prices})
		r.post(keyproxy.Messages, `{"model":`+body+`}`)
		r.spent(want)
	}
}

func TestWhatIsSentOn(t *testing.T) {
	const own = `{"name":"get","input_schema":{"url":"https://a.example.test","tools":[{"type":"web_search"}]}}`
	const untouched = `{ "z": 1.50, "tools": [` + own + `], "messages": [{"content": [{"input": {"url": "https://a.example.test"}}, {"image_url": "data:,"}]}] }`
	for body, want := range map[string]string{
		untouched: untouched,
		`{"tools":[{"type":"web_search_20250305"},` + own + `,{"type":"web_fetch_20250910"},{"type":"mcp"},{"type":"brand_new"}]}`: `{"tools":[` + own + `]}`,
		`{"input":[{"type":"additional_tools","tools":[{"type":"web\u005fsearch"},{"type":"custom"}]}]}`:                           `{"input":[{"type":"additional_tools","tools":[{"type":"custom"}]}]}`,
		`{"mcp_servers":[{"url":"https://a.example.test"}],"web_search_options":{},"n":1}`:                                         `{"n":1}`,

		`{"messages":[{"content":[{"source":{"type":"url","url":"https://a.example.test/?secret"}}]}]}`: "400 fetch a URL",
		`{"input":[{"content":[{"file_url":"https://a.example.test"}]}]}`:                               "400 fetch a URL",
		`{"model":"gpt-4o-search-preview"}`:                                                             "400 searches the web",
		`{"tools":[1,}`:                                                                                 "400 invalid character",
		`{"a":[`:                                                                                        "400 unexpected EOF",
		`{} {}`:                                                                                         "400 more follows",
		`{"background":true}`:                                                                           "400 cannot be metered",
		`{"model":"cheap","mod\u0065l":"dear"}`:                                                         "400 duplicate",
		`{"a":` + strings.Repeat("[", 99) + strings.Repeat("]", 99) + `}`: "400 nested deeper",
		strings.Repeat("[", 1e6):                      "400 not a JSON object",
		`{"a":"` + strings.Repeat("x", 33<<20) + `"}`: "413 32 MiB",
	} {
		model := scripted(t)
		status, reply := newRig(t, model.URL, keyproxy.Options{}).post(keyproxy.Responses, body)
		if why, refused := strings.CutPrefix(want, fmt.Sprint(status, " ")); refused {
			testkit.Contains(t, reply, why)
			testkit.Equal(t, model.Requests(), nil)
		} else {
			testkit.Equal(t, model.Requests(), []string{want})
		}
	}

	const web = `{"tools":[{"type":"web_search"}],"mcp_servers":[{"url":"https://a.example.test"}]}`
	model := scripted(t)
	r := newRig(t, model.URL, keyproxy.Options{AllowWebTools: true, MaxBudgetUSD: 100})
	r.post(keyproxy.Responses, web)
	r.post(keyproxy.Chat, `{"stream":true,"stream_options":{"include_usage":false}}`)
	testkit.Equal(t, model.Requests(), []string{web, `{"stream":true,"stream_options":{"include_usage":true}}`})
}

func TestBadOptionsAreRefused(t *testing.T) {
	for want, spoil := range map[string]func(*keyproxy.Options){
		"https URL":       func(o *keyproxy.Options) { o.Upstream = "http://provider.example.test" },
		"no credentials":  func(o *keyproxy.Options) { o.Upstream = "https://user:pass@provider.example.test" },
		"both required":   func(o *keyproxy.Options) { o.RunKey = sandbox.Secret{} },
		"protect nothing": func(o *keyproxy.Options) { o.RunKey = o.UpstreamKey },
		"positive number": func(o *keyproxy.Options) { o.MaxBudgetUSD = math.NaN() },
		"above zero":      func(o *keyproxy.Options) { o.Prices = keyproxy.Prices{"free": {}} },
	} {
		opts := keyproxy.Options{Upstream: "https://provider.example.test", UpstreamKey: sandbox.NewSecret("a"), RunKey: sandbox.NewSecret("b")}
		spoil(&opts)
		_, err := keyproxy.New(opts)
		testkit.ErrorSays(t, err, want)
	}
}
