package redact

import (
	"encoding/base64"
	"encoding/hex"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cofferdam/cofferdam/internal/seeded"
)

func TestMasksOverlappingSecretsWhole(t *testing.T) {
	got := Set{}.With("abcd", "cdef", "").String("x abcdef y abc")
	if want := "x [redacted] y abc"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFindsEncodedSecrets(t *testing.T) {
	const secret = "made-up/token+0123456789"
	set := Set{}.With(secret)
	for _, lead := range []string{"", "a", "ab", "x-access-token:"} {
		if text := base64.StdEncoding.EncodeToString([]byte(lead + secret + "\n")); !set.In([]byte(text)) {
			t.Errorf("missed base64 after %q", lead)
		}
	}
	if !set.In([]byte(hex.EncodeToString([]byte(secret)))) || set.In([]byte(secret[1:])) {
		t.Error("want hex found, and a fragment not")
	}
}

func TestChunkingChangesNothing(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		secrets := rapid.SliceOfN(rapid.StringMatching(`[xy]{2,5}`), 1, 3).Draw(t, "secrets")
		chunks := rapid.SliceOf(rapid.StringMatching(`[xyz]{0,4}`)).Draw(t, "chunks")
		set := Set{}.With(secrets...)
		var out strings.Builder
		w := set.Writer(&out)
		for _, chunk := range chunks {
			_, _ = w.Write([]byte(chunk))
		}
		_ = w.Close()
		if want := set.String(strings.Join(chunks, "")); out.String() != want {
			t.Fatalf("streamed %q, whole %q", out.String(), want)
		}
		for _, secret := range secrets {
			if strings.Contains(out.String(), secret) {
				t.Fatalf("%q is left in %q", secret, out.String())
			}
		}
	})
}
