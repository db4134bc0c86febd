package versions

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Range is a set of versions, by order alone. A package manager's constraint
// would not do: it leaves out pre-releases, and those are vulnerable too.
type Range []interval

type interval struct{ low, high bound }

// bound is one end of an interval. With no version, that end is open.
type bound struct {
	version   string
	inclusive bool
}

var (
	comparison = regexp.MustCompile(`^(<=|>=|==|<|>|=)?\s*([^\s,<>=]+)[\s,]*`)
	signs      = strings.NewReplacer("≤", "<=", "≥", ">=")
)

// ParseRange reads comparisons such as ">= 1.0, < 1.2.6", with "||" between
// alternatives. It checks the syntax; [Scheme.Check] checks the versions.
func ParseRange(text string) (Range, error) {
	var r Range
	for alternative := range strings.SplitSeq(signs.Replace(text), "||") {
		in, err := parseInterval(strings.TrimSpace(alternative))
		if err != nil {
			return nil, err
		}
		r = append(r, in)
	}
	return r, nil
}

func parseInterval(text string) (in interval, err error) {
	if low, high, ok := strings.Cut(text, " - "); ok {
		text = ">=" + low + " <=" + high
	}
	if text == "*" {
		return in, nil
	}
	for first := true; first || text != ""; first = false {
		match := comparison.FindStringSubmatch(text)
		if match == nil || !Plausible(match[2]) {
			return in, errors.New(`want comparisons such as ">= 1.0.0, < 1.2.6"`)
		}
		text = text[len(match[0]):]
		operator := match[1]
		for sign, end := range map[string]*bound{"<": &in.low, ">": &in.high} {
			if strings.HasPrefix(operator, sign) {
				continue
			}
			if end.version != "" {
				return in, errors.New(`it has two bounds on one side; put "||" between alternatives`)
			}
			*end = bound{match[2], operator != "<" && operator != ">"}
		}
	}
	// Advisories say ">= 0" for "from the start", and Go's pseudo-versions sort below 0.0.0.
	if strings.Trim(in.low.version, "v0.-") == "" && in.low != in.high {
		in.low = bound{}
	}
	return in, nil
}

// Check refuses a range that has an invalid version or can match nothing.
func (s Scheme) Check(r Range) error {
	for _, in := range r {
		for _, end := range []bound{in.low, in.high} {
			if end.version != "" && !s.Valid(end.version) {
				return fmt.Errorf("%q is not a version of this ecosystem", end.version)
			}
		}
		if in.low.version != "" && in.high.version != "" && !s.inOrder(in.low.version, in.high.version, in.low.inclusive && in.high.inclusive) {
			return fmt.Errorf("no version lies between %s and %s", in.low.version, in.high.version)
		}
	}
	return nil
}

// Contains reports whether version is in r.
func (s Scheme) Contains(r Range, version string) bool {
	return slices.ContainsFunc(r, func(in interval) bool {
		return (in.low.version == "" || s.inOrder(in.low.version, version, in.low.inclusive)) &&
			(in.high.version == "" || s.inOrder(version, in.high.version, in.high.inclusive))
	})
}

func (s Scheme) inOrder(a, b string, orEqual bool) bool {
	order := s.Compare(a, b)
	return order < 0 || order == 0 && orEqual
}

// String spells a range as GitHub does, with "||" between alternatives.
func (r Range) String() string {
	var alternatives []string
	for _, in := range r {
		var parts []string
		for i, end := range []bound{in.low, in.high} {
			if end.version != "" {
				parts = append(parts, "><"[i:i+1]+map[bool]string{true: "="}[end.inclusive]+" "+end.version)
			}
		}
		if in.low == in.high && in.low.inclusive {
			parts = []string{"= " + in.low.version}
		}
		alternatives = append(alternatives, cmp.Or(strings.Join(parts, ", "), ">= 0"))
	}
	return strings.Join(alternatives, " || ")
}
