package npm

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// maxRounds bounds the runs of npm: each settles one more level of raised parents.
const maxRounds = 8

// upgrade carries out recipes in a work sandbox.
//
// npm has no way to ask for an exact version of a transitive package, and left
// alone it takes the newest. So for one run each dependent's range is swapped
// for a pin, npm rebuilds the lockfile around the pins, and the ranges are put back.
type upgrade struct {
	index *index
	w     ecosystem.Workspace
	files tree.Tree
	// changed holds the files as they will be committed.
	changed map[string]string
	// touched are the files that have had temporary edits.
	touched []string
	// before is as in [ecosystem.Vulnerability].
	before time.Time
	// npm is how to run the version that the project at hand declares.
	npm []string
}

func (u *upgrade) read(name string) (string, bool) {
	if text, ok := u.changed[name]; ok {
		return text, true
	}
	return readerOf(u.files)(name)
}

func (u *upgrade) run(ctx context.Context, recipes []*recipe) (tree.Patch, error) {
	for _, r := range recipes {
		if err := u.follow(ctx, r); err != nil {
			return nil, err
		}
	}
	patch := tree.Patch{}
	for name, text := range u.changed {
		if text != string(u.files[name].Data) {
			patch[name] = tree.File{Mode: cmp.Or(u.files[name].Mode, tree.Regular), Data: []byte(text)}
		}
	}
	return patch, nil
}

func (u *upgrade) follow(ctx context.Context, r *recipe) (err error) {
	original, lockfile := r.original, r.original.lockfile
	if u.npm = []string{"npm"}; original.manager == isNPM && order.Compare(original.declared(u.read, "npm"), oldestNPM) >= 0 {
		if u.npm, err = u.furnish(ctx, "npm@"+original.declared(u.read, "npm"), "npm"); err != nil {
			return err
		}
	}
	// Only the newer formats record ranges in a way that npm believes.
	if lock, _ := u.read(lockfile); original.manager == isNPM && membersOf(lock).object("packages") == nil {
		if err := u.install(ctx, original, nil); err != nil {
			return err
		}
	}
	for name, edits := range r.edits {
		text, _ := u.read(name)
		if u.changed[name], err = editFile(name, text, edits); err != nil {
			return err
		}
	}
	if original.manager != isNPM {
		return u.withOther(ctx, r)
	}
	existing := original.ids()
	for round := 0; ; round++ {
		current, err := loadProject(u.read, lockfile)
		if err != nil {
			return err
		}
		pins := r.pinsFor(current, existing)
		if round > 0 && len(pins.pending) == 0 || round == maxRounds {
			was, _ := readerOf(u.files)(lockfile)
			u.changed[lockfile] = restore(was, u.changed[lockfile], original, current)
			return nil
		}
		current.ignoresPeers = original.ignoresPeers
		if err := u.install(ctx, current, pins); err != nil {
			return err
		}
	}
}

// install has npm bring the lockfile into line with the manifests and the pins.
func (u *upgrade) install(ctx context.Context, p *project, pins *pinning) error {
	if pins == nil {
		pins = &pinning{}
	}
	// Every manifest, because workspaces and file: dependencies can be anywhere.
	isManifest := func(name string) bool {
		return path.Base(name) == "package.json" && fs.ValidPath(name) && u.files[name].IsRegular() && len(u.files[name].Data) > 0
	}
	files := map[string][]byte{}
	for _, name := range append(u.files.Paths(isManifest), p.lockfile) {
		text, _ := u.read(name)
		edits := pins.edits[name]
		if membersOf(text).get("devEngines").Exists() {
			// The sandbox's own Node.js is no concern of the lockfile.
			edits = append(slices.Clone(edits), edit{[]string{"devEngines"}, "{}"})
		}
		if len(edits) > 0 {
			text = applyEdits(text, edits)
		}
		files[name] = []byte(text)
	}
	if err := u.w.Write(ctx, files); err != nil {
		return err
	}
	// npm install would miss a pin beneath a workspace; npm update visits every dependent.
	command := []string{"install"}
	if len(pins.pending) > 0 {
		command = append([]string{"update"}, pins.pending...)
	}
	if !u.before.IsZero() {
		command = append(command, "--before="+u.before.UTC().Format(time.RFC3339))
	}
	// npm would keep its compiled code in /tmp, which need not outlast the command.
	const script = `NODE_COMPILE_CACHE="$HOME/.cache/node" "$@" >&2; cat "$0"`
	args := slices.Concat([]string{"sh", "-ec", script, path.Base(p.lockfile)}, u.npm, command, []string{
		"--package-lock-only", "--ignore-scripts", "--prefix=.", "--lockfile-version=" + strconv.FormatInt(max(2, p.format), 10),
		"--legacy-peer-deps=" + strconv.FormatBool(p.ignoresPeers), "--fetch-retry-mintimeout=500", "--fetch-retry-maxtimeout=5000",
		"--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error", "--logs-max=0",
	}, u.index.flags(readNpmrc(u.read, p.dir)))
	var lock strings.Builder
	if err := u.w.Run(ctx, sandbox.Command{Args: args, Dir: p.dir, Network: u.index.network(), Data: &lock}); err != nil {
		return err
	}
	var swaps []string
	for _, pin := range slices.Sorted(maps.Keys(pins.ranges)) {
		swaps = append(swaps, pin, pins.ranges[pin])
	}
	u.changed[p.lockfile] = strings.NewReplacer(swaps...).Replace(lock.String())
	return nil
}
