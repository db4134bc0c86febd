// Package disarm makes untrusted text safe to post on GitHub.
//
// Bots, closing keywords and CI read the raw bytes, inside quotes and code too,
// so each trigger is broken there, mostly by a zero-width space that readers do
// not see.
package disarm

import (
	"html"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cofferdam/cofferdam/internal/redact"
)

const (
	gap = "\u200b"
	// maxInput bounds the work. It is far above what any cap lets through.
	maxInput = 64 << 10
)

var (
	lineBreaks = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\v", "\n", "\f", "\n", "\u0085", "\n", "\u2028", "\n", "\u2029", "\n")
	// Only whole entities are decoded, as in Markdown, so that "&params" does not become "¶ms".
	entity     = regexp.MustCompile(`&#?\w{1,32};`)
	credential = regexp.MustCompile(`(?s)gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|\bsk-[\w-]{20,}|npm_[A-Za-z0-9]{30,}|AKIA[0-9A-Z]{16}|` +
		`-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)`)

	characters = strings.NewReplacer(
		// Mentions, references, entities, HTML, links, checkboxes, alerts, skip markers, fences and substitutions.
		"@", "@"+gap, "#", "#"+gap, "&", "&"+gap, "<", "<"+gap, "[", "["+gap, "]", "]"+gap, "~", "~"+gap, "$", "$"+gap,
		// These would end a string in a workflow that pastes the text into a shell.
		"`", "‘", `"`, "”", "'", "’",
	)
	// words get a gap after their first letter: references, addresses, trailers and bots' bare commands.
	words = regexp.MustCompile(`(?i)gh-\d|www\.|(issues|pull|discussions)/\d|skip-checks|-by\s*:|cofferdam-seal|` +
		`(skip|no)\s+(ci|actions)\b|(ci|actions)\s+skip|no_ci|\b(bors|atlantis|recheck|retest)\b|ok\W+to\W+test|test\W+this\W+please`)
	// commands are slashes that begin a word or an address.
	commands = regexp.MustCompile(`(?m)(^|[\s\pZ>:])/`)
)

// Text disarms text, and keeps its lines.
func Text(text string) string {
	text = credential.ReplaceAllString(normalise(text), redact.Mask)
	text = words.ReplaceAllStringFunc(text, breakWords)
	text = commands.ReplaceAllString(text, "$1"+gap+"/"+gap)
	return characters.Replace(strings.ReplaceAll(text, "//", "/"+gap+"/"+gap))
}

// breakWords breaks a match, and any other that overlaps it.
func breakWords(match string) string { return strings.Join(strings.Split(match, ""), gap) }

// normalise leaves only what a reader would see. Decoding can reveal hidden
// characters, and dropping those can reveal entities; what a few rounds leave is
// inert once its ampersand is broken.
func normalise(text string) string {
	text = strings.ToValidUTF8(text[:min(len(text), maxInput)], "")
	for range 4 {
		text = strings.Map(func(r rune) rune {
			hidden := unicode.In(r, unicode.Cc, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
			if hidden && r != '\n' && r != '\t' {
				return -1
			}
			return r
		}, lineBreaks.Replace(entity.ReplaceAllStringFunc(text, decode)))
	}
	return strings.TrimSpace(text)
}

// decode leaves alone what is no entity, but only begins like one, such as "&params;".
func decode(match string) string {
	if decoded := html.UnescapeString(match); !strings.HasSuffix(decoded, ";") || decoded == ";" {
		return decoded
	}
	return match
}

// Line disarms text for a title or a commit's subject, within limit characters.
func Line(text string, limit int) string {
	return cut(Text(strings.Join(strings.Fields(normalise(text)), " ")), limit)
}

var markup = regexp.MustCompile(`[\\*_\[<|~$]`)

// Markdown is [Line] for a line of Markdown, where it reads as plain text.
func Markdown(text string, limit int) string {
	escaped := markup.ReplaceAllString(Line(text, limit), `\$0`)
	if first, _ := utf8.DecodeRuneInString(escaped); !unicode.IsLetter(first) {
		// Otherwise it could open a quote or a list.
		escaped = gap + escaped
	}
	// A cut may leave a backslash before the ellipsis, where it escapes nothing.
	return cut(escaped, limit)
}

// Quote returns text as a fenced block inside a block quote, within limit
// characters of quoted text. The fence is of tildes, which mean nothing to a shell.
func Quote(text string, limit int) string {
	quoted := cut("> "+strings.ReplaceAll(Text(text), "\n", "\n> "), limit)
	if stem, ok := strings.CutSuffix(quoted, "\n…"); ok {
		quoted = stem + "…"
	}
	return "> ~~~text\n" + quoted + "\n> ~~~\n"
}

func cut(text string, limit int) string {
	if utf8.RuneCountInString(text) <= limit {
		return text
	}
	return string([]rune(text)[:limit-1]) + "…"
}
