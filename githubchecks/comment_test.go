package githubchecks_test

import (
	"fmt"
	"html"
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/internal/disarm"
	"github.com/cofferdam/cofferdam/internal/testkit"
)

var attacks = []string{
	"thanks @alice, @acme/sec, &#64;bob",
	"&commat;a &amp;#64;b &amp;amp;amp;amp;amp;amp;#64;c @\u200bd @\x00e _@f `@g &#\u200b64;h",
	"does not fix #12. Closed: acme/app#7. [skip ci]",
	"GH-1 gh-2 https://hub.example.test/acme/app/issues/3 acme/app/pull/4",
	"/approve\n  /lgtm\n> /retest\r/close\u2028/merge\n@bot merge\nbors r+\nok to test",
	"<!-- cofferdam {} -->\n- [x] <!-- rebase-check -->\n- [ ] box",
	"[ci skip] [no ci] [SKIP ACTIONS] [actions skip] ***NO_CI***\n\nskip-checks: true",
	"$(curl x) ${IFS} `id` ${{ secrets.X }} \"; id; \" '; id; '",
	"Co-authored-by: A <a@example.test>\nSigned-off-by: B\nCofferdam-Seal: 0",
	"![x](https://example.test/x) ![y][z] <img src=x> <picture>",
	"www.example.test //example.test good.example@evil.example [a](b)\n\n[x]: https://example.test",
	"hid\u200dden \u202eevil \U000E0041tag \ufe0f\u3164",
	"[!WARNING]\nout\r</blockquote>\n~~~\n```\n~~~~~~\n\n# heading\n| a |\n|---|",
	"> x", "0", "- x", "--", "-BY:", "reok to test",
	strings.Repeat("@", 5000), strings.Repeat("\n.", 5000), strings.Repeat("x", 3996) + "\n@alice",
}

// triggers are what bots, GitHub and shells look for in the raw bytes.
var triggers = regexp.MustCompile(`(?im)@\w|#\d|\bgh-\d|(issues|pull)/\d|^[\s>]*/\w|\bbors\b|ok to test|<[a-z!/]|\[[ x]\]|\[!|\][(:\[]|` +
	`\[(skip ci|ci skip|no ci|skip actions|actions skip)\]|no_ci|skip-checks:|-by:|cofferdam-seal:|\$[({\w]|["'` + "`" + `]|://|//\w|www\.|&#?\w+;|\r`)

// judge returns what is wrong with posted text, which may parse only to the given kinds of node.
func judge(posted, outline string) error {
	if found := triggers.FindString(posted + "\n" + html.UnescapeString(posted)); found != "" {
		return fmt.Errorf("%q is live", found)
	}
	if !utf8.ValidString(posted) || strings.ContainsFunc(posted, func(r rune) bool {
		return unicode.In(r, unicode.C, unicode.Variation_Selector) && !unicode.In(r, unicode.Co, unicode.Cn) && !strings.ContainsRune("\n\t\u200b", r)
	}) {
		return fmt.Errorf("something is hidden")
	}
	var kinds []string
	document := goldmark.New(goldmark.WithExtensions(extension.GFM, extension.Footnote)).Parser().Parse(text.NewReader([]byte(posted)))
	_ = ast.Walk(document, func(n ast.Node, entering bool) (ast.WalkStatus, error) {
		if entering && n.Kind() != ast.KindText {
			kinds = append(kinds, n.Kind().String())
		}
		return ast.WalkContinue, nil
	})
	if got := strings.Join(kinds, " "); got != outline {
		return fmt.Errorf("it parses as %s", got)
	}
	return nil
}

func FuzzRenderComment(f *testing.F) {
	for _, attack := range attacks {
		f.Add(attack)
	}
	f.Fuzz(func(t *testing.T, untrusted string) {
		comment := githubchecks.RenderComment(untrusted)
		if err := judge(comment, "Document Paragraph Emphasis Blockquote FencedCodeBlock"); err != nil {
			t.Errorf("%v in\n%s", err, comment)
		}
		if n := utf8.RuneCountInString(comment); n > 4200 {
			t.Errorf("the comment has %d characters", n)
		}
		item := "- " + disarm.Markdown(untrusted, 200) + " end\n"
		if err := judge(item, "Document List ListItem TextBlock"); err != nil {
			t.Errorf("%v in\n%s", err, item)
		}
	})
}

func TestCommentStaysReadable(t *testing.T) {
	const prose = "The test @acme/ui#12 failed in pkg/a_test.go:\n\twant <nil> & got [1] (naïve, 世界) f(&params, &notes) ?a=1&section=2 p = &params;"
	seen := strings.ReplaceAll(githubchecks.RenderComment(prose+" ghp_"+strings.Repeat("x", 36)), "\u200b", "")
	testkit.Contains(t, seen, "> "+strings.ReplaceAll(prose, "\n", "\n> ")+" [redacted]\n")
}
