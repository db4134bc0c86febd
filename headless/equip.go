package headless

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/names"
)

// recheck returns the owner as they are now.
func (r *run) recheck(ctx context.Context) (Owner, error) {
	if ctx.Err() != nil || r.req.Recheck == nil {
		return r.req.Owner, context.Cause(ctx)
	}
	owner, err := r.req.Recheck(ctx)
	owner.Name = r.req.Owner.Name
	return owner, err
}

// holds reports whether a permission was held at the start, and still is.
func (r *run) holds(now Owner, permission string) bool {
	return slices.Contains(now.Permissions, permission) && slices.Contains(r.req.Owner.Permissions, permission) &&
		(r.pinned == nil || slices.Contains(r.pinned.Permissions, permission))
}

// grants returns why a tool may not be used, if it may not.
func (r *run) grants(now Owner, tool string) error {
	switch {
	case tool == artifactTool && len(r.req.Artifacts) > 0: // it is the caller's own way to get its result
	case !r.holds(now, CallTools):
		return fmt.Errorf("the owner %q does not hold %s, which the tool %.64s needs", now.Name, CallTools, tool)
	case !names.Matches(now.Tools, tool) || !names.Matches(r.req.Owner.Tools, tool):
		return fmt.Errorf("the owner %q is not granted the tool %.64s", now.Name, tool)
	case r.pinned != nil && !slices.Contains(r.pinned.Tools, tool):
		return fmt.Errorf("the tool %.64s was not pinned for this run", tool)
	}
	return nil
}

// equip gathers the tools that are both asked for and granted.
func (r *run) equip(ctx context.Context) (blemish Blemish, err error) {
	now, err := r.recheck(ctx)
	if err != nil {
		return blemish, err
	}
	for _, name := range r.req.Tools {
		if err := r.grants(now, name); err != nil {
			return blemish, err
		}
	}
	available, wanted := slices.Clone(r.opts.Tools), slices.Concat(r.req.Tools, r.req.OptionalTools)
	for _, set := range r.opts.Toolsets {
		if !reaches(wanted, set) {
			continue
		}
		tools, err := r.open(ctx, set, now)
		switch available = append(available, tools...); {
		case err == nil:
		case reaches(r.req.Tools, set):
			return blemish, fmt.Errorf("the toolset %s: %w", set.Name(), err)
		case !errors.Is(err, ErrNoCredential):
			blemish = Blemish{Partial, fmt.Sprintf("the toolset %s: %v", set.Name(), err)}
			fallthrough
		default:
			r.withheld = append(r.withheld, set.Name()+"__*")
		}
	}
	own, err := r.openWorkspace()
	if err != nil {
		return blemish, err
	}
	for _, tool := range own {
		available, wanted = append(available, tool), append(wanted, tool.Name)
	}
	for _, tool := range available {
		switch {
		case !names.Matches(wanted, tool.Name):
		case r.grants(now, tool.Name) != nil:
			r.withheld = append(r.withheld, tool.Name)
		default:
			r.tools = append(r.tools, tool)
		}
	}
	for _, name := range r.req.Tools {
		if tool, ok := r.find(name); !ok {
			return blemish, fmt.Errorf("there is no tool %.64q here", name)
		} else if tool.Access == Mutating && !r.holds(now, BypassPermissions) {
			return blemish, Blemish{Blocked, unconfirmed(tool, now).Error()}
		}
	}
	return blemish, nil
}

func (r *run) find(name string) (Tool, bool) {
	if at := slices.IndexFunc(r.tools, func(t Tool) bool { return t.Name == name }); at >= 0 {
		return r.tools[at], true
	}
	return Tool{}, false
}

// reaches reports whether any pattern could match a tool of a set.
func reaches(patterns []string, set Toolset) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, _, isQualified := strings.Cut(pattern, "__")
		return (isQualified || strings.HasSuffix(pattern, "*")) && names.Matches([]string{prefix}, set.Name())
	})
}

// open starts nothing for an owner who is granted none of a set's tools.
func (r *run) open(ctx context.Context, set Toolset, now Owner) (tools []Tool, err error) {
	if !r.holds(now, CallTools) || !reaches(now.Tools, set) || !reaches(r.req.Owner.Tools, set) {
		return nil, ErrNoCredential
	}
	session, err := set.Open(ctx, now.Name)
	if r.secrets = withSecrets(r.secrets, session.Secrets...); err != nil {
		return nil, err
	} else if session.Close != nil {
		r.closers = append(r.closers, session.Close)
	}
	for _, tool := range session.Tools {
		tool.Name, tool.Description = set.Name()+"__"+tool.Name, r.clean(tool.Description, 4000)
		isTaken := slices.ContainsFunc(tools, func(t Tool) bool { return strings.EqualFold(t.Name, tool.Name) })
		if isTaken || !toolName.MatchString(tool.Name) || r.secrets.In(slices.Concat([]byte(tool.Name), tool.Schema)) {
			r.withheld = append(r.withheld, r.clean(tool.Name, 100))
		} else {
			tools = append(tools, tool)
		}
	}
	return tools, nil
}
