package gitrepo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/plaintext"
)

// Local is a repository on the worker's disk, which no sandbox can see. The
// worker moves objects and one ref with git's plumbing, and never reads or
// writes the index or a work tree.
type Local struct {
	// GitDir is the absolute path of its .git, or of the bare repository.
	GitDir string

	// owner, if set, is who git runs as.
	owner *syscall.Credential
}

func (o Local) fetch(ctx context.Context, r *Repo, revision string, patterns []string) error {
	base, err := o.text(ctx, "rev-parse", "--verify", "--quiet", revision+"^{commit}")
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return fmt.Errorf("the repository has no commit at %s; name a branch that has one as the base", revision)
	} else if err != nil {
		return fmt.Errorf("finding the commit of %s: %w", revision, err)
	}
	if head, _ := o.text(ctx, "symbolic-ref", "-q", "HEAD"); revision == "HEAD" && slices.ContainsFunc(patterns, func(pattern string) bool {
		return strings.HasPrefix(head, strings.TrimSuffix(pattern, "*"))
	}) {
		return fmt.Errorf("%s is checked out, and is itself a fix; switch to the branch that should be fixed", strings.TrimPrefix(head, "refs/heads/"))
	}
	tips := base + " " + baseRef
	if len(patterns) > 0 {
		branches, err := o.text(ctx, append([]string{"for-each-ref", "--format=%(objectname) %(refname)"}, patterns...)...)
		if err != nil {
			return err
		}
		tips = strings.TrimSpace(tips + "\n" + branches)
	}
	var wants strings.Builder
	args := []string{objectFormat(base)}
	for line := range strings.SplitSeq(tips, "\n") {
		id, ref, _ := strings.Cut(line, " ")
		fmt.Fprintf(&wants, "--shallow %s\n%[1]s\n", id)
		args = append(args, id, ref)
	}

	// The same pack serves the work sandboxes.
	if r.pack, err = spool(); err != nil {
		return err
	}
	if err := o.git(ctx, strings.NewReader(wants.String()), r.pack, "pack-objects", "-q", "--revs", "--stdout", "--window=0", "--compression=1"); err != nil {
		return err
	}
	const script = `git init -q --bare --template= --object-format="$1" .; shift
git index-pack --stdin >/dev/null
while [ $# -gt 0 ]; do echo "$1" >>shallow; git update-ref "$2" "$1"; shift 2; done`
	cmd := command("fetch", script, args...)
	cmd.Stdin = io.NewSectionReader(r.pack, 0, maxPack)
	_, err = r.box.Run(ctx, cmd)
	return err
}

func (o Local) push(ctx context.Context, r *Repo, commit, branch, lease string) error {
	o = o.asOwner(ctx)
	ref := "refs/heads/" + branch
	worktrees, err := o.text(ctx, "worktree", "list", "--porcelain")
	if err != nil {
		return err
	}
	if slices.Contains(strings.Split(worktrees, "\n"), "branch "+ref) {
		return fmt.Errorf("%s is checked out, and is left as it is; switch to another branch", branch)
	}
	pack, err := r.output(ctx, "push", []byte(commit+"\n^"+r.Base+"\n"), `git pack-objects -q --revs --stdout`)
	if err != nil {
		return err
	}
	if err := o.git(ctx, bytes.NewReader(pack), io.Discard, "unpack-objects", "-q"); err != nil {
		return err
	}
	// Since git 2.54 a repository's configuration can define hooks as well.
	config, err := o.text(ctx, "config", "--list", "--name-only", "-z")
	if err != nil {
		return err
	}
	var args []string
	for key := range strings.SplitSeq(config, "\x00") {
		if hook, ok := strings.CutSuffix(key, ".event"); ok && strings.HasPrefix(hook, "hook.") {
			args = append(args, "--config-env="+hook+".enabled=COFFERDAM_FALSE")
		}
	}
	return o.git(ctx, nil, io.Discard, append(args, "update-ref", "--no-deref", "-m", "cofferdam fix", ref, commit, lease)...)
}

func (o Local) descends(ctx context.Context, r *Repo, commit string) (bool, error) {
	// One that git has since collected is missing, and then everything is listed.
	beyond, err := o.text(ctx, "rev-list", "--ignore-missing", "--boundary", r.Base, "^"+commit)
	return slices.Contains(strings.Fields(beyond), "-"+commit), err
}

// asOwner has root write as the repository's owner, who could not otherwise delete the branch.
func (o Local) asOwner(ctx context.Context) Local {
	if info, err := os.Stat(o.GitDir); err == nil && os.Geteuid() == 0 {
		stat := info.Sys().(*syscall.Stat_t)
		owned := Local{o.GitDir, &syscall.Credential{Uid: stat.Uid, Gid: stat.Gid}}
		if stat.Uid != 0 && owned.git(ctx, nil, io.Discard, "rev-parse", "--git-dir") == nil {
			return owned
		}
	}
	return o
}

func (o Local) text(ctx context.Context, args ...string) (string, error) {
	var out strings.Builder
	err := o.git(ctx, nil, &out, args...)
	return strings.TrimSpace(out.String()), err
}

// git runs git on the worker, with everything off by which a repository could
// have it run a program: hooks, the file monitor, and fetches of missing objects.
func (o Local) git(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	cmd := exec.CommandContext(ctx, "git", append([]string{"--git-dir=" + o.GitDir, "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"}, args...)...)
	for name, value := range gitEnv {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.Env = append(cmd.Env, "GIT_ALLOW_PROTOCOL=none", "GIT_NO_LAZY_FETCH=1", "COFFERDAM_FALSE=false")
	complaint := &capped.Tail{Limit: 1000}
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = "/", stdin, stdout, complaint
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: o.owner}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("git: %w: %s", err, strings.TrimSpace(plaintext.Clean(complaint.String())))
	}
	return nil
}
