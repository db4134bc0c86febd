// Package gitrepo is everything that the fixer does with git.
//
// A [Repo] is a bare, shallow copy of a repository inside a trusted sandbox.
// Nothing is ever checked out there, so no hook, filter or link of the
// repository can act. [Repo.Checkout] and [Repo.Changes] are the work sandbox's side.
package gitrepo

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

const (
	fetchTimeout = 10 * time.Minute
	pushTimeout  = 5 * time.Minute
	maxManifests = 256 << 20
	maxListing   = 256 << 20
	maxPack      = 8 << 30
	baseRef      = "refs/base"
)

// Origin is where a repository lives.
type Origin interface {
	// fetch fills the trusted sandbox's repository: the commit that revision
	// names, if it names one, as baseRef, and the branches that match the patterns as themselves.
	fetch(ctx context.Context, r *Repo, revision string, patterns []string) error
	// push points branch at commit, provided that it still points at lease, or
	// does not exist if lease is empty. An empty commit deletes a remote's branch.
	push(ctx context.Context, r *Repo, commit, branch, lease string) error
	// descends reports whether the base has the commit in its history.
	descends(ctx context.Context, r *Repo, commit string) (bool, error)
}

// Repo is a repository in a trusted sandbox, pinned to one commit.
type Repo struct {
	// Base is the pinned commit.
	Base string

	box  *sandbox.Sandbox
	tips atomic.Pointer[map[string]Commit]

	packing sync.Mutex
	pack    *os.File
}

// Fetch copies one revision of origin, and the tips of the branches that match patterns, into
// box. It also returns that revision's [Repo.Tree]. The caller must close the Repo, and box after it.
func Fetch(ctx context.Context, box *sandbox.Sandbox, origin Origin, revision string, patterns []string, load func(path string) bool) (_ *Repo, files tree.Tree, err error) {
	r := &Repo{box: box}
	defer func() {
		if err != nil {
			r.Close()
		}
	}()
	if err := origin.fetch(ctx, r, revision, patterns); err != nil {
		return nil, nil, err
	}
	var listing errgroup.Group
	listing.Go(func() (err error) {
		files, err = r.Tree(ctx, baseRef, load)
		return err
	})
	if r.Base, err = r.readTips(ctx); err == nil && r.Base == "" {
		err = fmt.Errorf("%s is not a commit", revision)
	}
	err = cmp.Or(err, listing.Wait())
	return r, files, err
}

// FetchBranches adds the tips of a fork's branches that match patterns.
func (r *Repo) FetchBranches(ctx context.Context, fork Origin, base string, patterns []string) error {
	// A shallow fetch fails if nothing matches, so it takes the base too, which it has already.
	if err := fork.fetch(ctx, r, "", append([]string{"refs/heads/" + base}, patterns...)); err != nil {
		return err
	}
	_, err := r.readTips(ctx)
	return err
}

func (r *Repo) readTips(ctx context.Context) (base string, err error) {
	const script = `git for-each-ref --format='%(objectname) %(refname)' refs/heads "$1" | git cat-file --batch='%(objectname) %(objecttype) %(objectsize) %(rest)'`
	out, err := r.output(ctx, "fetch", nil, script, baseRef)
	if err != nil {
		return "", err
	}
	tips := map[string]Commit{}
	objects, err := parseBatch(out)
	for _, o := range objects {
		if branch, ok := strings.CutPrefix(o.rest, "refs/heads/"); ok {
			tips[branch] = parseCommit(o)
		} else if o.kind == "commit" {
			base = o.id
		}
	}
	r.tips.Store(&tips)
	return base, err
}

// Tips returns the branches as they were fetched, by name. The caller must not change the map.
func (r *Repo) Tips() map[string]Commit { return *r.tips.Load() }

// Tip returns one of [Repo.Tips].
func (r *Repo) Tip(branch string) (tip Commit, exists bool) {
	tip, exists = r.Tips()[branch]
	return tip, exists
}

// At returns the same repository pinned to one of its tips. The caller must close that too.
func (r *Repo) At(tip Commit) *Repo {
	other := &Repo{Base: tip.ID, box: r.box}
	other.tips.Store(r.tips.Load())
	return other
}

// Descends reports whether a commit is in the base's history. On a remote it looks 1,000 commits back.
func (r *Repo) Descends(ctx context.Context, origin Origin, commit string) (bool, error) {
	return origin.descends(ctx, r, commit)
}

// Close releases what the worker holds of the repository.
func (r *Repo) Close() {
	if r.pack != nil {
		_ = r.pack.Close()
	}
}

// Tree lists a commit's files, with the content of links and of those that load accepts.
func (r *Repo) Tree(ctx context.Context, commit string, load func(path string) bool) (tree.Tree, error) {
	listing, err := r.output(ctx, "fetch", nil, `git ls-tree -r -z "$1"`, commit)
	if err != nil {
		return nil, err
	}
	files := tree.Tree{}
	var wanted []string
	for entry := range strings.SplitSeq(string(listing), "\x00") {
		head, path, _ := strings.Cut(entry, "\t")
		if fields := strings.Fields(head); len(fields) == 3 {
			file := tree.File{Mode: tree.Mode(fields[0]), ID: fields[2]}
			if files[path] = file; file.Mode == tree.Symlink || file.IsRegular() && load(path) {
				wanted = append(wanted, path)
			}
		}
	}
	return files, loadContents(ctx, r.box, "fetch", files, wanted, maxManifests)
}

// Load returns those of the paths that files has, with their content.
func (r *Repo) Load(ctx context.Context, files tree.Tree, paths []string) (tree.Tree, error) {
	loaded := tree.Tree{}
	for _, path := range paths {
		if files[path].IsRegular() {
			loaded[path] = files[path]
		}
	}
	unread := loaded.Paths(func(path string) bool { return loaded[path].Data == nil && loaded[path].ID != "" })
	return loaded, loadContents(ctx, r.box, "verify", loaded, unread, maxManifests)
}

// Mentions lists the files of the base that hold text.
func (r *Repo) Mentions(ctx context.Context, text string) (paths []string, err error) {
	out, err := r.output(ctx, "verify", nil, `git grep -l -z -F -e "$1" "$2" -- || test $? = 1`, text, r.Base)
	for entry := range strings.SplitSeq(string(out), "\x00") {
		if path, ok := strings.CutPrefix(entry, r.Base+":"); ok {
			paths = append(paths, path)
		}
	}
	return paths, err
}

// loadContents fills in the Data of files, by their IDs.
func loadContents(ctx context.Context, box *sandbox.Sandbox, step string, files map[string]tree.File, paths []string, limit int64) error {
	if len(paths) == 0 {
		return nil
	}
	var ids, contents bytes.Buffer
	for _, path := range paths {
		ids.WriteString(files[path].ID + "\n")
	}
	cmd := command(step, `git cat-file --batch`)
	cmd.Stdin, cmd.Data, cmd.MaxData = &ids, &contents, limit
	if _, err := box.Run(ctx, cmd); err != nil {
		return err
	}
	objects, err := parseBatch(contents.Bytes())
	if err != nil || len(objects) != len(paths) {
		return errMalformed
	}
	for i, path := range paths {
		files[path] = tree.File{Mode: files[path].Mode, ID: files[path].ID, Data: objects[i].data}
	}
	return nil
}

// gitEnv keeps git from reading configuration, prompting or using other transports.
var gitEnv = map[string]string{
	"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.DevNull, "GIT_TERMINAL_PROMPT": "0",
	"GIT_ALLOW_PROTOCOL": "http:https", "GIT_NO_REPLACE_OBJECTS": "1",
}

// command runs a constant script. Values reach it as arguments, never as text.
func command(step, script string, args ...string) sandbox.Command {
	timeout := fetchTimeout
	if step == "push" {
		timeout = pushTimeout
	}
	return sandbox.Command{
		Step: step, Args: slices.Concat([]string{"sh", "-ec", script, "git"}, args),
		Env: maps.Clone(gitEnv), Timeout: timeout,
	}
}

// output runs a script in the trusted sandbox and returns its standard output.
func (r *Repo) output(ctx context.Context, step string, stdin []byte, script string, args ...string) ([]byte, error) {
	var out bytes.Buffer
	cmd := command(step, script, args...)
	cmd.Stdin, cmd.Data, cmd.MaxData = bytes.NewReader(stdin), &out, maxListing
	_, err := r.box.Run(ctx, cmd)
	return out.Bytes(), err
}

// object is one answer of git cat-file --batch.
type object struct {
	id, kind, rest string
	data           []byte
}

var errMalformed = errors.New("git's output is malformed")

func parseBatch(out []byte) (objects []object, err error) {
	for len(out) > 0 {
		header, body, _ := bytes.Cut(out, []byte("\n"))
		fields := append(strings.SplitN(string(header), " ", 4), "", "", "")
		size, err := strconv.Atoi(fields[2])
		if err != nil || size < 0 || size >= len(body) {
			return nil, errMalformed
		}
		objects = append(objects, object{id: fields[0], kind: fields[1], rest: fields[3], data: body[:size:size]})
		out = body[size+1:]
	}
	return objects, nil
}

// objectFormat names the hash function that made an object ID.
func objectFormat(id string) string {
	if len(id) == 64 {
		return "sha256"
	}
	return "sha1"
}

// spool returns a temporary file that has no name, so that no crash can leave it behind.
func spool() (*os.File, error) {
	f, err := os.CreateTemp("", "cofferdam-pack-")
	if err != nil {
		return nil, err
	}
	return f, os.Remove(f.Name())
}
