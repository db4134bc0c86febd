package e2b_test

import (
	"archive/zip"
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/internal/testkit/e2btest"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/e2b"
	"github.com/cofferdam/cofferdam/sandbox/sandboxtest"
)

func newServer(t *testing.T, internet ...string) *e2btest.Server {
	t.Parallel()
	return e2btest.New(t, internet...)
}

func open(t *testing.T, driver sandbox.Driver, spec sandbox.Spec) *sandbox.Sandbox {
	t.Helper()
	box, err := sandbox.Open(t.Context(), driver, spec, nil)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, box.Close(t.Context())) })
	return box
}

func try(ctx context.Context, driver sandbox.Driver, spec sandbox.Spec) error {
	return sandbox.With(ctx, driver, spec, nil, func(*sandbox.Sandbox) error { return nil })
}

func shell(script string) sandbox.Command { return sandbox.Command{Args: []string{"sh", "-c", script}} }

func output(t *testing.T, box *sandbox.Sandbox, cmd sandbox.Command) string {
	t.Helper()
	out, err := box.Run(t.Context(), cmd)
	testkit.Must(t, err)
	return out.Text
}

// intercept hands handle the requests whose method and path begin with prefix.
func intercept(s *e2btest.Server, prefix string, handle func(w http.ResponseWriter, r *http.Request, next http.Handler)) {
	s.Intercept = func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasPrefix(r.Method+" "+r.URL.Path, prefix) {
			handle(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

// alterCreate rewrites the reply to a create.
func alterCreate(s *e2btest.Server, old, replacement string) {
	intercept(s, "POST /v2/sandboxes", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		reply := httptest.NewRecorder()
		next.ServeHTTP(reply, r)
		w.WriteHeader(reply.Code)
		_, _ = io.WriteString(w, strings.Replace(reply.Body.String(), old, replacement, 1))
	})
}

// site is a web server on an address of its own, since E2B allows an address with all its ports.
func site(t *testing.T, last int, handler http.HandlerFunc) string {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", fmt.Sprintf("127.0.0.%d:0", last))
	testkit.Must(t, err)
	server := &httptest.Server{Listener: l, Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}

func TestConformance(t *testing.T) { sandboxtest.Run(t, e2btest.New(t).Driver(nil)) }

func TestLive(t *testing.T) {
	key := os.Getenv("COFFERDAM_TEST_E2B_KEY")
	if key == "" {
		t.Skip("set COFFERDAM_TEST_E2B_KEY, and COFFERDAM_TEST_E2B_DOMAIN if self-hosted, to spend a few minutes of real sandboxes")
	}
	driver, err := e2b.New(sandbox.NewSecret(key), &e2b.Options{Domain: os.Getenv("COFFERDAM_TEST_E2B_DOMAIN"), Dir: t.TempDir()})
	testkit.Must(t, err)
	sandboxtest.Run(t, driver)
	testkit.Contains(t, output(t, open(t, driver, sandbox.Spec{Tools: []string{"go", "npm"}}), shell("go version")), "go version go")
}

func TestBothCreateRoutes(t *testing.T) {
	for old, want := range map[bool][2]int{false: {2, 0}, true: {1, 2}} {
		t.Run(fmt.Sprint("old=", old), func(t *testing.T) {
			s := newServer(t)
			s.Old = old
			driver := s.Driver(nil)
			testkit.Must(t, try(t.Context(), driver, sandbox.Spec{}), try(t.Context(), driver, sandbox.Spec{}))
			testkit.Equal(t, [2]int{len(s.Log("POST /v2/sandboxes")), len(s.Log("POST /sandboxes"))}, want)
			testkit.ErrorSays(t, try(t.Context(), driver, sandbox.Spec{Template: "absent"}), "work_sandbox phase: ", "template 'absent' not found")
		})
	}
}

func TestALifetimeBeyondThePlanGetsThePlans(t *testing.T) {
	s := newServer(t)
	var logs strings.Builder
	driver := s.Driver(&e2b.Options{Logger: slog.New(slog.NewTextHandler(&logs, nil))})
	testkit.Must(t, try(t.Context(), driver, sandbox.Spec{Lifetime: 90 * time.Minute}))
	calls := s.Log("POST /v2/sandboxes")
	testkit.Contains(t, calls[0], `"timeout":5460`)
	testkit.Contains(t, calls[1], `"timeout":3600`)
	testkit.Contains(t, logs.String(), "level=WARN", "after=1h0m0s")
}

func TestSelfHostedIgnoresTemplatesAndUsesItsOwnHosts(t *testing.T) {
	s := newServer(t)
	s.Templates = map[string]string{"ours": ""}
	var hosts sync.Map
	edge := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hosts.Store(r.Host, true)
		s.ServeHTTP(w, r)
	}))
	t.Cleanup(edge.Close)
	driver, err := e2b.New(sandbox.NewSecret(e2btest.Key), &e2b.Options{Domain: "example.com", Template: "ours", CA: testkit.CA(edge), Dir: t.TempDir()})
	testkit.Must(t, err)
	driver.Transport().Proxy = nil
	driver.Transport().DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, edge.Listener.Addr().String())
	}
	box := open(t, driver, sandbox.Spec{Template: "claude"})
	cmd := shell("cat")
	cmd.Stdin = strings.NewReader("hello")
	testkit.Equal(t, output(t, box, cmd), "hello")
	for _, host := range []string{"api.example.com", "49983-" + s.Running()[0] + ".example.com"} {
		if _, called := hosts.Load(host); !called {
			t.Errorf("%s was not called", host)
		}
	}
}

func TestWaitsForRoom(t *testing.T) {
	s := newServer(t)
	var seen sync.Map
	s.Intercept = func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if _, again := seen.LoadOrStore(r.Method+r.URL.Path, true); again {
			next.ServeHTTP(w, r)
			return
		}
		// The cap on sandboxes does not say how long to wait.
		if r.URL.Path != "/v2/sandboxes" {
			w.Header().Set("Retry-After", "0")
		}
		e2btest.Refuse(w, http.StatusTooManyRequests, "no room")
	}
	cmd := shell("cat")
	cmd.Stdin, cmd.Network.Hosts = strings.NewReader("once"), []string{"example.test"}
	testkit.Equal(t, output(t, open(t, s.Driver(nil), sandbox.Spec{}), cmd), "once")
}

func TestAWaitBeyondPatienceIsRefusedAtOnce(t *testing.T) {
	s := newServer(t)
	intercept(s, "POST", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Retry-After", "86400")
		e2btest.Refuse(w, http.StatusTooManyRequests, "Rate limit exceeded")
	})
	testkit.ErrorSays(t, try(t.Context(), s.Driver(nil), sandbox.Spec{}), "no room within the limit of 10m0s", "Rate limit exceeded")
}

func TestSecretsAreNeitherLoggedNorKept(t *testing.T) {
	s := newServer(t)
	box := open(t, s.Driver(nil), sandbox.Spec{})
	const key = "made-up-key with 'quotes', $(touch x) and\na line break\n"
	var seen bytes.Buffer
	cmd := shell(`printf %s "$KEY"; cat; find /dev/shm -type f`)
	cmd.Secrets, cmd.Stdin, cmd.Data = map[string]sandbox.Secret{"KEY": sandbox.NewSecret(key)}, strings.NewReader("made-up-input"), &seen
	output(t, box, cmd)
	testkit.Equal(t, seen.String(), key+"made-up-input")

	// Nor after a command that never started.
	cmd.Dir = "absent"
	_, err := box.Run(t.Context(), cmd)
	testkit.ErrorSays(t, err, "absent")
	cmd.Dir, s.Intercept = "", refuseOnce("/process.Process/Start")
	_, err = box.Run(t.Context(), cmd)
	testkit.ErrorSays(t, err, "502")
	testkit.Equal(t, output(t, box, shell(`grep -rl 'made-[u]p' /dev/shm /tmp ..; true`)), "")
	testkit.Equal(t, strings.Contains(fmt.Sprint(s.Log("")), "made-up"), false)
}

func refuseOnce(path string) func(http.ResponseWriter, *http.Request, http.Handler) {
	var done atomic.Bool
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Path == path && !done.Swap(true) {
			e2btest.Refuse(w, http.StatusBadGateway, "no")
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

func TestNoProfileIsRead(t *testing.T) {
	s := newServer(t)
	s.Templates["base"] = `echo 'echo from a profile' | tee .profile .bash_profile .bashrc >/dev/null`
	box := open(t, s.Driver(nil), sandbox.Spec{})
	output(t, box, shell(`echo 'echo from a profile' | tee ~/.profile ~/.bash_profile`))
	testkit.Equal(t, output(t, box, shell("echo alone")), "alone\n")
}

func TestTheAllowListIsPerCommand(t *testing.T) {
	hello := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }
	allowed, storage := site(t, 2, hello), site(t, 3, hello)
	registry := site(t, 4, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, storage, http.StatusFound) })
	s := newServer(t, allowed, storage, registry)
	box := open(t, s.Driver(nil), sandbox.Spec{})
	hosts := sandbox.Network{Hosts: []string{strings.TrimPrefix(allowed, "http://")}}
	for _, c := range []struct {
		url     string
		network sandbox.Network
		reaches bool
	}{
		{allowed, sandbox.Network{}, false},
		{allowed, hosts, true},
		{storage, hosts, false},
		{allowed, sandbox.Network{}, false},
		{registry, sandbox.Network{Registries: []string{registry}}, false},
		{registry, sandbox.Network{Registries: []string{registry}, Samples: []string{registry + "/large.zip"}}, true},
	} {
		out, _ := box.Run(t.Context(), sandbox.Command{Args: []string{"curl", "-fsL", c.url}, Network: c.network})
		if (out.Text == "hello") != c.reaches {
			t.Errorf("%+v printed %q", c, out.Text)
		}
	}

	// A command does not run with the list of the one before it.
	intercept(s, "PUT", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		e2btest.Refuse(w, http.StatusBadRequest, "no")
	})
	for range 2 {
		_, err := box.Run(t.Context(), shell("true"))
		testkit.ErrorSays(t, err, "setting the sandbox's allow-list")
	}
}

func TestDestinations(t *testing.T) {
	got, err := e2b.Destinations(sandbox.Network{
		Hosts:      []string{"Git.example.test:443", "*.example.test", "192.0.2.7:8443", "[2001:db8::1]", "localhost:4000"},
		Registries: []string{"http://mirror.example.test/npm/"},
	})
	testkit.Must(t, err)
	testkit.Equal(t, got, []string{"git.example.test", "*.example.test", "192.0.2.7", "2001:db8::1", "127.0.0.1", "mirror.example.test"})
	for host, want := range map[string]string{"git.example.test:8443": "ports 80 and 443 only", "169.254.0.1": "metadata", "0.0.0.0": "cannot be allowed"} {
		_, err := e2b.Destinations(sandbox.Network{Hosts: []string{host}})
		testkit.ErrorSays(t, err, want)
	}
}

func TestGoIsInstalledWhereItIsMissing(t *testing.T) {
	testkit.Need(t, "python3")
	var archive bytes.Buffer
	zipped := zip.NewWriter(&archive)
	for name, content := range map[string]string{"bin/go": "#!/bin/sh\ncat \"${0%/*}/../src/go.mod\"", "pkg/tool/compile": "", "src/_go.mod": "module std"} {
		f, err := zipped.Create("golang.org/toolchain@v0.0.1-go1.26.0.linux-" + runtime.GOARCH + "/" + name)
		testkit.Must(t, err)
		_, _ = io.WriteString(f, content)
	}
	testkit.Must(t, zipped.Close())
	storage := site(t, 3, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive.Bytes()) })
	proxy := site(t, 2, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, storage, http.StatusFound) })
	s := newServer(t, proxy, storage)
	s.Templates["base"] = `ln -s /usr/bin/* bin; rm -f bin/go; PATH=$HOME/bin`
	driver := s.Driver(&e2b.Options{GoURL: proxy + "/go.zip"})
	driver.UsePathAlone()
	testkit.Equal(t, output(t, open(t, driver, sandbox.Spec{Tools: []string{"go", "git", "go"}}), shell("go")), "module std")
	testkit.ErrorSays(t, try(t.Context(), driver, sandbox.Spec{Tools: []string{"go", "no-such-tool"}}), "the template base lacks no-such-tool; name one")
}

func TestToolchainURL(t *testing.T) {
	for proxies, want := range map[string]string{
		"https://user:pw@mirror.example.test/go/,direct": "https://mirror.example.test/go", "mirror.example.test|direct": "https://mirror.example.test", "direct": "", "off": "",
	} {
		got, err := e2b.ToolchainURL(proxies, "go1.26.8 X:boringcrypto", "arm64")
		if want == "" {
			testkit.ErrorSays(t, err, "GOPROXY")
		} else {
			testkit.Equal(t, got, want+"/golang.org/toolchain/@v/v0.0.1-go1.26.8.linux-arm64.zip")
		}
	}
}

func TestReapsOnlyWhatAKilledWorkerLeft(t *testing.T) {
	if dir := os.Getenv("DOOMED_WORKER"); dir != "" {
		driver, err := e2b.New(sandbox.NewSecret(e2btest.Key), &e2b.Options{APIURL: os.Getenv("E2B_API_URL"), SandboxURL: os.Getenv("E2B_API_URL"), Dir: dir})
		testkit.Must(t, err)
		cmd := shell("echo started; sleep 600")
		cmd.Stream = os.Stdout
		t.Fatal(output(t, open(t, driver, sandbox.Spec{}), cmd))
	}
	s, dir := newServer(t), t.TempDir()
	// The list comes one to a page, and unfiltered.
	intercept(s, "GET /v2/sandboxes", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.URL.RawQuery = "limit=1&nextToken=" + r.URL.Query().Get("nextToken")
		next.ServeHTTP(w, r)
	})
	open(t, s.Driver(nil), sandbox.Spec{})
	open(t, s.Driver(&e2b.Options{Dir: dir}), sandbox.Spec{})
	others := s.Running()

	worker := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+t.Name())
	worker.Env = append(s.Env(), "DOOMED_WORKER="+dir)
	out, err := worker.StdoutPipe()
	testkit.Must(t, err, worker.Start())
	line, _ := bufio.NewReader(out).ReadString('\n')
	testkit.Equal(t, line, "started\n")
	reaper := s.Driver(&e2b.Options{Dir: dir})
	testkit.Must(t, reaper.Reap(t.Context()))
	testkit.Equal(t, len(s.Running()), 3)
	testkit.Must(t, worker.Process.Kill())
	_ = worker.Wait()
	testkit.Must(t, reaper.Reap(t.Context()))
	testkit.Equal(t, s.Running(), others)
}

func TestAKillThatFailsIsLeftForTheReaper(t *testing.T) {
	s := newServer(t)
	driver := s.Driver(nil)
	intercept(s, "DELETE", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		e2btest.Refuse(w, http.StatusForbidden, "no")
	})
	testkit.ErrorSays(t, try(t.Context(), driver, sandbox.Spec{}), "work_sandbox_teardown phase: ")
	s.Intercept = nil
	testkit.Must(t, driver.Reap(t.Context()))
	testkit.Equal(t, s.Running(), nil)
}

func TestBuild(t *testing.T) {
	s := newServer(t)
	driver := s.Driver(nil)
	template := e2b.Template{
		Name: "mine", Image: "python:3.13", Files: map[string][]byte{"greet": []byte("#!/bin/sh\ncat \"$(readlink \"$0\").txt\"")},
		Commands: [][]string{{"chmod", "+x", "greet"}, {"sh", "-c", `printf %s "$0" >greet.txt`, "it's $(text)"}}, Programs: []string{"greet"},
	}
	testkit.Must(t, driver.Build(t.Context(), template))
	testkit.Equal(t, output(t, open(t, driver, sandbox.Spec{Template: "mine"}), shell("greet")), "it's $(text)")

	template.Commands = [][]string{{"sh", "-c", "echo cannot import; exit 1"}}
	testkit.ErrorSays(t, driver.Build(t.Context(), template), `the build ended as "error"`, "cannot import")
	testkit.Equal(t, len(s.Log("PUT /storage")), 1)
}

func TestBadOptionsAreRefused(t *testing.T) {
	for want, opts := range map[string]e2b.Options{
		"bare domain": {Domain: "https://e2b.example.test"}, "https URL": {APIURL: "http://e2b.example.test"}, "a path": {SandboxURL: "https://e2b.example.test/x"},
	} {
		_, err := e2b.New(sandbox.NewSecret(e2btest.Key), &opts)
		testkit.ErrorSays(t, err, want)
	}
	_, err := e2b.New(sandbox.Secret{}, nil)
	testkit.ErrorSays(t, err, "needs an API key")
}
