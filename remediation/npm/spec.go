package npm

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"deps.dev/util/semver"

	"github.com/cofferdam/cofferdam/remediation/internal/versions"
)

var (
	order       = versions.For("npm")
	packageName = regexp.MustCompile(`^(@[\w.~-]+/)?\w[\w.~-]*$`)
	aliased     = regexp.MustCompile(`^npm:(@?[^@]+)(?:@(.*))?$`)
	distTag     = regexp.MustCompile(`^[A-Za-z][\w.-]*$`)
	notRegistry = regexp.MustCompile(`(?i)[:/\\]|^\.|\.(tgz|tar|tar\.gz)$`)
	versionText = regexp.MustCompile(`\d+(\.(\d+|[xX*])){0,2}(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?`)
)

// spec is what a manifest asks for under a name: a range, a tag, an alias
// ("npm:other@^1"), or a source such as a git URL.
type spec string

// split returns the package that an alias names, if s is one, and the range.
func (s spec) split() (alias, wanted string) {
	if match := aliased.FindStringSubmatch(string(s)); match != nil {
		return match[1], match[2]
	}
	return "", string(s)
}

// with returns s with another range, and the same alias.
func (s spec) with(wanted string) spec {
	if alias, _ := s.split(); alias != "" {
		return spec("npm:" + alias + "@" + wanted)
	}
	return spec(wanted)
}

func (s spec) fromRegistry() bool {
	_, wanted := s.split()
	return !notRegistry.MatchString(wanted)
}

func (s spec) isTag() bool {
	_, wanted := s.split()
	_, err := semver.NPM.ParseConstraint(wanted)
	return err != nil && distTag.MatchString(wanted)
}

// matcher returns the test of whether s takes a version. As in npm, a tag takes any.
func (s spec) matcher() func(version string) bool {
	_, wanted := s.split()
	wanted = strings.TrimSpace(wanted)
	constraint, err := semver.NPM.ParseConstraint(wanted)
	switch {
	case wanted == "" || wanted == "*":
		return func(string) bool { return true }
	case err != nil:
		return func(string) bool { return distTag.MatchString(wanted) }
	}
	return constraint.Match
}

func (s spec) admits(version string) bool { return s.matcher()(version) }

// overlaps reports whether some version is in both ranges.
func (s spec) overlaps(other spec) bool {
	_, wanted := other.split()
	a, aErr := semver.NPM.ParseConstraint(string(s))
	b, bErr := semver.NPM.ParseConstraint(wanted)
	if aErr != nil || bErr != nil {
		return aErr == nil
	}
	both := a.Set()
	return both.Intersect(b.Set()) == nil && !both.Empty()
}

// least returns the first of the options that s takes, or "".
func (s spec) least(options []string) string {
	if i := slices.IndexFunc(options, s.matcher()); i >= 0 {
		return options[i]
	}
	return ""
}

// raise returns s with only its version's bytes changed, so that it starts at version.
// A loose range that already takes the version, such as "1.x", stays as it is.
func (s spec) raise(version string) spec {
	_, wanted := s.split()
	found := versionText.FindAllStringIndex(wanted, -1)
	if len(found) == 0 {
		return s
	}
	swap := func(text string, at []int, with string) string { return text[:at[0]] + with + text[at[1]:] }
	first, last := found[0], found[len(found)-1]
	lastText := wanted[last[0]:last[1]]
	operator := strings.TrimRight(wanted[:last[0]], " v")
	isCeiling := strings.HasSuffix(operator, "<") || strings.HasSuffix(operator, "<=") || strings.HasSuffix(operator, ">")
	raised := wanted
	switch {
	case len(found) == 1 && !isCeiling && strings.Count(lastText, ".") >= 2 && order.Valid(lastText):
		raised = swap(wanted, last, version)
	case s.admits(version):
	case strings.Contains(wanted, "||"):
		raised += " || ^" + version
	default:
		to := samePrecision(lastText, version)
		if strings.HasSuffix(operator, "<") {
			to = samePrecision(lastText, above(version, lastText))
		}
		if raised = swap(wanted, last, to); len(found) == 2 {
			raised = swap(raised, first, version)
		}
	}
	if !s.with(raised).admits(version) {
		raised = "^" + version
	}
	return s.with(raised)
}

// samePrecision writes version with as many parts, and the same wildcards, as model.
func samePrecision(model, version string) string {
	parts, numbers := strings.SplitN(model, ".", 3), strings.SplitN(version, ".", 3)
	for i, part := range parts {
		if !slices.Contains([]string{"x", "X", "*"}, part) && i < len(numbers) {
			parts[i] = numbers[i]
		}
	}
	return strings.Join(parts, ".")
}

// above returns the next ceiling over version that is as round as model: the next
// major for "2.0.0", the next minor for "1.3.0".
func above(version, model string) string {
	numbers := func(text string) (n [3]int) {
		text, _, _ = strings.Cut(text, "-")
		for i, part := range strings.SplitN(text, ".", 3) {
			n[i], _ = strconv.Atoi(part)
		}
		return n
	}
	v, m := numbers(version), numbers(model)
	switch {
	case m[2] != 0:
		return fmt.Sprintf("%d.%d.%d", v[0], v[1], v[2]+1)
	case m[1] != 0:
		return fmt.Sprintf("%d.%d.0", v[0], v[1]+1)
	}
	return fmt.Sprintf("%d.0.0", v[0]+1)
}
