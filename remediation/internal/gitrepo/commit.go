package gitrepo

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"strings"

	"github.com/cofferdam/cofferdam/remediation/tree"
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

func parseCommit(o object) Commit {
	c := Commit{ID: o.id}
	header, message, _ := strings.Cut(string(o.data), "\n\n")
	parents := 0
	for line := range strings.SplitSeq(header, "\n") {
		switch name, value, _ := strings.Cut(line, " "); name {
		case "tree":
			c.Tree = value
		case "parent":
			c.Parent, parents = value, parents+1
		case "committer":
			_, value, _ = strings.Cut(value, "<")
			c.Committer, _, _ = strings.Cut(value, ">")
		}
	}
	if match := seal.FindStringSubmatch(message); match != nil {
		c.Key = match[1]
		c.Sealed = parents == 1 && strings.HasPrefix(c.Parent, match[2]) && strings.HasPrefix(c.Tree, match[3])
	}
	return c
}

// Draft is a commit to make on the base.
type Draft struct {
	Patch       tree.Patch
	Subject     string
	Key         string
	Name, Email string
}

// Commit makes a sealed commit in the trusted sandbox. The patch must have passed the gate.
func (r *Repo) Commit(ctx context.Context, d Draft) (Commit, error) {
	const script = `git fast-import --quiet --done
tree=$(git rev-parse "$1^{tree}")
printf '%s\n\nCofferdam-Seal: %s.%.12s.%.12s\n' "$3" "$4" "$2" "$tree" |
	git -c user.name="$5" -c user.email="$6" commit-tree -p "$2" "$tree" | git cat-file --batch`
	scratch := "refs/drafts/" + rand.Text()
	var stream bytes.Buffer
	fmt.Fprintf(&stream, "commit %s\ncommitter draft <> 0 +0000\ndata 0\nfrom %s\n", scratch, r.Base)
	paths := d.Patch.Paths()
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	for _, path := range paths {
		fmt.Fprintf(&stream, "D \"%s\"\n", quote(path))
	}
	for _, path := range paths {
		if file := d.Patch[path]; file.Mode != tree.Deleted {
			fmt.Fprintf(&stream, "M %s inline \"%s\"\ndata %d\n%s\n", file.Mode, quote(path), len(file.Data), file.Data)
		}
	}
	stream.WriteString("done\n")

	out, err := r.output(ctx, "commit", stream.Bytes(), script, scratch, r.Base, d.Subject, d.Key, d.Name, d.Email)
	if err != nil {
		return Commit{}, err
	}
	objects, err := parseBatch(out)
	if err != nil || len(objects) != 1 {
		return Commit{}, errMalformed
	}
	return parseCommit(objects[0]), nil
}

// Diff shows a commit against the base.
func (r *Repo) Diff(ctx context.Context, commit string) (string, error) {
	out, err := r.output(ctx, "commit", nil, `git diff-tree -p --no-ext-diff --no-textconv "$1" "$2"`, r.Base, commit)
	return string(out), err
}

// Push points branch at commit in the origin, unless the branch has moved
// since it was fetched.
func (r *Repo) Push(ctx context.Context, commit, branch string) error {
	return r.origin.push(ctx, r, commit, branch, r.Branches[branch].ID)
}
