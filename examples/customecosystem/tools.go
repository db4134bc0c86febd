package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

const lockfile = "tools.lock"

// pin is a line of the lockfile, and of the server's lists.
type pin struct{ name, version, sha256 string }

func parse(data []byte) (pins []pin, err error) {
	for line := range strings.Lines(string(data)) {
		if words := strings.Fields(line); len(words) == 3 {
			pins = append(pins, pin{words[0], words[1], words[2]})
		} else if len(words) > 0 {
			return nil, fmt.Errorf("%.80q is not a name, a version and a checksum", line)
		}
	}
	return pins, nil
}

// tools is an [ecosystem.Driver]. Its server has each release at /NAME/VERSION, and their pins at /NAME/list.
type tools struct{ server string }

func (tools) Name() string { return "tools" }

func (t tools) Toolchain(context.Context) (ecosystem.Toolchain, error) {
	return ecosystem.Toolchain{Tools: []string{"curl"}, Network: sandbox.Network{Registries: []string{t.server}}}, nil
}

func (tools) Role(name string) ecosystem.Role {
	if name == lockfile {
		return ecosystem.Manifest
	}
	return ecosystem.Unrelated
}

func (t tools) List(_ context.Context, files tree.Tree) (packages []ecosystem.Package, _ error) {
	pins, err := parse(files[lockfile].Data)
	for _, p := range pins {
		packages = append(packages, ecosystem.Package{Ecosystem: t.Name(), File: lockfile, Name: p.name, Version: p.version})
	}
	return packages, err
}

func (tools) Installed(_ context.Context, files tree.Tree, v ecosystem.Vulnerability) (copies []ecosystem.Copy, _ error) {
	pins, err := parse(files[lockfile].Data)
	for _, p := range pins {
		if p.name == v.Package {
			copies = append(copies, ecosystem.Copy{File: lockfile, Version: p.version})
		}
	}
	return copies, err
}

// Plan chooses in the worker. Only its Apply runs in the work sandbox.
func (t tools) Plan(ctx context.Context, files tree.Tree, v ecosystem.Vulnerability) (plan ecosystem.Plan, _ error) {
	copies, err := t.Installed(ctx, files, v)
	if copies = slices.DeleteFunc(copies, func(c ecosystem.Copy) bool { return !v.Affects(c.Version) }); len(copies) == 0 {
		return plan, err
	}
	published, err := t.releases(ctx, v.Package)
	available := slices.Collect(maps.Keys(published))
	for _, c := range copies {
		if to := v.Candidates(c.Version, available); len(to) > 0 {
			plan.Changes = append(plan.Changes, ecosystem.Change{File: lockfile, Package: v.Package, From: c.Version, To: to[0], Strategy: ecosystem.Direct})
		} else {
			plan.Obstacles = append(plan.Obstacles, v.NoRelease(c, available))
		}
	}
	plan.Apply = func(ctx context.Context, w ecosystem.Workspace) (_ tree.Patch, err error) {
		file := files[lockfile]
		for _, change := range plan.Changes {
			if file.Data, err = t.repin(ctx, w, file.Data, change); err != nil {
				return nil, err
			}
		}
		return tree.Patch{lockfile: file}, nil
	}
	return plan, err
}

// repin is this ecosystem's package manager: it downloads a release, and writes down its checksum.
func (t tools) repin(ctx context.Context, w ecosystem.Workspace, lock []byte, c ecosystem.Change) ([]byte, error) {
	const script = `curl -fsS -o release "$1"; sum=$(sha256sum <release)
awk -v name="$2" -v from="$3" -v to="$4" -v sum="${sum%% *}" '$1 == name && $2 == from { sub($2, to); sub($3, sum) } 1'`
	var repinned bytes.Buffer
	err := w.Run(ctx, sandbox.Command{
		Args:  []string{"sh", "-ec", script, "sh", t.address(c.Package, c.To), c.Package, c.From, c.To},
		Stdin: bytes.NewReader(lock), Data: &repinned, Network: sandbox.Network{Registries: []string{t.server}},
	})
	return repinned.Bytes(), err
}

// Verify believes nothing that came from the sandbox: every tool is still there, and a changed pin is the server's own.
func (t tools) Verify(ctx context.Context, claim ecosystem.Claim) (evidence ecosystem.Evidence, _ error) {
	was, wasErr := parse(claim.Before[lockfile].Data)
	now, err := parse(claim.After[lockfile].Data)
	if err = errors.Join(wasErr, err); err != nil {
		return evidence, err
	} else if !slices.EqualFunc(was, now, func(a, b pin) bool { return a == b || a.name == claim.Package && b.name == a.name }) {
		return evidence, errors.New("the patch changes more than the pins of the vulnerable tool")
	}
	published, err := t.releases(ctx, claim.Package)
	for i, p := range now {
		if err == nil && p != was[i] && (p != published[p.version] || semver.Compare("v"+p.version, "v"+was[i].version) < 0) {
			err = fmt.Errorf("%s %s is not a later release of the server's", p.name, p.version)
		}
	}
	return evidence, err
}

func (t tools) address(name, file string) string {
	return t.server + "/" + url.PathEscape(name) + "/" + url.PathEscape(file)
}

// releases returns a tool's pins, by version.
func (t tools) releases(ctx context.Context, name string) (map[string]pin, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, t.address(name, "list"), nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("listing the releases of %s: %s", name, response.Status)
	}
	list, readErr := io.ReadAll(response.Body)
	pins, err := parse(list)
	byVersion := map[string]pin{}
	for _, p := range pins {
		byVersion[p.version] = p
	}
	return byVersion, errors.Join(readErr, err)
}
