// Package names checks the names of repositories and branches.
package names

import (
	"io/fs"
	"regexp"
)

var (
	repo      = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}/[A-Za-z0-9_.-]{1,100}$`)
	branch    = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._/+-]{0,249}$`)
	badBranch = regexp.MustCompile(`\.\.|//|/\.|\.lock(/|$)|[./]$`)
)

// IsRepo reports whether name is of the form owner/name.
func IsRepo(name string) bool { return repo.MatchString(name) && fs.ValidPath(name) }

// IsBranch reports whether name is a branch name that git takes, made of
// characters that mean nothing to a shell.
func IsBranch(name string) bool { return branch.MatchString(name) && !badBranch.MatchString(name) }
