package remediation

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// upgradeTimeout bounds one command of a package manager.
const upgradeTimeout = 15 * time.Minute

// Proposal is a patch that nobody has checked yet. It is plain data, so it can
// be stored, and verified later against a Source pinned to its Base.
type Proposal struct {
	Group findings.Group `json:"group"`
	// Base is the commit that Patch applies to.
	Base string `json:"base"`
	// Patch is empty if there is nothing to do, or nothing can be done.
	Patch tree.Patch `json:"patch"`
	// Changes, Obstacles and Notes are the plan, as in [ecosystem.Plan].
	Changes   []ecosystem.Change   `json:"changes"`
	Obstacles []ecosystem.Obstacle `json:"obstacles"`
	Notes     []string             `json:"notes"`
}

// Propose plans the least change for a group, and has the package manager make
// it in a work sandbox. No sandbox is opened if there is nothing to change.
func (s *Source) Propose(ctx context.Context, group findings.Group) (*Proposal, error) {
	f := s.fixer
	t, err := f.target(group)
	if err != nil {
		return nil, inStep(ctx, "plan", err)
	}
	plan, err := t.driver.Plan(ctx, s.files, t.Vulnerability)
	if err != nil {
		return nil, inStep(ctx, "plan", err)
	}
	p := &Proposal{Group: group, Base: s.git.Base, Patch: tree.Patch{}, Changes: plan.Changes, Obstacles: plan.Obstacles, Notes: plan.Notes}
	if len(plan.Changes) == 0 {
		return p, nil
	}

	s.log(group).InfoContext(ctx, "upgrading in a work sandbox")
	spec := sandbox.Spec{Name: "work", Tools: append([]string{"git"}, plan.Tools...), Lifetime: f.opts.Timeout}
	err = sandbox.With(ctx, f.sandboxes, spec, s.sandboxOptions(), func(box *sandbox.Sandbox) error {
		if plan.Checkout {
			if err := s.git.Checkout(ctx, box); err != nil {
				return inStep(ctx, "checkout", err)
			}
		}
		returned, err := plan.Apply(ctx, workspace{box, f.opts.AllowHosts})
		if err != nil {
			return inStep(ctx, "upgrade", err)
		}
		if plan.Checkout {
			if p.Patch, err = s.git.Changes(ctx, box, f.opts.Gate.MaxFiles, f.opts.Gate.MaxBytes); err != nil {
				return inStep(ctx, "extract", err)
			}
		}
		maps.Copy(p.Patch, returned)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p, nil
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
