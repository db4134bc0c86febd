package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/internal/testkit"
)

const runKey = "made-up-run-key"

// start runs the binary until the test ends, and returns its address and standard output.
func start(t testing.TB, program string, env ...string) (cmd *exec.Cmd, url string, out *bufio.Reader) {
	cmd = exec.CommandContext(t.Context(), program, "--listen", "127.0.0.1:0")
	cmd.Env = append([]string{"KEYPROXY_UPSTREAM_KEY=" + testkit.ModelKey, "KEYPROXY_RUN_KEY=" + runKey}, env...)
	stdout, outErr := cmd.StdoutPipe()
	stderr, err := cmd.StderrPipe()
	testkit.Must(t, outErr, err, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	line, err := bufio.NewReader(stderr).ReadString('\n')
	testkit.Must(t, err)
	return cmd, "http://" + strings.TrimSpace(strings.TrimPrefix(line, "listening on ")), bufio.NewReader(stdout)
}

func post(t testing.TB, url, key, body string) int {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url+"/v1/messages", strings.NewReader(body))
	testkit.Must(t, err)
	request.Header.Set("X-Api-Key", key)
	response, err := http.DefaultClient.Do(request)
	testkit.Must(t, err)
	_, err = io.Copy(io.Discard, response.Body)
	testkit.Must(t, err, response.Body.Close())
	return response.StatusCode
}

func hello(string) testkit.Turn { return testkit.Turn{Say: "hello"} }

func TestTheBinary(t *testing.T) {
	program, model := testkit.Build(t, "cmd/cofferdam-keyproxy"), testkit.NewModel(t, hello)
	dir := t.TempDir()
	testkit.Write(t, dir, testkit.Files{"prices.json": `{"m": {"input": 1000, "cache_read": 500, "output": 10000}}`})
	cmd, url, out := start(t, program, "KEYPROXY_UPSTREAM_URL="+model.URL, "KEYPROXY_MAX_BUDGET_USD=2.50", "KEYPROXY_PRICES_FILE="+dir+"/prices.json")
	testkit.Equal(t, []int{post(t, url, runKey, `{"model":"m"}`), post(t, url, runKey, `{"model":"m"}`)}, []int{200, 402})
	total, err := out.ReadString('\n')
	testkit.Equal(t, total, `{"tokens":{"input":1000,"output":100,"cache_read":2000,"cache_write":0},"cost_usd":3}`+"\n")
	testkit.Must(t, err, cmd.Process.Signal(syscall.SIGTERM), cmd.Wait())

	for _, budget := range []string{"0", "-1", "NaN", "Inf", "$5"} {
		cmd = exec.CommandContext(t.Context(), program)
		cmd.Env = []string{"KEYPROXY_MAX_BUDGET_USD=" + budget, "KEYPROXY_UPSTREAM_URL=http://provider.example.test"}
		complaint, err := cmd.CombinedOutput()
		testkit.ErrorSays(t, err, "exit status 2")
		testkit.Contains(t, string(complaint), "KEYPROXY_MAX_BUDGET_USD: ", "KEYPROXY_UPSTREAM_URL: ", "KEYPROXY_RUN_KEY: it must be set")
	}
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}

// BenchmarkStart times the binary from its start to its first reply from the provider.
func BenchmarkStart(b *testing.B) {
	program, model := testkit.Build(b, "cmd/cofferdam-keyproxy"), testkit.NewModel(b, hello)
	var times []time.Duration
	for b.Loop() {
		began := time.Now()
		cmd, url, _ := start(b, program, "KEYPROXY_UPSTREAM_URL="+model.URL)
		testkit.Equal(b, post(b, url, runKey, `{"model":"claude-sonnet-5"}`), 200)
		times = append(times, time.Since(began))
		testkit.Must(b, cmd.Process.Kill())
	}
	b.ReportMetric(median(times), "ms-to-serve")
}

// BenchmarkRequest alternates streamed requests through the binary and straight to the provider.
func BenchmarkRequest(b *testing.B) {
	program := testkit.Build(b, "cmd/cofferdam-keyproxy")
	for _, kB := range []int{1, 50} {
		b.Run(fmt.Sprint(kB, "kB"), func(b *testing.B) {
			model := testkit.NewModel(b, hello)
			cmd, url, out := start(b, program, "KEYPROXY_UPSTREAM_URL="+model.URL, "KEYPROXY_MAX_BUDGET_USD=1e6")
			go func() { _, _ = io.Copy(io.Discard, out) }()
			message := `{"role":"user","content":[{"type":"text","text":"` + strings.Repeat(`say \"hi\"\n`, 79) + `"}]}`
			body := `{"model":"claude-sonnet-5","max_tokens":1000,"stream":true,"messages":[` + strings.Join(slices.Repeat([]string{message}, kB), ",") + `]}`
			timed := func(url, key string) time.Duration {
				began := time.Now()
				testkit.Equal(b, post(b, url, key, body), 200)
				return time.Since(began)
			}
			var direct, proxied []time.Duration
			for b.Loop() {
				direct, proxied = append(direct, timed(model.URL, testkit.ModelKey)), append(proxied, timed(url, runKey))
			}
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			testkit.Must(b, err)
			peak, err := strconv.ParseFloat(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindStringSubmatch(string(status))[1], 64)
			testkit.Must(b, err)
			b.ReportMetric(median(proxied)-median(direct), "ms-added")
			b.ReportMetric(median(proxied)/median(direct), "x-direct")
			b.ReportMetric(peak/1024, "MiB-peak")
		})
	}
}
