// Package plaintext makes untrusted text safe for a terminal or a log.
package plaintext

import (
	"strings"
	"unicode"
)

// Clean drops the characters that drive a terminal or hide and reorder text.
// Newlines and tabs stay.
func Clean(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Cf) {
			return -1
		}
		return r
	}, text)
}
