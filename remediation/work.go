package remediation

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/internal/gitrepo"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

const (
	// upgradeTimeout bounds one command of a package manager.
	upgradeTimeout = 15 * time.Minute
	// maxEvidence is how much of a command's output an agent is shown.
	maxEvidence = 8000
	// worthLeavingOut is how many files take as long to check out as it takes to leave them out.
	worthLeavingOut = 1000
)

func (s *Source) workSpec(spec sandbox.Spec) sandbox.Spec {
	spec.Name, spec.Tools, spec.Lifetime = "work", append([]string{"git"}, spec.Tools...), cmp.Or(spec.Lifetime, s.fixer.opts.Timeout)
	return spec
}

// inWorkSandbox opens a new one, for one use.
func (s *Source) inWorkSandbox(ctx context.Context, spec sandbox.Spec, use func(*sandbox.Sandbox) error) error {
	s.spares.take(ctx, "")
	return sandbox.With(ctx, s.fixer.sandboxes, s.workSpec(spec), s.sandboxOptions(), use)
}

func (s *Source) extract(ctx context.Context, box *sandbox.Sandbox, on revision) (tree.Patch, error) {
	patch, err := on.git.Changes(ctx, box, s.fixer.opts.Gate.MaxFiles, s.fixer.opts.Gate.MaxBytes)
	// A build leaves its program in the tree, and not every project ignores it.
	maps.DeleteFunc(patch, func(name string, file tree.File) bool {
		return on.files[name].Mode == "" && file.Mode == tree.Executable && bytes.HasPrefix(file.Data, []byte("\x7fELF"))
	})
	return patch, inStep(ctx, "extract", err)
}

// applyPlan carries a plan out in a work sandbox, which is a new one unless the plan runs no code.
func (s *Source) applyPlan(ctx context.Context, t target, plan ecosystem.Plan) (patch tree.Patch, err error) {
	tools, err := t.driver.Toolchain(ctx)
	if err != nil {
		return nil, inStep(ctx, "plan", err)
	}
	on, err := s.narrow(ctx, plan.Only)
	if err != nil {
		return nil, inStep(ctx, "checkout", err)
	} else if on.git != s.git {
		defer on.git.Close()
	}
	spec := sandbox.Spec{Tools: tools.Tools, OptionalTools: tools.OptionalTools}
	if !plan.RunsNoCode {
		err = s.inWorkSandbox(ctx, spec, func(box *sandbox.Sandbox) error {
			patch, err = s.applyIn(ctx, box, on, plan, false)
			return err
		})
		return patch, err
	}

	wanted, timeout := "", s.fixer.opts.Timeout
	if plan.Checkout {
		wanted = on.git.Base
	}
	box, isUsed := s.spares.take(ctx, t.driver.Name())
	if isUsed {
		err = inStep(ctx, "checkout", gitrepo.Clean(ctx, box.Sandbox, wanted != "" && box.checkout == wanted))
	} else {
		box, spec.Lifetime = spare{ecosystem: t.driver.Name(), until: time.Now().Add(timeout)}, max(timeout, 2*timeout)
		if box.Sandbox, err = sandbox.Open(ctx, s.fixer.sandboxes, s.workSpec(spec), s.sandboxOptions()); err != nil {
			return nil, err
		}
	}
	if err == nil {
		patch, err = s.applyIn(ctx, box.Sandbox, on, plan, box.checkout == wanted)
	}
	if err != nil {
		return nil, errors.Join(err, box.Close(ctx))
	}
	box.checkout = wanted
	s.spares.put(box)
	return patch, nil
}

// narrow returns the base with only the files that a plan needs, where that is worth the while.
func (s *Source) narrow(ctx context.Context, needs func(path string) bool) (on revision, err error) {
	if on = s.revision; needs == nil {
		return on, nil
	}
	kept := s.files.Paths(func(name string) bool {
		return needs(name) || path.Base(name) == ".gitignore" || !s.files[name].IsRegular()
	})
	if len(s.files)-len(kept) >= worthLeavingOut {
		on.git, err = s.git.Narrow(ctx, s.files, kept)
	}
	return on, err
}

func (s *Source) applyIn(ctx context.Context, box *sandbox.Sandbox, on revision, plan ecosystem.Plan, isCheckedOut bool) (tree.Patch, error) {
	if plan.Checkout && !isCheckedOut {
		if err := on.git.Checkout(ctx, box); err != nil {
			return nil, inStep(ctx, "checkout", err)
		}
	}
	returned, err := plan.Apply(ctx, workspace{box, s.fixer.opts.AllowHosts})
	if err != nil {
		return nil, inStep(ctx, "upgrade", err)
	}
	patch := tree.Patch{}
	if plan.Checkout {
		if patch, err = s.extract(ctx, box, on); err != nil {
			return nil, err
		}
	}
	maps.Copy(patch, returned)
	return patch, nil
}

// workspace implements [ecosystem.Workspace].
type workspace struct {
	box   *sandbox.Sandbox
	hosts []string
}

func (w workspace) Run(ctx context.Context, cmd sandbox.Command) error {
	cmd.Step, cmd.Timeout = cmp.Or(cmd.Step, "upgrade"), cmp.Or(cmd.Timeout, upgradeTimeout)
	if len(cmd.Network.Registries) > 0 {
		cmd.Network.Hosts = slices.Concat(cmd.Network.Hosts, w.hosts)
	}
	_, err := w.box.Run(ctx, cmd)
	return err
}

func (w workspace) Write(ctx context.Context, files map[string][]byte) error {
	return w.box.WriteFiles(ctx, "upgrade", files)
}

func (w workspace) Read(ctx context.Context, path string) ([]byte, error) {
	return w.box.ReadFile(ctx, "upgrade", path)
}

// toolchain is what a check command or an agent gets: that of each ecosystem
// that the repository has and this machine can serve, and the operator's extras.
func (s *Source) toolchain(ctx context.Context, t target) (ecosystem.Toolchain, error) {
	opts := s.fixer.opts
	const ownServers = "localhost,127.0.0.1"
	all := ecosystem.Toolchain{
		Tools: slices.Clone(opts.Tools), Network: sandbox.Network{Hosts: opts.AllowHosts},
		Env: map[string]string{"CI": "true", "NO_PROXY": ownServers, "no_proxy": ownServers}, Home: map[string]string{},
	}
	for _, driver := range opts.Ecosystems {
		if len(s.files.Paths(func(name string) bool { return driver.Role(name) == ecosystem.Manifest })) == 0 {
			continue
		}
		own, err := driver.Toolchain(ctx)
		if err != nil && driver.Name() == t.driver.Name() {
			return all, inStep(ctx, "plan", err)
		}
		all.Tools, all.Network = append(all.Tools, own.Tools...), all.Network.With(own.Network)
		all.OptionalTools = append(all.OptionalTools, own.OptionalTools...)
		maps.Copy(all.Env, own.Env)
		maps.Copy(all.Home, own.Home)
	}
	return all, nil
}

// furnish gives a work sandbox the toolchain's files, and a revision with a patch on it.
func furnish(ctx context.Context, box *sandbox.Sandbox, tools ecosystem.Toolchain, on revision, patch tree.Patch) error {
	for name, content := range tools.Home {
		write := sandbox.Command{Step: "checkout", Args: []string{"sh", "-ec", `cat >"$HOME/$1"`, "sh", name}, Stdin: strings.NewReader(content)}
		if _, err := box.Run(ctx, write); err != nil {
			return err
		}
	}
	err := on.git.Checkout(ctx, box)
	if err == nil && len(patch) > 0 {
		err = on.git.Apply(ctx, box, patch)
	}
	return inStep(ctx, "checkout", err)
}

// check runs the check command, if there is one, on a proposal and nothing else:
// the sandbox is new. If it passes, what it changed joins the patch.
func (s *Source) check(ctx context.Context, t target, on revision, p *Proposal) error {
	command := s.fixer.opts.CheckCommand
	if command == "" {
		return nil
	}
	s.log(p.Group).InfoContext(ctx, "running the check command")
	tools, err := s.toolchain(ctx, t)
	if err != nil {
		return err
	}
	return s.inWorkSandbox(ctx, sandbox.Spec{Tools: tools.Tools, OptionalTools: tools.OptionalTools}, func(box *sandbox.Sandbox) error {
		if err := furnish(ctx, box, tools, on, p.Patch); err != nil {
			return err
		}
		out, err := box.Run(ctx, sandbox.Command{Step: "check", Args: []string{"sh", "-c", command}, Env: tools.Env, Network: tools.Network})
		// The shell's own two codes say that the command could not be run, which no upgrade causes.
		if exit, ok := errors.AsType[*sandbox.ExitError](err); ok && exit.Code != 126 && exit.Code != 127 && !outage.MatchString(exit.Detail) {
			return &setback{err, "the check command", out.Text[max(0, len(out.Text)-maxEvidence):]}
		} else if err != nil {
			return err
		}
		patch, err := s.extract(ctx, box, on)
		if err == nil {
			p.Patch = patch
		}
		return err
	})
}
