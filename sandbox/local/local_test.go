package local_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/local"
	"github.com/cofferdam/cofferdam/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	driver := testkit.Driver(t, nil)
	sandboxtest.Run(t, driver)
	sandboxtest.RunNetwork(t, driver)
}

// The driver takes another path for root, so root tests both.
func TestAsAnOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests already run as an ordinary user")
	}
	dir, err := os.MkdirTemp("", "ordinary") //nolint:usetesting // another user cannot enter t.TempDir
	testkit.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	self, err := os.ReadFile("/proc/self/exe")
	testkit.Must(t, err, os.WriteFile(dir+"/test", self, 0o755), os.Chown(dir, 4321, 4321))

	cmd := exec.CommandContext(t.Context(), dir+"/test", "-test.run=Conformance|Host|Killed", "-test.v")
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "TMPDIR=" + dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 4321, Gid: 4321}}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: TestConformance ") {
		t.Errorf("%v\n%s", err, out)
	}
}

func run(t *testing.T, driver sandbox.Driver, tools []string, cmd sandbox.Command) (out sandbox.Output, err error) {
	t.Helper()
	err = sandbox.With(t.Context(), driver, sandbox.Spec{Tools: tools}, nil, func(s *sandbox.Sandbox) error {
		out, err = s.Run(t.Context(), cmd)
		return err
	})
	return out, err
}

func TestHostIsOutOfReach(t *testing.T) {
	const script = `
		env | cut -d= -f1 | grep -vx -e SHLVL -e _ | sort | xargs
		grep -E '^(Cap(Eff|Prm|Inh|Amb)|NoNewPrivs)' /proc/self/status | cut -f2 | xargs
		for dir in / /usr /usr/bin /etc /run/cofferdam/bin; do touch "$dir/x" 2>/dev/null && echo "wrote to $dir"; done
		chmod 666 /dev/null 2>/dev/null && echo "owns /dev/null"
		for path in /root /home /var /etc/shadow /etc/resolv.conf /etc/ssl/private; do test -e $path && echo "sees $path"; done
		for kind in user pid net ipc mnt; do readlink /proc/self/ns/$kind; done`
	out, err := run(t, testkit.Driver(t, nil), nil, sandbox.Command{Args: []string{"sh", "-c", script}})
	testkit.Must(t, err)
	if want := "HOME PATH PWD\n" + strings.Repeat("0000000000000000 ", 4) + "1\nuser:["; !strings.HasPrefix(out.Text, want) {
		t.Errorf("got\n%s\nwant it to begin\n%s", out.Text, want)
	}
	for _, kind := range []string{"user", "pid", "net", "ipc", "mnt"} {
		if ours, err := os.Readlink("/proc/self/ns/" + kind); err != nil || strings.Contains(out.Text, ours) {
			t.Errorf("the %s namespace is shared with the worker (%v)", kind, err)
		}
	}
}

func TestSecretIsOnNoHostCommandLine(t *testing.T) {
	const key = "made-up-key-for-ps"
	reader, writer := io.Pipe()
	stdin, release := io.Pipe()
	go func() {
		defer func() { _ = release.Close() }()
		_, _ = reader.Read(make([]byte, 100))
		lines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		for _, name := range lines {
			if line, _ := os.ReadFile(name); strings.Contains(string(line), key) {
				t.Errorf("%s holds the secret", name)
			}
		}
	}()
	_, err := run(t, testkit.Driver(t, nil), nil, sandbox.Command{
		Args: []string{"sh", "-c", "echo started; cat"}, Stdin: stdin, Data: writer,
		Secrets: map[string]sandbox.Secret{"KEY": sandbox.NewSecret(key)},
	})
	testkit.Must(t, err)
}

func TestToolchainsUnderTheHome(t *testing.T) {
	testkit.Need(t, "node")
	node, err := exec.CommandContext(t.Context(), "node", "-p", "process.execPath").Output()
	testkit.Must(t, err)
	binary, err := os.ReadFile(strings.TrimSpace(string(node)))
	testkit.Must(t, err)
	home := t.TempDir()
	const install = ".local/share/mise/installs/node/20"
	testkit.Write(t, home, testkit.Files{
		".npmrc":               "//registry.example.test/:_authToken=made-up",
		install + "/etc/npmrc": "//registry.example.test/:_authToken=made-up",
		install + "/bin/node":  string(binary),
		install + "/lib/node_modules/npm/bin/npm-cli.js": "#!/usr/bin/env node\nconsole.log('npm on', process.execPath)",
		"shims/node":      fmt.Sprintf("#!/bin/sh\nexec %s/%s/bin/node \"$@\"", home, install),
		"shims/npm":       "#!/bin/sh\nexit 1",
		".local/bin/lone": "#!/bin/sh\necho lone",
		".local/lib/mine": "private",
	})
	testkit.Must(t, os.Chmod(filepath.Join(home, install, "bin/node"), 0o755))
	t.Setenv("HOME", home)
	t.Setenv("PATH", home+"/shims:"+home+"/.local/bin:"+os.Getenv("PATH"))

	const script = `npm; lone; cd "$1"; find . -type f | sort; touch "$2/lib/x" 2>/dev/null || echo read-only`
	out, err := run(t, testkit.Driver(t, nil), []string{"node", "npm", "lone"}, sandbox.Command{Args: []string{"sh", "-c", script, "sh", home, install}})
	testkit.Must(t, err)
	testkit.Equal(t, out.Text, fmt.Sprintf(
		"npm on %s/%s/bin/node\nlone\n./.local/bin/lone\n./%[2]s/bin/node\n./%[2]s/lib/node_modules/npm/bin/npm-cli.js\nread-only\n", home, install))
}

func TestNeverRunsUnsandboxed(t *testing.T) {
	bin := t.TempDir()
	ran := filepath.Join(bin, "ran")
	touch := sandbox.Command{Args: []string{"touch", ran}}
	driver := testkit.Driver(t, nil)

	testkit.Write(t, bin, testkit.Files{"bwrap": "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"})
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	_, err := run(t, driver, nil, touch)
	testkit.ErrorSays(t, err, "work_sandbox phase: bubblewrap could not set up the sandbox: bwrap: setting up uid map")

	t.Setenv("PATH", t.TempDir())
	_, err = run(t, driver, nil, touch)
	testkit.ErrorSays(t, err, "work_sandbox phase: bwrap is not on PATH; install the bubblewrap package")
	if _, err := os.Stat(ran); err == nil {
		t.Error("the command ran on the host")
	}
}

func TestKilledWorkerLeavesNothing(t *testing.T) {
	if dir := os.Getenv("DOOMED_WORKER"); dir != "" {
		_, err := run(t, testkit.Driver(t, &local.Options{Dir: dir}), nil, sandbox.Command{
			Args: []string{"sh", "-c", "exec 9>held; flock 9; echo started; sleep 600"}, Stream: os.Stdout,
		})
		t.Fatal(err)
	}
	dir := t.TempDir()
	worker := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+t.Name())
	worker.Env = append(os.Environ(), "DOOMED_WORKER="+dir)
	output, err := worker.StdoutPipe()
	testkit.Must(t, err, worker.Start())
	line, _ := bufio.NewReader(output).ReadString('\n')
	testkit.Equal(t, line, "started\n")
	sweep := func() (left []string) {
		driver, err := local.New(&local.Options{Dir: dir})
		testkit.Must(t, err)
		_, err = run(t, driver, nil, sandbox.Command{Args: []string{"true"}})
		testkit.Must(t, err)
		left, _ = filepath.Glob(dir + "/*/work/held")
		return left
	}

	held := sweep()
	if len(held) != 1 {
		t.Fatal("a live worker's sandbox was removed")
	}
	testkit.Must(t, worker.Process.Kill())
	_ = worker.Wait()
	// The lock comes free only when the command has died.
	testkit.Must(t, exec.CommandContext(t.Context(), "flock", "-w", "60", held[0], "true").Run())
	if left := sweep(); len(left) != 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestGoesThroughTheOperatorsProxy(t *testing.T) {
	site := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, strings.Repeat("1", 40)+"\trefs/heads/main\n")
	}))
	defer site.Close()
	var tunnels atomic.Int32
	corporate := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Host != site.Listener.Addr().String() || r.Header.Get("Proxy-Authorization") != "Basic dXNlcjptYWRlLXVw" {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		tunnels.Add(1)
		server, _ := new(net.Dialer).DialContext(r.Context(), "tcp", r.Host)
		client, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
		_, _ = io.Copy(client, server)
		_ = client.Close()
	}))
	defer corporate.Close()
	via := &url.URL{Scheme: "http", Host: corporate.Listener.Addr().String(), User: url.UserPassword("user", "made-up")}
	driver := testkit.Driver(t, &local.Options{Proxy: http.ProxyURL(via), CA: testkit.CA(site)})

	for _, network := range []sandbox.Network{{Hosts: []string{site.Listener.Addr().String()}}, {Registries: []string{site.URL}}} {
		before := tunnels.Load()
		out, err := run(t, driver, []string{"git"}, sandbox.Command{Args: []string{"git", "ls-remote", "--heads", site.URL}, Network: network})
		if err != nil || !strings.Contains(out.Text, "refs/heads/main") || tunnels.Load() == before {
			t.Errorf("%+v: printed %q, error %v, tunnels %d", network.Hosts, out.Text, err, tunnels.Load()-before)
		}
	}
}
