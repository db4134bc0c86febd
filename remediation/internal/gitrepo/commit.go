package gitrepo

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Commit is what the fixer needs to know of a commit.
//
// Its own commits end in a trailer, "Cofferdam-Seal: KEY.PARENT.TREE". The key
// says which package the commit fixes. The rest stops matching when anyone
// amends or rebases the commit, even under the fixer's own name.
type Commit struct {
	ID, Tree, Parent string
	// Committer is the committer's address.
	Committer string
	// Key is the key in the seal, if there is one.
	Key string
	// Sealed says that the commit is as the fixer made it.
	Sealed bool
}

var seal = regexp.MustCompile(`(?m)^Cofferdam-Seal: ([0-9a-f]+)\.([0-9a-f]{12})\.([0-9a-f]{12})$`)

// Unseal reads the seal of a commit, from its parts. The result has no ID.
func Unseal(tree string, parents []string, committer, message string) Commit {
	c := Commit{Tree: tree, Parent: cmp.Or(parents...), Committer: committer}
	if match := seal.FindStringSubmatch(message); match != nil {
		c.Key = match[1]
		c.Sealed = len(parents) == 1 && strings.HasPrefix(c.Parent, match[2]) && strings.HasPrefix(tree, match[3])
	}
	return c
}

func parseCommit(o object) Commit {
	header, message, _ := strings.Cut(string(o.data), "\n\n")
	fields := map[string][]string{}
	for line := range strings.SplitSeq(header, "\n") {
		name, value, _ := strings.Cut(line, " ")
		fields[name] = append(fields[name], value)
	}
	_, committer, _ := strings.Cut(cmp.Or(fields["committer"]...), "<")
	committer, _, _ = strings.Cut(committer, ">")
	c := Unseal(cmp.Or(fields["tree"]...), fields["parent"], committer, message)
	c.ID = o.id
	return c
}

// Draft is a commit to make on the base.
type Draft struct {
	Patch tree.Patch
	// Subject may have a body after it.
	Subject     string
	Key         string
	Name, Email string
	// SigningKey is an SSH private key, or empty.
	SigningKey sandbox.Secret
}

// Commit makes a sealed commit in the trusted sandbox. The patch must have passed the gate.
func (r *Repo) Commit(ctx context.Context, d Draft) (Commit, error) {
	// ssh-keygen takes a key only from a file, which lasts no longer than the command.
	const script = `git fast-import --quiet --done
tree=$(git rev-parse "$1^{tree}") key= sign=
if [ -n "${SIGNING_KEY-}" ]; then
	key=$(mktemp) sign=-S
	trap 'rm -f "$key"' EXIT
	printf '%s\n' "$SIGNING_KEY" | tr -d '\r' >"$key"
fi
commit=$(printf '%s\n\nCofferdam-Seal: %s.%.12s.%.12s\n' "$3" "$4" "$2" "$tree" |
	git -c user.name="$5" -c user.email="$6" -c gpg.format=ssh -c user.signingKey="$key" commit-tree $sign -p "$2" "$tree")
echo "$commit" | git cat-file --batch`
	scratch := "refs/drafts/" + rand.Text()
	var out bytes.Buffer
	cmd := command("commit", script, scratch, r.Base, d.Subject, d.Key, d.Name, d.Email)
	if cmd.Stdin, cmd.Data = r.importStream(scratch, d.Patch), &out; !d.SigningKey.IsZero() {
		cmd.Secrets = map[string]sandbox.Secret{"SIGNING_KEY": d.SigningKey}
	}
	if _, err := r.box.Run(ctx, cmd); err != nil {
		return Commit{}, err
	}
	objects, err := parseBatch(out.Bytes())
	if err != nil || len(objects) != 1 {
		return Commit{}, errMalformed
	}
	return parseCommit(objects[0]), nil
}

// Narrow returns the repository pinned to a commit that has only some of the
// base's files, and is the same for the same paths. The caller must close that too.
func (r *Repo) Narrow(ctx context.Context, files tree.Tree, paths []string) (*Repo, error) {
	scratch := "refs/drafts/" + rand.Text()
	stream := fmt.Appendf(nil, "commit %s\ncommitter draft <> 0 +0000\ndata 0\n", scratch)
	for _, path := range paths {
		stream = append(stream, entry(path, files[path].Mode, files[path].ID, files[path].Data)...)
	}
	out, err := r.output(ctx, "checkout", append(stream, "done\n"...), `git fast-import --quiet --done; git rev-parse "$1"`, scratch)
	return r.At(Commit{ID: strings.TrimSpace(string(out))}), err
}

// entry is how git fast-import is given a file: by its ID, if it has one.
func entry(path string, mode tree.Mode, id string, data []byte) []byte {
	if id != "" {
		return fmt.Appendf(nil, "M %s %s \"%s\"\n", mode, id, quote(path))
	}
	return fmt.Appendf(nil, "M %s inline \"%s\"\ndata %d\n%s\n", mode, quote(path), len(data), data)
}

// quote escapes a path for git fast-import.
var quote = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace

// importStream is the input of git fast-import that makes ref the base with a patch on it.
func (r *Repo) importStream(ref string, patch tree.Patch) io.Reader {
	var stream bytes.Buffer
	fmt.Fprintf(&stream, "commit %s\ncommitter draft <> 0 +0000\ndata 8\nUpgrade\nfrom %s\n", ref, r.Base)
	paths := patch.Paths()
	for _, path := range paths {
		fmt.Fprintf(&stream, "D \"%s\"\n", quote(path))
	}
	for _, path := range paths {
		if file := patch[path]; file.Mode != tree.Deleted {
			stream.Write(entry(path, file.Mode, "", file.Data))
		}
	}
	stream.WriteString("done\n")
	return &stream
}

// Diff shows a commit against the base.
func (r *Repo) Diff(ctx context.Context, commit string) (string, error) {
	out, err := r.output(ctx, "commit", nil, `git diff-tree -p --no-ext-diff --no-textconv "$1" "$2"`, r.Base, commit)
	return string(out), err
}

// Push points a branch of origin at commit, provided that it still points at
// lease, or does not exist if lease is empty. An empty commit deletes a remote's branch.
func (r *Repo) Push(ctx context.Context, origin Origin, commit, branch, lease string) error {
	return origin.push(ctx, r, commit, branch, lease)
}
