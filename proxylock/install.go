package proxylock

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/sandbox"
)

// Program is where the install plan leaves LiteLLM, from the workspace.
const Program = "venv/bin/litellm"

// Python is the one tool that a sandbox needs for the install plan and for [Measure].
const Python = "python3"

const describeRuntime = `import platform, sys, sysconfig
musl = "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "")
python, machine = "%d.%d" % sys.version_info[:2], platform.machine()
`

// Plan is how a lock is installed, by a run or into a template: write the
// files, then run the steps in order, all in one empty directory.
type Plan struct {
	// Python is the version that an image for the plan must have.
	Python string
	Files  map[string][]byte
	Steps  []Step
}

// Step is one command of a [Plan].
type Step struct {
	Args []string
	// Downloads says that it reads from the package index.
	Downloads bool
}

// Plan returns the install: a check of the runtime, pip with nothing to
// resolve, and an import of the proxy, so that a bad set fails here and not at a health check.
func (l *Lock) Plan() Plan {
	const checkRuntime = describeRuntime + `if [python, machine] != sys.argv[1:]:
    sys.exit("the lock is for Python %s on %s, and this sandbox has Python %s on %s; lock it again with: cofferdam proxy lock --measure" % (*sys.argv[1:], python, machine))`
	runtime := l.recipe.Runtime
	return Plan{
		Python: runtime.Python,
		Files:  map[string][]byte{"requirements.txt": []byte(l.String())},
		Steps: []Step{
			{Args: []string{Python, "-c", checkRuntime, runtime.Python, runtime.Machine}},
			{Args: []string{Python, "-m", "venv", "venv"}},
			{Args: strings.Fields("venv/bin/python -m pip install --no-deps --require-hashes --no-cache-dir --disable-pip-version-check -q -r requirements.txt"), Downloads: true},
			{Args: []string{"venv/bin/python", "-c", "import litellm.proxy.proxy_server"}},
		},
	}
}

// offline keeps the import of LiteLLM from fetching its list of prices.
const offline = "LITELLM_LOCAL_MODEL_COST_MAP"

// Commands returns the steps as whole command lines, for the build of an image.
func (p Plan) Commands(ctx context.Context, from Index) (commands [][]string, err error) {
	address, err := from.address(ctx)
	for _, s := range p.Steps {
		commands = append(commands, append([]string{"env", offline + "=True", "PIP_INDEX_URL=" + address}, s.Args...))
	}
	return commands, err
}

// Install carries the plan out in a sandbox, as the step "proxy_install".
func (l *Lock) Install(ctx context.Context, box *sandbox.Sandbox, from Index) error {
	const step, limit = "proxy_install", 10 * time.Minute
	plan := l.Plan()
	if err := box.WriteFiles(ctx, step, plan.Files); err != nil {
		return err
	}
	for _, s := range plan.Steps {
		cmd := sandbox.Command{Step: step, Args: s.Args, Timeout: limit, Env: map[string]string{offline: "True"}}
		if s.Downloads {
			var err error
			if cmd.Env["PIP_INDEX_URL"], cmd.Network, err = from.reach(ctx, l.pins[0].name); err != nil {
				return &sandbox.PhaseError{Step: step, Err: err}
			}
		}
		if _, err := box.Run(ctx, cmd); err != nil {
			return err
		}
	}
	return nil
}

// Measure opens a sandbox, and reads its runtime.
func Measure(ctx context.Context, driver sandbox.Driver) (r Runtime, err error) {
	const script = describeRuntime + `print(python, machine, machine + "-unknown-linux-" + ("musl" if musl else "gnu"))`
	err = sandbox.With(ctx, driver, sandbox.Spec{Name: "proxy", Tools: []string{Python}}, nil, func(box *sandbox.Sandbox) error {
		var out strings.Builder
		if _, err := box.Run(ctx, sandbox.Command{Step: "measure", Args: []string{Python, "-c", script}, Data: &out, MaxData: 1000, Timeout: time.Minute}); err != nil {
			return err
		}
		_, err := fmt.Sscan(out.String(), &r.Python, &r.Machine, &r.Platform)
		return err
	})
	return r, err
}
