// Package shell writes text for sh.
package shell

import "strings"

// Quote returns words as a command line in which each stays one word, whatever it holds.
func Quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
