package npm

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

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
			patch[name] = tree.File{Mode: u.files[name].Mode, Data: []byte(text)}
		}
	}
	return patch, nil
}

func (u *upgrade) follow(ctx context.Context, r *recipe) error {
	original, lockfile := r.original, r.original.lockfile
	// Only the newer formats record ranges in a way that npm believes.
	if lock, _ := u.read(lockfile); membersOf(lock).object("packages") == nil {
		if err := u.install(ctx, original, nil); err != nil {
			return err
		}
	}
	for name, edits := range r.edits {
		text, _ := u.read(name)
		u.changed[name] = applyEdits(text, edits)
	}
	existing := original.ids()
	for round := 0; ; round++ {
		current, err := loadProject(u.read, lockfile)
		if err != nil {
			return err
		}
		pins := r.pinsFor(current, existing)
		if round > 0 && !pins.pending || round == maxRounds {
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

// pinning is the temporary edits for one run of npm.
type pinning struct {
	edits map[string][]edit
	// ranges maps each pin, as JSON, to the range that it stands for.
	ranges map[string]string
	// pending says that some pin is not yet met.
	pending bool
}

func (r *recipe) pinsFor(p *project, existing map[string]bool) *pinning {
	pins := &pinning{edits: map[string][]edit{}, ranges: map[string]string{}}
	for _, n := range p.sorted() {
		lowered := 0
		for _, e := range n.in {
			want := r.pins[pinKey{e.from.id(), e.name}]
			// A dependent that has landed on a copy which was there all along, and is staying, is fine.
			if want == "" || !n.isPackage() || n.version != want && existing[n.id()] && !r.leaving[n.id()] {
				continue
			}
			pins.pending = pins.pending || n.version != want
			if e.from.manifest != "" {
				pins.add(e.from.manifest, e.spec, want, e.section, e.name)
			} else {
				pins.add(p.lockfile, e.spec, want, "packages", e.from.location, e.section, e.name)
			}
			if e.override != nil {
				pins.add(p.nodes[""].manifest, e.override.spec, want, e.override.path...)
			}
			if order.Compare(want, n.version) < 0 {
				lowered++
			}
		}
		// npm replaces a package in place only with a newer one, and nests an older.
		if lowered > 0 && lowered == len(n.in) {
			pins.edits[p.lockfile] = append(pins.edits[p.lockfile], edit{[]string{"packages", n.location, "version"}, `"0.0.0-0"`})
		}
	}
	return pins
}

// add pins a range. The alternative that it tacks on matches nothing, and makes
// the pin easy to find again wherever npm copies it.
func (p *pinning) add(file string, was spec, version string, keys ...string) {
	pin := quote(string(was.with(fmt.Sprintf("%s || 0.0.0-pinned.x%x", version, string(was)))))
	p.edits[file], p.ranges[pin] = append(p.edits[file], edit{keys, pin}), quote(string(was))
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
	args := append([]string{
		"npm", "install", "--package-lock-only", "--ignore-scripts", "--prefix=.", "--lockfile-version=" + strconv.FormatInt(max(2, p.format), 10),
		"--legacy-peer-deps=" + strconv.FormatBool(p.ignoresPeers), "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error", "--logs-max=0",
	}, u.index.flags(readNpmrc(u.read, p.dir))...)
	if err := u.w.Run(ctx, sandbox.Command{Args: args, Dir: p.dir, Network: u.index.network()}); err != nil {
		return err
	}
	lock, err := u.w.Read(ctx, p.lockfile)
	var swaps []string
	for _, pin := range slices.Sorted(maps.Keys(pins.ranges)) {
		swaps = append(swaps, pin, pins.ranges[pin])
	}
	u.changed[p.lockfile] = strings.NewReplacer(swaps...).Replace(string(lock))
	return err
}
