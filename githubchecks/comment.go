package githubchecks

import "github.com/cofferdam/cofferdam/internal/disarm"

const (
	commentHeader = "**Automated note on the CI failures of this update.** A program wrote the text below, and nobody has checked it.\n\n"
	maxQuoted     = 4000
)

// RenderComment returns untrusted text as a comment that is safe to post: a
// block quote under a fixed header, in which nothing can mention anyone, link
// or close an issue, drive a bot, skip CI, load an image or hide. The quoted
// text is cut to 4,000 characters, counted after escaping.
func RenderComment(text string) string { return commentHeader + disarm.Quote(text, maxQuoted) }
