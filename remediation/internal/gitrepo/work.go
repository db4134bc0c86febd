package gitrepo

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Checkout puts the base commit into a work sandbox, byte for byte, as a
// repository with no remote, no history and no configuration.
func (r *Repo) Checkout(ctx context.Context, work *sandbox.Sandbox) error {
	if err := r.packBase(ctx); err != nil {
		return err
	}
	const script = `git init -q --template= --object-format="$2" .
mkdir .git/info
echo '* -text -eol -filter -ident -working-tree-encoding' >.git/info/attributes
printf '%s\n' node_modules __pycache__ .venv >.git/info/exclude
git index-pack --stdin >/dev/null
echo "$1" >.git/shallow
git update-ref HEAD "$1"
git read-tree -u --reset HEAD`
	cmd := command("checkout", script, r.Base, objectFormat(r.Base))
	cmd.Stdin = io.NewSectionReader(r.pack, 0, maxPack)
	_, err := work.Run(ctx, cmd)
	return err
}

// Clean empties a work sandbox's workspace, or else puts its checkout back as it was.
func Clean(ctx context.Context, work *sandbox.Sandbox, keepCheckout bool) error {
	script := `find . -mindepth 1 -delete`
	if keepCheckout {
		script = `git reset -q --hard; git clean -qffdx`
	}
	_, err := work.Run(ctx, command("checkout", script))
	return err
}

// packBase brings the base's objects to the worker once. The worker never opens them.
func (r *Repo) packBase(ctx context.Context) error {
	r.packing.Lock()
	defer r.packing.Unlock()
	if r.pack != nil {
		return nil
	}
	pack, err := spool()
	if err != nil {
		return err
	}
	cmd := command("checkout", `echo "$1" | git pack-objects -q --revs --stdout --window=0`, r.Base)
	cmd.Data, cmd.MaxData = pack, maxPack
	if _, err := r.box.Run(ctx, cmd); err != nil {
		_ = pack.Close()
		return err
	}
	r.pack = pack
	return nil
}

// Apply commits a patch in a work sandbox's checkout.
func (r *Repo) Apply(ctx context.Context, work *sandbox.Sandbox, patch tree.Patch) error {
	cmd := command("checkout", `git fast-import --quiet --done; git reset -q --hard refs/upgrade`)
	cmd.Stdin = r.importStream("refs/upgrade", patch)
	_, err := work.Run(ctx, cmd)
	return err
}

// Hide takes files and directories out of a work sandbox's checkout, in a way that git does not see as a change.
func Hide(ctx context.Context, work *sandbox.Sandbox, paths []string) error {
	const script = `git --literal-pathspecs ls-files -z -- "$@" | git update-index -z --skip-worktree --stdin; rm -rf -- "$@"`
	for some := range slices.Chunk(paths, 200) {
		if _, err := work.Run(ctx, command("checkout", script, some...)); err != nil {
			return err
		}
	}
	return nil
}

var change = regexp.MustCompile(`^:[0-7]{6} ([0-7]{6}) [0-9a-f]+ ([0-9a-f]+) [ADMT]$`)

// Changes returns what differs in a work sandbox's checkout from the base,
// committed or not, up to the limits. The result is untrusted.
func (r *Repo) Changes(ctx context.Context, work *sandbox.Sandbox, maxFiles int, maxBytes int64) (tree.Patch, error) {
	// A git that was killed leaves its lock behind.
	const script = `git add -A || { rm .git/index.lock && git add -A; }; git diff-index --cached --raw -z --no-renames "$1" --`
	return readPatch(ctx, work, command("extract", script, r.Base), maxFiles, maxBytes)
}

// Patch returns what differs in a commit from the base, up to the limits.
func (r *Repo) Patch(ctx context.Context, commit string, maxFiles int, maxBytes int64) (tree.Patch, error) {
	return readPatch(ctx, r.box, command("fetch", `git diff-tree -r --raw -z --no-renames "$1" "$2" --`, r.Base, commit), maxFiles, maxBytes)
}

func readPatch(ctx context.Context, box *sandbox.Sandbox, list sandbox.Command, maxFiles int, maxBytes int64) (tree.Patch, error) {
	var listing bytes.Buffer
	list.Data = &listing
	if _, err := box.Run(ctx, list); err != nil {
		return nil, err
	}
	if files := bytes.Count(listing.Bytes(), []byte{0}) / 2; files > maxFiles {
		return nil, fmt.Errorf("the patch changes %d files; the limit is %d", files, maxFiles)
	}
	patch := tree.Patch{}
	var wanted []string
	for fields := strings.Split(listing.String(), "\x00"); len(fields) > 1; fields = fields[2:] {
		match := change.FindStringSubmatch(fields[0])
		if match == nil || len(fields) == 2 {
			return nil, errMalformed
		}
		file := tree.File{Mode: tree.Mode(match[1]), ID: match[2]}
		if patch[fields[1]] = file; file.Mode != tree.Deleted && file.Mode != tree.Submodule {
			wanted = append(wanted, fields[1])
		}
	}
	return patch, loadContents(ctx, box, list.Step, patch, wanted, maxBytes)
}
