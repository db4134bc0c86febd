// Package plaintext reads users' text files, and makes untrusted text safe for a terminal or a log.
package plaintext

import (
	"io"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/cofferdam/cofferdam/internal/capped"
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

// Cut keeps the whole characters in the first most bytes, and marks a cut with an ellipsis.
func Cut(text string, most int) string {
	if len(text) > most {
		return strings.ToValidUTF8(text[:most], "") + "…"
	}
	return text
}

// Read reads a text file of up to limit bytes, as UTF-8 unless a byte-order mark says otherwise.
func Read(r io.Reader, limit int64) ([]byte, error) {
	return capped.ReadAll(transform.NewReader(r, encoding.BOMOverride(transform.Nop)), limit)
}
