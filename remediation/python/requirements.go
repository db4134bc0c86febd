package python

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"deps.dev/util/semver"

	"github.com/cofferdam/cofferdam/remediation/internal/locked"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
)

// requirement is one line of PEP 508, with pip's hashes.
type requirement struct {
	name, extras, specifier, marker string
	// url is set in place of a specifier.
	url    string
	hashes []string
	// start and end are where it stands in its file, and at is where its specifier does.
	start, end, at int
}

var (
	requirementLine = regexp.MustCompile(`^\s*([A-Za-z0-9][\w.-]*)\s*(\[[^\]]*\])?\s*(?:@\s*(\S+)|\(?((?:[<>=!~]=?=?\s*[\w.*+!-]+(?:\s*,\s*)?)*)\)?)\s*(?:;\s*(.*?))?\s*((?:--hash[= ]\s*\S+\s*)*)$`)
	hashOption      = regexp.MustCompile(`--hash[= ]\s*(\S+)`)
	logicalLine     = regexp.MustCompile(`(?m)^[ \t]*#.*|(?:.*\\\r?\n)*.+`)
	comment         = regexp.MustCompile(`(?s)(^|\s)#.*`)
	clause          = regexp.MustCompile(`([<>=!~]=?=?)(\s*)([\w.*+!-]+)`)
	egg             = regexp.MustCompile(`[#&]egg=([\w.-]+)`)
)

// parseRequirement reads text that stands at an offset of its file.
func parseRequirement(text string, offset int) (r requirement, ok bool) {
	// Blanks of the same length keep the offsets.
	text = strings.TrimRight(comment.ReplaceAllString(strings.NewReplacer("\\\r\n", "   ", "\\\n", "  ", "\uFEFF", "   ").Replace(text), ""), " \t\r")
	match := requirementLine.FindStringSubmatchIndex(text)
	if match == nil {
		return r, false
	}
	part := func(n int) string { return text[max(match[2*n], 0):max(match[2*n+1], 0)] }
	r = requirement{name: normal(part(1)), extras: part(2), url: part(3), specifier: part(4), marker: part(5), start: offset, end: offset + len(text), at: offset + match[8]}
	for _, hash := range hashOption.FindAllStringSubmatch(part(6), -1) {
		r.hashes = append(r.hashes, hash[1])
	}
	return r, true
}

// requirements is a file of them.
type requirements struct {
	requirements []requirement
	// others are the lines that are neither those nor comments: options, paths and URLs.
	others []string
}

func parseRequirements(text string) (file requirements) {
	for _, span := range logicalLine.FindAllStringIndex(text, -1) {
		line := text[span[0]:span[1]]
		if name := archiveName.FindStringSubmatch(line); name != nil {
			file.requirements = append(file.requirements, requirement{name: normal(name[1]), url: strings.TrimSpace(line)})
		} else if r, ok := parseRequirement(line, span[0]); ok {
			file.requirements = append(file.requirements, r)
		} else if line = strings.Join(strings.Fields(comment.ReplaceAllString(strings.TrimPrefix(line, "\uFEFF"), "")), " "); line != "" {
			if file.others = append(file.others, line); egg.MatchString(line) {
				file.requirements = append(file.requirements, requirement{name: normal(egg.FindStringSubmatch(line)[1]), url: line})
			} else if name := leadingName.FindStringSubmatch(line); name != nil {
				file.requirements = append(file.requirements, requirement{name: normal(name[1]), url: line})
			}
		}
	}
	return file
}

// archiveName begins a line that is the path or the URL of a wheel or a source archive.
var archiveName = regexp.MustCompile(`^\s*(?:[^@#\s]*(?:://\S*)?/)?([A-Za-z0-9][\w.-]*?)-\d[^/\s]*\.(?:whl|tar\.gz|tgz|zip)(?:$|[\s;\[]|#sha)`)

// leadingName begins a requirement that cannot be read to its end.
var leadingName = regexp.MustCompile(`^([A-Za-z0-9][\w.-]*)\s*[\[<>=!~;]`)

func (r requirement) line() string {
	return strings.TrimSuffix(r.name+r.extras+r.specifier+" ; "+r.marker, " ; ") + "\n"
}

func (r requirement) entry() entry {
	e := entry{Entry: locked.Entry{Name: r.name, Checksums: r.hashes}, specifier: r.specifier}
	if r.url != "" {
		e.Source = locked.Elsewhere + r.url
	}
	for _, c := range clause.FindAllStringSubmatch(r.specifier, -1) {
		switch version := strings.TrimSuffix(c[3], ".*"); {
		case strings.HasPrefix(c[1], "==") && version == c[3]:
			e.Version = version
		case slices.Contains([]string{">=", ">", "~=", "=="}, c[1]):
			e.floor = version
		}
	}
	return e
}

func admits(specifier, version string) bool {
	constraint, err := semver.PyPI.ParseConstraint(specifier)
	return strings.TrimSpace(specifier) == "" || err == nil && constraint.Match(version)
}

// raise changes only the versions in a specifier: its least becomes version, and a ceiling that is in the way moves up to the next major.
func raise(specifier, version string) string {
	return clause.ReplaceAllStringFunc(specifier, func(text string) string {
		c := clause.FindStringSubmatch(text)
		switch {
		case c[1] == "!=" || strings.HasPrefix(c[1], "<") && admits(text, version):
			return text
		case c[1] == "<":
			return "<" + c[2] + nextMajor(version)
		case c[1] == ">":
			return ">=" + c[2] + version
		case c[1] == "~=" && strings.Count(c[3], ".") == 1 && strings.Count(version, ".") > 1:
			return ">=" + c[2] + version + ",<" + c[2] + nextMajor(version) // "~=" would now hold it to its minor
		case strings.HasSuffix(c[3], ".*"):
			return ">=" + c[2] + version + ",<" + c[2] + nextMajor(version)
		}
		return c[1] + c[2] + version
	})
}

func nextMajor(version string) string {
	major, _ := strconv.Atoi(strings.TrimPrefix(versions.Major(version), "v"))
	return strconv.Itoa(major + 1)
}

var hashList = regexp.MustCompile(`(?s)([\s\\]+--hash[= ]\s*)\S+(?:[\s\\]+--hash[= ]\s*\S+)*$`)

// rewrite returns a requirement's text with another specifier and, if it has hashes, those laid out as they were.
func (r requirement) rewrite(file, specifier string, hashes []string) string {
	rest := file[r.at+len(r.specifier) : r.end]
	if match := hashList.FindStringSubmatch(rest); match != nil {
		rest = strings.TrimSuffix(rest, match[0]) + match[1] + strings.Join(hashes, match[1])
	}
	return file[r.start:r.at] + specifier + rest
}
