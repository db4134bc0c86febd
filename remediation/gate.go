package remediation

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/redact"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// Gate bounds what a patch may change. Whatever its fields, a patch may not
// reach outside the tree or into .git, make a link that does, change a
// submodule, or hold one of the run's secrets.
type Gate struct {
	// MaxFiles is how many files a patch may change. The default is 5,000.
	MaxFiles int
	// MaxBytes bounds the total size of those files. The default is 64 MiB.
	MaxBytes int64
	// Allow lists the protected paths that a patch may change, as [path.Match]
	// patterns; a directory covers all below it. Protected are CI configuration,
	// CODEOWNERS, git attributes and instructions for coding agents.
	Allow []string
}

var (
	// protectedAtTop and protectedAnywhere match one part of a path, in lower case.
	protectedAtTop = []string{
		".github", ".gitea", ".forgejo", ".gitlab", ".gitlab-ci.y*ml", ".circleci", ".buildkite", ".travis.yml", ".drone.y*ml",
		".woodpecker*", ".tekton", ".teamcity", ".semaphore", ".cirrus.*", "jenkinsfile*", "*azure-pipelines*", "bitbucket-pipelines.yml",
		"*appveyor.yml", "cloudbuild.y*ml", "buildspec.y*ml", ".pre-commit-config.yaml", ".husky",
	}
	protectedAnywhere = append([]string{"codeowners", ".gitattributes"}, agentFiles...)
	// agentFiles instruct or configure coding agents.
	agentFiles = []string{
		"agents.md", "agents.override.md", "claude.md", "claude.local.md", "gemini.md", "copilot-instructions.md", ".mcp.json",
		".agents", ".claude", ".codex", ".cursor", ".cursorrules", ".gemini", ".opencode", "opencode.json*", ".windsurf*", ".clinerules",
	}

	// oddCharacters mean something else to some file system, terminal or reviewer.
	oddCharacters = regexp.MustCompile(`[\\\p{Cc}\p{Cf}]`)
	// dotGit is every spelling that some file system takes for .git.
	dotGit = regexp.MustCompile(`(?i)(^|/)(\.git|git~[0-9])[. ]*(:[^/]*)?(/|$)`)
)

// checkShape refuses what no patch may do.
func (g Gate) checkShape(before tree.Tree, patch tree.Patch, secrets redact.Set) error {
	if len(patch) > g.MaxFiles {
		return fmt.Errorf("the patch changes %d files; the limit is %d", len(patch), g.MaxFiles)
	}
	if len(patch) == 0 {
		return nil
	}
	var size int64
	for _, name := range patch.Paths() {
		file := patch[name]
		switch size += int64(len(file.Data)); {
		case size > g.MaxBytes:
			return fmt.Errorf("the patch is larger than the limit of %s", capped.Size(g.MaxBytes))
		case secrets.In([]byte(name)) || secrets.In(file.Data):
			return fmt.Errorf("the patch holds one of the run's secrets, in %q", secrets.String(name))
		case !fs.ValidPath(name) || name == "." || len(name) > 4096 || oddCharacters.MatchString(name):
			return fmt.Errorf("%.200q is not a plain path inside the repository", name)
		case dotGit.MatchString(name):
			return fmt.Errorf("%q is inside .git", name)
		case file.Mode == tree.Submodule || before[name].Mode == tree.Submodule || strings.EqualFold(name, ".gitmodules"):
			return fmt.Errorf("%q changes a submodule", name)
		case !file.IsRegular() && file.Mode != tree.Symlink && file.Mode != tree.Deleted:
			return fmt.Errorf("%q has the unknown mode %.10q", name, file.Mode)
		case file.Mode == tree.Deleted && before[name].Mode == "":
			return fmt.Errorf("%q is deleted, but is not a file of the repository", name)
		}
	}
	after := before.Apply(patch)
	if err := checkClashes(before, after, patch); err != nil {
		return err
	}
	// Every link, because a new one can change where an old one leads.
	for _, name := range after.Paths(func(name string) bool { return after[name].Mode == tree.Symlink }) {
		_, changed := patch[name]
		_, wasInside := follow(before, name)
		if _, inside := follow(after, name); !inside && (changed || wasInside) {
			return fmt.Errorf("the link %q leads out of the repository", name)
		}
	}
	return nil
}

// checkClashes refuses a new file that is also a directory, lies beneath a file
// or a link, or differs from another only in case.
func checkClashes(before, after tree.Tree, patch tree.Patch) error {
	added := slices.DeleteFunc(patch.Paths(), func(name string) bool { return before[name].Mode != "" })
	if len(added) == 0 {
		return nil
	}
	files, dirs := map[string]int{}, map[string]bool{}
	for name := range after {
		name = strings.ToLower(name)
		files[name]++
		for dir := path.Dir(name); dir != "." && !dirs[dir]; dir = path.Dir(dir) {
			dirs[dir] = true
		}
	}
	for _, name := range added {
		folded := strings.ToLower(name)
		clash := files[folded] > 1 || dirs[folded]
		for dir := path.Dir(folded); dir != "."; dir = path.Dir(dir) {
			clash = clash || files[dir] > 0
		}
		if clash {
			return fmt.Errorf("%q clashes with another path of the repository", name)
		}
	}
	return nil
}

// follow resolves a path through the tree's links, and reports whether it stays
// inside the tree and out of .git. A loop does not.
func follow(files tree.Tree, name string) (resolved string, inside bool) {
	resolved = "."
	for rest, hops := strings.Split(name, "/"), 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		if rest = rest[1:]; next == ".." || dotGit.MatchString(next) {
			return "", false
		}
		link := files[next]
		if link.Mode != tree.Symlink {
			resolved = next
			continue
		}
		if hops++; hops > 40 || len(link.Data) > 4096 || path.IsAbs(string(link.Data)) || oddCharacters.Match(link.Data) {
			return "", false
		}
		rest = append(strings.Split(string(link.Data), "/"), rest...)
	}
	return resolved, true
}

// checkProtected refuses changes to protected files, and to the files that
// protected links lead to, unless they are allowed or an ecosystem vouches for them.
func (g Gate) checkProtected(after tree.Tree, changed, vouched []string) error {
	var linked []string
	for name, file := range after {
		if file.Mode == tree.Symlink && isProtected(name) {
			if target, inside := follow(after, name); inside {
				linked = append(linked, target)
			}
		}
	}
	for _, name := range changed {
		viaLink := slices.ContainsFunc(linked, func(target string) bool { return strings.HasPrefix(name+"/", target+"/") })
		if (viaLink || isProtected(name)) && !slices.Contains(vouched, name) && !g.allows(name) {
			return fmt.Errorf("%q is protected: it controls CI, reviews or coding agents, and is not among the allowed paths", name)
		}
	}
	return nil
}

func isProtected(name string) bool {
	parts := strings.Split(strings.ToLower(name), "/")
	return matchesAny(protectedAtTop, parts[0]) || slices.ContainsFunc(parts, func(part string) bool { return matchesAny(protectedAnywhere, part) })
}

func (g Gate) allows(name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if matchesAny(g.Allow, name) {
			return true
		}
	}
	return false
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(path.Clean(pattern), name)
		return matched
	})
}
