// Package hostenv keeps the worker's environment from the programs that it runs.
package hostenv

import (
	"os"
	"regexp"
	"slices"
)

// Only returns the worker's variables that any program needs, and those whose
// whole names match the regular expression. Its credentials are among neither.
func Only(names string) []string {
	keep := regexp.MustCompile(`^(PATH|HOME|USER|TMPDIR|XDG_\w+|SSL_CERT_\w+|(?i:(https?|no|all)_proxy)|` + names + `)=`)
	return slices.DeleteFunc(os.Environ(), func(entry string) bool { return !keep.MatchString(entry) })
}
