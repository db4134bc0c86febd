package container_test

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/sandbox"
	"github.com/cofferdam/cofferdam/sandbox/container"
	"github.com/cofferdam/cofferdam/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newDriver(t *testing.T, image testkit.Image, opts container.Options) *container.Driver {
	t.Helper()
	opts.Engine, opts.Image, opts.RunArgs = cmp.Or(opts.Engine, "podman"), image.Name, image.RunArgs
	driver, err := container.New(&opts)
	testkit.Must(t, err)
	return driver
}

func run(ctx context.Context, driver sandbox.Driver, cmd sandbox.Command, tools ...string) (out sandbox.Output, err error) {
	err = sandbox.With(ctx, driver, sandbox.Spec{Tools: tools}, nil, func(s *sandbox.Sandbox) error {
		out, err = s.Run(ctx, cmd)
		return err
	})
	return out, err
}

func shell(script string) sandbox.Command { return sandbox.Command{Args: []string{"sh", "-c", script}} }

func containersOf(t *testing.T, image testkit.Image) []string {
	return strings.Fields(testkit.Podman(t, "ps", "--all", "--format={{.Names}}", "--filter=ancestor="+image.Name))
}

// whenItPrints calls look while the command runs.
type whenItPrints func()

func (f whenItPrints) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestConformance(t *testing.T) {
	driver := newDriver(t, testkit.NewImage(t), container.Options{})
	sandboxtest.Run(t, driver)
	sandboxtest.RunNetwork(t, driver)
}

func TestConfinement(t *testing.T) {
	driver := newDriver(t, testkit.NewImage(t), container.Options{MemoryMiB: 200, MaxProcesses: 64})
	out, err := run(t.Context(), driver, shell(`id -u
		env | cut -d= -f1 | grep -vx -e SHLVL -e _ | sort | xargs
		grep -E '^(Cap(Eff|Prm|Inh|Amb|Bnd)|NoNewPrivs)' /proc/self/status | cut -f2 | xargs
		ls /sys/class/net
		for dir in / /etc /usr; do touch "$dir/x" 2>/dev/null && echo "wrote to $dir"; done
		for secret in environ mem fd/0; do (exec </proc/1/$secret) 2>/dev/null && echo "read $secret of the first process"; done
		for signal in TERM INT HUP QUIT STOP KILL; do kill -$signal 1; done; sleep 0.1
		(head -c 400m /dev/zero | tail) >/dev/null 2>&1 && echo "had 400 MiB"
		(for i in $(seq 80); do sleep 600 & done) >/dev/null 2>&1 && echo "had 80 processes"
		true`))
	testkit.Must(t, err)
	testkit.Equal(t, out.Text, "1000\nHOME PATH PWD\n"+strings.Repeat("0000000000000000 ", 5)+"1\nlo\n")
}

func TestTheEngineSeesNoSecret(t *testing.T) {
	const key, token, password = "made-up-key-for-ps", "made-up-token-of-the-worker", "made-up-proxy-password"
	t.Setenv("REMEDIATION_GITHUB_TOKEN", token)
	t.Setenv("https_proxy", "http://user:"+password+"@127.0.0.1:9")
	image := testkit.NewImage(t)
	stdin, release := io.Pipe()
	cmd := shell("echo started; cat")
	cmd.Stdin, cmd.Secrets = stdin, map[string]sandbox.Secret{"KEY": sandbox.NewSecret(key)}
	cmd.Data = whenItPrints(func() {
		defer func() { _ = release.Close() }()
		name := containersOf(t, image)[0]
		seen := testkit.Podman(t, "inspect", name)
		testkit.Contains(t, seen, `"cofferdam.sandbox": "work"`, `"Type": "none"`)
		lines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		for _, file := range lines {
			line, _ := os.ReadFile(file)
			if seen += string(line); strings.Contains(string(line), name) {
				environ, _ := os.ReadFile(filepath.Join(file, "../environ"))
				seen += strings.ReplaceAll(string(environ), password, "")
			}
		}
		for _, secret := range []string{key, token, password} {
			if strings.Contains(seen, secret) {
				t.Errorf("%s can be seen", secret)
			}
		}
	})
	_, err := run(t.Context(), newDriver(t, image, container.Options{}), cmd)
	testkit.Must(t, err)
}

func TestAContainerThatDiesIsAnError(t *testing.T) {
	image := testkit.NewImage(t)
	cmd := shell("echo started; sleep 600")
	cmd.Stream = whenItPrints(sync.OnceFunc(func() { testkit.Podman(t, "kill", containersOf(t, image)[0]) }))
	_, err := run(t.Context(), newDriver(t, image, container.Options{}), cmd)
	testkit.ErrorSays(t, err, "sh phase: the container ended before the command did", "exit status 137")
}

func TestKilledWorkerLeavesNothing(t *testing.T) {
	if words := strings.Fields(os.Getenv("DOOMED_WORKER")); len(words) > 0 {
		cmd := shell("echo started; sleep 600")
		cmd.Stream = os.Stdout
		_, err := run(t.Context(), newDriver(t, testkit.Image{Name: words[0], RunArgs: words[1:]}, container.Options{}), cmd)
		t.Fatal(err)
	}
	image := testkit.NewImage(t)
	worker := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+t.Name())
	worker.Env = append(os.Environ(), "DOOMED_WORKER="+image.Name+" "+strings.Join(image.RunArgs, " "))
	output, err := worker.StdoutPipe()
	testkit.Must(t, err, worker.Start())
	line, _ := bufio.NewReader(output).ReadString('\n')
	testkit.Equal(t, line, "started\n")
	testkit.Must(t, newDriver(t, image, container.Options{}).Reap(t.Context()))
	testkit.Equal(t, len(containersOf(t, image)), 1)
	testkit.Must(t, worker.Process.Kill())
	_ = worker.Wait()
	testkit.Eventually(t, func() bool { return len(containersOf(t, image)) == 0 })
}

func TestReapTakesOnlyOursThatAreOverdue(t *testing.T) {
	image := testkit.NewImage(t)
	past, future := time.Now().Unix()-1, time.Now().Unix()+3600
	create := func(name string, end int64, label string) string {
		name = fmt.Sprint(name, "-", end)
		testkit.Podman(t, "create", "--runtime=runc", "--name="+name, "--label="+label, image.Name, "true")
		return name
	}
	create("cofferdam-overdue", past, "cofferdam.sandbox=work")
	others := []string{create("cofferdam-in-time", future, "cofferdam.sandbox=work"), create("cofferdam-unlabelled", past, "other=1")}
	testkit.Must(t, newDriver(t, image, container.Options{}).Reap(t.Context()))
	testkit.Equal(t, containersOf(t, image), others)
	testkit.Podman(t, append([]string{"rm"}, others...)...)
}

func TestFaultsSayWhatToDo(t *testing.T) {
	image, dir := testkit.NewImage(t), t.TempDir()
	testkit.Write(t, dir, testkit.Files{"docker": "#!/bin/sh\necho 'Cannot connect to the Docker daemon' >&2; exit 1"})
	for want, driver := range map[string]*container.Driver{
		"no container engine answers\n" + dir + "/docker ps: exit status 1: Cannot connect": newDriver(t, image, container.Options{Engine: dir + "/docker"}),
		"the image is not there; pull or build it":                                          newDriver(t, testkit.Image{Name: "localhost/absent"}, container.Options{}),
		"the container did not start: podman run: exit status 125: Error: unknown flag":     newDriver(t, testkit.Image{Name: image.Name, RunArgs: []string{"--nonsense"}}, container.Options{}),
		"was not built with CGO_ENABLED=0 GOOS=linux":                                       newDriver(t, image, container.Options{Init: dir + "/docker"}),
		"lacks no-such-tool; name one of your own":                                          newDriver(t, image, container.Options{}),
	} {
		_, err := run(t.Context(), driver, shell("true"), "git", "no-such-tool")
		testkit.ErrorSays(t, err, "work_sandbox phase: ", want)
	}
}

func TestAFailedFirstOpenIsTriedAgain(t *testing.T) {
	program := t.TempDir() + "/init"
	driver := newDriver(t, testkit.NewImage(t), container.Options{Init: program})
	_, err := run(t.Context(), driver, shell("true"))
	testkit.ErrorSays(t, err, "no such file")
	testkit.Must(t, os.Rename(testkit.Build(t, "cmd/cofferdam-init"), program))
	_, err = run(t.Context(), driver, shell("true"))
	testkit.Must(t, err)
}

func TestTeardownLeavesRemovalToTheEngine(t *testing.T) {
	image, dir := testkit.NewImage(t), t.TempDir()
	// Like Docker, it refuses to remove a container that is on its way out.
	testkit.Write(t, dir, testkit.Files{"engine": `#!/bin/sh
if [ "$1" = rm ]; then echo >>"$0.refused"; (sleep 1; podman "$@") >/dev/null 2>&1 & echo "removal is already in progress" >&2; exit 1; fi
exec podman "$@"`})
	driver := newDriver(t, image, container.Options{Engine: dir + "/engine"})
	for range 8 {
		_, err := run(t.Context(), driver, shell("echo hello"))
		testkit.Must(t, err)
	}
	if _, err := os.Stat(dir + "/engine.refused"); err == nil {
		t.Error("an ordinary close had to force a removal")
	}
	testkit.Podman(t, "create", "--runtime=runc", "--name=cofferdam-leaving-1", "--label=cofferdam.sandbox=work", image.Name, "true")
	testkit.Must(t, driver.Reap(t.Context()))
}

// The Dockerfile's base cannot be pulled in a test, so a build here only tags the test's image.
func TestTheImageIsBuiltOnce(t *testing.T) {
	image, dir := testkit.NewImage(t), t.TempDir()
	testkit.Write(t, dir, testkit.Files{"docker": "#!/bin/sh\nexit 1", "podman": fmt.Sprintf(`#!/bin/sh
if [ "$1" = build ]; then echo "${3#--tag=}" >%[1]s/tag; exec cat "$4/Dockerfile" >>%[1]s/built; fi
for arg; do shift; [ "$arg" != "$(cat %[1]s/tag 2>/dev/null || echo none)" ] || arg=%[2]s; set -- "$@" "${arg#cofferdam-sandbox:}"; done
PATH=${PATH#*:} exec podman "$@"`, dir, image.Name)})
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	for range 2 {
		driver, err := container.New(&container.Options{RunArgs: image.RunArgs})
		testkit.Must(t, err)
		_, err = run(t.Context(), driver, shell("true"))
		testkit.Must(t, err)
	}
	built, err := os.ReadFile(dir + "/built")
	shipped, shippedErr := os.ReadFile("Dockerfile")
	testkit.Must(t, err, shippedErr)
	testkit.Equal(t, string(built), string(shipped))
}
