package testkit

import (
	"slices"
	"strings"
	"testing"
)

// Repo is a real git repository with a work tree, on the branch "trunk".
type Repo struct {
	Dir string
	t   testing.TB
}

// NewRepo makes a repository in which nothing is committed yet.
func NewRepo(t testing.TB, files Files) *Repo {
	t.Helper()
	r := &Repo{Dir: t.TempDir(), t: t}
	r.Git("init", "-q", "-b", "trunk")
	Write(t, r.Dir, files)
	return r
}

// OpenRepo stands for a repository that exists, such as a server's bare one.
func OpenRepo(t testing.TB, dir string) *Repo { return &Repo{Dir: dir, t: t} }

// Git runs git as a developer, and returns its trimmed output.
func (r *Repo) Git(args ...string) string {
	r.t.Helper()
	return strings.TrimSpace(r.git(args...))
}

func (r *Repo) git(args ...string) string {
	r.t.Helper()
	return Run(r.t, r.Dir, nil, append([]string{"git", "-c", "user.name=Developer", "-c", "user.email=developer@example.test"}, args...)...)
}

// Commit writes files and commits everything.
func (r *Repo) Commit(files Files) *Repo {
	r.t.Helper()
	Write(r.t, r.Dir, files)
	r.Git("add", "-A")
	r.Git("commit", "-q", "--allow-empty", "-m", "Work")
	return r
}

// Show returns a file as a revision has it.
func (r *Repo) Show(revision, name string) string {
	r.t.Helper()
	return r.git("cat-file", "blob", revision+":"+name)
}

// Changed lists the files that differ between trunk and a branch.
func (r *Repo) Changed(branch string) []string {
	r.t.Helper()
	return strings.Fields(r.Git("diff", "--name-only", "trunk", branch))
}

// Branches lists the branches besides trunk.
func (r *Repo) Branches() []string {
	r.t.Helper()
	return slices.DeleteFunc(strings.Fields(r.Git("branch", "--format=%(refname:short)")), func(name string) bool { return name == "trunk" })
}

// Clone returns a fresh checkout of a branch.
func (r *Repo) Clone(branch string) *Repo {
	r.t.Helper()
	clone := &Repo{Dir: r.t.TempDir(), t: r.t}
	clone.Git("clone", "-q", "-b", branch, r.Dir, ".")
	return clone
}
