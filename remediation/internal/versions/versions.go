// Package versions orders versions and reads the ranges of advisories.
package versions

import (
	"regexp"
	"strings"

	depsdev "deps.dev/util/semver"
	"golang.org/x/mod/semver"
)

// Scheme is an ecosystem's rules for versions. The zero Scheme is semantic
// versioning, with or without a leading "v".
type Scheme struct{ system depsdev.System }

// For returns the scheme of an ecosystem, named as GitHub names it.
func For(ecosystem string) Scheme {
	return Scheme{map[string]depsdev.System{
		"pip": depsdev.PyPI, "maven": depsdev.Maven, "rubygems": depsdev.RubyGems, "nuget": depsdev.NuGet, "composer": depsdev.Composer,
	}[ecosystem]}
}

var (
	token  = regexp.MustCompile(`^v?[0-9][0-9A-Za-z.+_~:!-]{0,127}$`)
	padded = regexp.MustCompile(`^v?0*(\d+)\.0*(\d+)\.0*(\d+)`)
)

// Plausible reports whether text could be a version in some ecosystem.
func Plausible(text string) bool { return token.MatchString(text) }

// canonical spells a semantic version as x/mod does. Advisories write Docker's
// versions with zero padding, as in 19.03.9.
func canonical(version string) string {
	if v := "v" + strings.TrimPrefix(version, "v"); semver.IsValid(v) {
		return v
	}
	return padded.ReplaceAllString(version, "v$1.$2.$3")
}

// Valid reports whether version can be ordered.
func (s Scheme) Valid(version string) bool {
	if s.system == depsdev.DefaultSystem {
		return Plausible(version) && semver.IsValid(canonical(version))
	}
	v, err := s.system.Parse(version)
	return Plausible(version) && err == nil && !v.IsWildcard()
}

// Compare orders two versions, ignoring build metadata such as "+incompatible".
// An invalid version is below every valid one.
func (s Scheme) Compare(a, b string) int {
	if s.system == depsdev.DefaultSystem {
		return semver.Compare(canonical(a), canonical(b))
	}
	return s.system.Compare(a, b)
}

// Stable reports whether version is valid and no pre-release.
func (s Scheme) Stable(version string) bool {
	if s.system == depsdev.DefaultSystem {
		return s.Valid(version) && semver.Prerelease(canonical(version)) == ""
	}
	v, err := s.system.Parse(version)
	return err == nil && !v.IsPrerelease()
}

var major = regexp.MustCompile(`^v?0*(\d+)`)

// Major returns the first number of a version, as "v1".
func Major(version string) string { return major.ReplaceAllString(major.FindString(version), "v$1") }
