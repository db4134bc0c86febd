package golang

import (
	"cmp"
	"context"
	"go/version"
	"maps"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// upgrade carries out a plan in a work sandbox.
type upgrade struct {
	proxy *proxy
	w     ecosystem.Workspace
	files tree.Tree
	moves []move
	// manifests are all of the repository's that parse, by name.
	manifests map[string]*manifest
	visited   map[string]bool
	// done holds the go.mod files that have been changed, as they are now.
	done map[string][]byte
	// onDisk is what the workspace is known to hold, by the name of the go.mod.
	onDisk map[string]moduleFiles
}

func newUpgrade(p *proxy, w ecosystem.Workspace, files tree.Tree, v ecosystem.Vulnerability, moves []move) *upgrade {
	u := &upgrade{
		proxy: p, w: w, files: files, moves: moves,
		manifests: map[string]*manifest{}, visited: map[string]bool{}, done: map[string][]byte{}, onDisk: map[string]moduleFiles{},
	}
	for _, name := range files.Paths(func(name string) bool { return isManifest(name) && v.Covers(name) }) {
		if m, err := parseManifest(files, name); err == nil {
			u.manifests[name] = m
		}
	}
	return u
}

func (u *upgrade) run(ctx context.Context) error {
	names := slices.Sorted(maps.Keys(u.manifests))
	for _, name := range names {
		if m := u.manifests[name]; !m.isWorkspace() {
			if err := u.module(ctx, m); err != nil {
				return err
			}
		}
	}
	for _, name := range names {
		if m := u.manifests[name]; m.isWorkspace() {
			if err := u.workspace(ctx, m); err != nil {
				return err
			}
		}
	}
	return nil
}

// module upgrades one module if it needs it, after the modules that it takes
// from the repository: when one of those changes, it has to follow.
func (u *upgrade) module(ctx context.Context, m *manifest) error {
	if u.visited[m.name] {
		return nil
	}
	u.visited[m.name] = true
	var followed []module.Version
	for _, required := range slices.Sorted(maps.Keys(m.requires)) {
		mod := module.Version{Path: required, Version: m.requires[required]}
		if name, isLocal := m.local(m.source(mod)); isLocal && u.manifests[name] != nil {
			if err := u.module(ctx, u.manifests[name]); err != nil {
				return err
			}
			if u.done[name] != nil {
				followed = append(followed, mod)
			}
		}
	}
	original := moduleFiles{u.files[m.name].Data, u.files[sumsOf(m.name)].Data}
	start, wanted, err := u.prepare(m)
	if wanted = append(wanted, followed...); err != nil || len(wanted) == 0 {
		return err
	}

	u.onDisk[m.name] = original
	final, isEnough, err := u.edit(ctx, m, moduleFiles{stateGo(start), original.sum}, wanted)
	if err == nil && !isEnough {
		final, err = u.resolve(ctx, m, original, stateGo(start), wanted)
	}
	if err != nil {
		return err
	}
	if final.mod, err = keepStyle(m.name, original.mod, final.mod); err != nil {
		return err
	}
	final.sum = keepLineEndings(original.sum, final.sum)
	if err := u.write(ctx, m, final); err != nil {
		return err
	}
	u.done[m.name] = final.mod
	if vendorsWorkspace(u.files, m.dir) {
		return nil
	}
	return u.vendor(ctx, m, "mod")
}

// edit raises the requirements in place, and tidies. That is enough if nothing
// else has to move, as is usual, and spares the many questions that go get asks the proxy.
func (u *upgrade) edit(ctx context.Context, m *manifest, start moduleFiles, wanted []module.Version) (tidied moduleFiles, isEnough bool, err error) {
	f, err := modfile.Parse(m.name, start.mod, nil)
	if err != nil {
		return start, false, nil //nolint:nilerr // go get says what is wrong
	}
	for _, mod := range wanted {
		isRaise := m.requires[mod.Path] != "" && semver.Compare(mod.Version, m.requires[mod.Path]) > 0
		if !isRaise || f.AddRequire(mod.Path, mod.Version) != nil {
			return start, false, nil //nolint:nilerr // likewise
		}
	}
	f.Cleanup()
	start.mod = modfile.Format(f.Syntax)
	if tidied, err = u.goOn(ctx, m, start, "mod", "tidy"); isExit(err) {
		return start, false, nil
	}
	return tidied, onlyPrunes(m, start, tidied), err
}

// resolve has go get work out all that must move with the wanted versions.
func (u *upgrade) resolve(ctx context.Context, m *manifest, original moduleFiles, start []byte, wanted []module.Version) (moduleFiles, error) {
	got, err := u.get(ctx, m, moduleFiles{start, original.sum}, wanted)
	if err != nil {
		return got, err
	}
	final, err := u.tidy(ctx, m, moduleFiles{stateGo(original.mod), original.sum}, got)
	if err != nil {
		return got, err
	}
	// Before Go 1.17, tidying drops the requirement on what only others' tests use, and the fix with it.
	if tidied, err := parseText(m.name, final.mod); err != nil || slices.ContainsFunc(wanted, func(mod module.Version) bool { return tidied.requires[mod.Path] == "" }) {
		final = got
	}
	return final, nil
}

// prepare returns a manifest's text with its replace directives raised, which
// the go command never does, and the versions to ask go get for.
func (u *upgrade) prepare(m *manifest) (text []byte, wanted []module.Version, err error) {
	text = u.files[m.name].Data
	for _, mv := range u.moves {
		switch {
		case mv.File != m.name:
		case mv.replaces == nil:
			wanted = append(wanted, mv.to)
		default:
			if text, err = raiseReplacement(m.name, text, *mv.replaces, mv.to.Version); err != nil {
				return nil, nil, err
			}
			// Asking for the replaced module as it is has go get settle the rest.
			wanted = append(wanted, module.Version{Path: mv.replaces.Path, Version: cmp.Or(mv.replaces.Version, m.requires[mv.replaces.Path], mv.to.Version)})
		}
	}
	return text, wanted, nil
}

// get runs go get. That ignores go.work, so a module that resolves only in its
// workspace borrows the workspace's view for a second try.
func (u *upgrade) get(ctx context.Context, m *manifest, start moduleFiles, wanted []module.Version) (moduleFiles, error) {
	args := []string{"get", "--"}
	for _, mod := range wanted {
		args = append(args, mod.String())
	}
	got, err := u.goOn(ctx, m, start, args...)
	borrowed := u.borrowed(m)
	if !isExit(err) || len(borrowed) == 0 {
		return got, err
	}
	if start.mod, err = setReplacements(start.mod, borrowed, true); err != nil {
		return got, err
	}
	if got, err = u.goOn(ctx, m, start, args...); err != nil {
		return got, err
	}
	got.mod, err = setReplacements(got.mod, borrowed, false)
	return got, err
}

// borrowed returns the replacements that m's workspace implies and m lacks, by module path.
func (u *upgrade) borrowed(m *manifest) map[string]module.Version {
	found := map[string]module.Version{}
	relative := func(dir string) module.Version {
		rel, _ := filepath.Rel(m.dir, dir)
		return module.Version{Path: "./" + rel}
	}
	for _, work := range u.manifests {
		if !slices.Contains(work.members, m.dir) {
			continue
		}
		for _, r := range work.replaces {
			if found[r.Old.Path] = r.New; r.New.Version == "" {
				found[r.Old.Path] = relative(path.Join(work.dir, r.New.Path))
			}
		}
		for _, dir := range work.members {
			if sibling := u.manifests[path.Join(dir, "go.mod")]; sibling != nil && sibling != m {
				found[sibling.modulePath] = relative(dir)
			}
		}
	}
	for _, r := range m.replaces {
		delete(found, r.Old.Path)
	}
	return found
}

// workspace brings a go.work into line with its modules.
func (u *upgrade) workspace(ctx context.Context, work *manifest) error {
	text, wanted, err := u.prepare(work)
	if err != nil {
		return err
	}
	changed, goVersion := len(wanted) > 0, work.goVersion
	for _, dir := range work.members {
		name := path.Join(dir, "go.mod")
		if member, err := parseText(name, u.done[name]); err == nil && u.done[name] != nil {
			if changed = true; goVersion != "" && version.Compare("go"+member.goVersion, "go"+goVersion) > 0 {
				goVersion = member.goVersion
			}
		}
	}
	if !changed {
		return nil
	}
	if err := u.w.Write(ctx, map[string][]byte{work.name: setGoVersion(text, goVersion)}); err != nil {
		return err
	}
	if u.files[sumsOf(work.name)].IsRegular() || len(wanted) > 0 {
		// Loading the packages records the checksums that only the workspace needs.
		if err := u.w.Run(ctx, u.command(work, "list", "-mod=readonly", "-e", "-test", "all")); err != nil {
			return err
		}
	}
	if !vendorsWorkspace(u.files, work.dir) {
		return nil
	}
	return u.vendor(ctx, work, "work")
}

// vendor refreshes the vendor directory beside a manifest, if there is one.
func (u *upgrade) vendor(ctx context.Context, m *manifest, tool string) error {
	if !u.files[path.Join(m.dir, "vendor/modules.txt")].IsRegular() {
		return nil
	}
	if err := u.w.Run(ctx, u.command(m, tool, "vendor")); err != nil {
		return err
	}
	// Some projects ignore vendor and add it by force.
	const script = `if git check-ignore -q --no-index vendor/modules.txt; then git add -f vendor; fi`
	return u.w.Run(ctx, sandbox.Command{Args: []string{"sh", "-ec", script}, Dir: m.dir})
}

// command is the go command, beside a manifest.
func (u *upgrade) command(m *manifest, args ...string) sandbox.Command {
	env := u.proxy.env()
	// An index of each module pays only when the same ones are loaded again and again.
	if env["GODEBUG"] = "goindex=0"; !m.isWorkspace() {
		env["GOWORK"] = "off"
	}
	return sandbox.Command{Args: append([]string{"go"}, args...), Dir: m.dir, Env: env, Network: u.proxy.network()}
}
