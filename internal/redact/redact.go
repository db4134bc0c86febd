// Package redact finds and masks secret values in text and in streams.
package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"io"
	"net/url"
	"slices"
	"strings"
)

// Mask stands in for a secret.
const Mask = "[redacted]"

// minEncoded is the shortest secret whose encodings are looked for too.
// Shorter ones would match innocent text.
const minEncoded = 8

// Set is an immutable set of secrets. The zero Set masks nothing.
type Set struct{ patterns [][]byte }

// With returns s plus secrets, in the clear and as base64, hex, or URL or JSON escapes.
func (s Set) With(secrets ...string) Set {
	patterns := slices.Clone(s.patterns)
	for _, secret := range secrets {
		for _, form := range spellings(secret) {
			if form != "" && !slices.ContainsFunc(patterns, func(p []byte) bool { return string(p) == form }) {
				patterns = append(patterns, []byte(form))
			}
		}
	}
	return Set{patterns}
}

func spellings(secret string) []string {
	if len(secret) < minEncoded {
		return []string{secret}
	}
	hexed := hex.EncodeToString([]byte(secret))
	forms := []string{secret, url.QueryEscape(secret), hexed, strings.ToUpper(hexed)}
	// JSON may or may not escape angle brackets, and may lie within a string of more JSON.
	for _, escaped := range []string{inJSON(secret), strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(secret)} {
		forms = append(forms, escaped, inJSON(escaped))
	}
	// Inside longer base64 text a secret starts at any of three alignments, and
	// the characters at its ends depend on its neighbours.
	for lead := range 3 {
		padded := append(make([]byte, lead), secret...)
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			forms = append(forms, encoding.EncodeToString(padded)[(lead*8+5)/6:len(padded)*8/6])
		}
	}
	return forms
}

func inJSON(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted[1 : len(quoted)-1])
}

// In reports whether data holds any of the secrets.
func (s Set) In(data []byte) bool {
	return slices.ContainsFunc(s.patterns, func(p []byte) bool { return bytes.Contains(data, p) })
}

// String returns text with every secret masked.
func (s Set) String(text string) string {
	var out strings.Builder
	w := s.Writer(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

// Writer masks what is written to it, however a secret is split across writes.
// It holds back bytes that may begin a secret; Close releases them.
func (s Set) Writer(out io.Writer) io.WriteCloser { return &writer{set: s, out: out} }

type writer struct {
	set     Set
	out     io.Writer
	pending []byte
	secret  []bool // for each pending byte, whether it is part of a secret
	masking bool   // whether the last byte released was
}

func (w *writer) Write(p []byte) (int, error) {
	w.pending = append(w.pending, p...)
	w.secret = append(w.secret, make([]bool, len(p))...)
	held := 0
	for _, pattern := range w.set.patterns {
		w.mark(pattern)
		for n := min(len(pattern)-1, len(w.pending)); n > held; n-- {
			if bytes.HasSuffix(w.pending, pattern[:n]) {
				held = n
			}
		}
	}
	return len(p), w.release(len(w.pending) - held)
}

func (w *writer) Close() error { return w.release(len(w.pending)) }

func (w *writer) mark(pattern []byte) {
	for at := 0; ; at++ {
		next := bytes.Index(w.pending[at:], pattern)
		if next < 0 {
			return
		}
		at += next
		for i := range pattern {
			w.secret[at+i] = true
		}
	}
}

func (w *writer) release(n int) error {
	out := make([]byte, 0, n)
	for i, b := range w.pending[:n] {
		switch {
		case !w.secret[i]:
			out = append(out, b)
		case !w.masking:
			out = append(out, Mask...)
		}
		w.masking = w.secret[i]
	}
	w.pending, w.secret = slices.Delete(w.pending, 0, n), slices.Delete(w.secret, 0, n)
	if len(out) == 0 {
		return nil
	}
	_, err := w.out.Write(out)
	return err
}

// IsDistinct reports whether a value can be masked without garbling ordinary text, as a placeholder such as "test" or "password" would.
func IsDistinct(value string) bool {
	return len(value) > 12 || len(value) >= minEncoded && strings.Trim(value, "abcdefghijklmnopqrstuvwxyz") != ""
}
