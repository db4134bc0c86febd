// Package names checks the names of repositories, branches and commits.
package names

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	repo      = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}/[A-Za-z0-9_.-]{1,100}$`)
	branch    = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._/+-]{0,249}$`)
	commit    = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	badBranch = regexp.MustCompile(`\.\.|//|/\.|\.lock(/|$)|[./]$`)
)

// IsRepo reports whether name is of the form owner/name.
func IsRepo(name string) bool { return repo.MatchString(name) && fs.ValidPath(name) }

// IsOwner reports whether name is that of an account or an organisation.
func IsOwner(name string) bool { return IsRepo(name + "/name") }

// IsCommit reports whether id is a full commit ID.
func IsCommit(id string) bool { return commit.MatchString(id) }

// IsBranch reports whether name is a branch name that git takes, made of
// characters that mean nothing to a shell.
func IsBranch(name string) bool { return branch.MatchString(name) && !badBranch.MatchString(name) }

// Matches reports whether any of the [path.Match] patterns matches name, in any case. "*" alone matches everything.
func Matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(strings.ToLower(pattern), strings.ToLower(name))
		return matched || pattern == "*"
	})
}
