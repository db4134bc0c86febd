package remediation

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
)

var (
	notInSlug  = regexp.MustCompile(`[^a-z0-9]+`)
	notInLabel = regexp.MustCompile(`[^a-z0-9.]+`)
	dots       = regexp.MustCompile(`\.{2,}`)
)

// stranger owns a branch that someone else has a pull request from.
const stranger = "stranger"

// branches gives each package of a repository a branch of its own.
//
// Slugs lose detail: "@a/b" and "a-b" have the same one. A package whose plain
// name is another's gets the name with its key on the end, and keeps that name
// for as long as the branch exists.
type branches struct {
	prefix string
	// base is set if it is not the default branch: a fix for it is another fix.
	base string

	mu     sync.Mutex
	owners map[string]string // name to key; "" if the branch exists and does not say
}

func newBranches(prefix, base string) *branches {
	return &branches{prefix: prefix, base: base, owners: map[string]string{}}
}

// claim records whose an existing branch is.
func (b *branches) claim(name, key string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.owners[name] != stranger {
		b.owners[name] = cmp.Or(key, b.owners[name])
	}
}

// reserve settles the names before the groups race for them. A package that is
// spelt like its slug comes first.
func (b *branches) reserve(groups []findings.Group) {
	for _, exact := range []bool{true, false} {
		for _, group := range groups {
			if (slug(group.Package) == group.Package) == exact {
				b.name(group)
			}
		}
	}
}

// stem is a package's plain name without the label. It is cut so that the last
// part, with a key and ".lock" after it, is a file name.
func (b *branches) stem(group findings.Group) string {
	return fmt.Sprintf("%s/%s-%.120s-", b.prefix, slug(group.Ecosystem), slug(group.Package))
}

// candidates are the two names that a group's branch may have.
func (b *branches) candidates(group findings.Group) (plain, keyed string) {
	plain = b.stem(group) + label(group)
	return plain, plain + "-" + b.key(group)
}

func (b *branches) name(group findings.Group) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	key := b.key(group)
	plain, keyed := b.candidates(group)
	if _, exists := b.owners[keyed]; exists || cmp.Or(b.owners[plain], key) != key {
		return keyed
	}
	b.owners[plain] = key
	return plain
}

// key identifies a fix in branch names, seals and markers.
func (b *branches) key(group findings.Group) string {
	return fmt.Sprintf("%.5x", sha256.Sum256([]byte(group.Ecosystem+"\x00"+group.Package+"\x00"+b.base)))
}

func slug(name string) string {
	return cmp.Or(strings.Trim(notInSlug.ReplaceAllString(strings.ToLower(name), "-"), "-"), "dep")
}

// distinct returns one field's values, sorted, without the empty one.
func distinct(group findings.Group, field func(findings.Finding) string) (values []string) {
	for _, row := range group.Findings {
		if value := field(row); value != "" {
			values = append(values, value)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

// highestPatched is empty if no finding names a patched version.
func highestPatched(group findings.Group) string {
	patched := distinct(group, func(f findings.Finding) string { return f.PatchedVersion })
	if len(patched) == 0 {
		return ""
	}
	return slices.MaxFunc(patched, versions.For(group.Ecosystem).Compare)
}

// label is the highest patched version or, with none, a digest of the CVE IDs.
// It comes from the findings alone, so a branch can be looked for without a clone.
func label(group findings.Group) string {
	highest := highestPatched(group)
	if highest == "" {
		cves := distinct(group, func(f findings.Finding) string { return f.CVEID })
		return fmt.Sprintf("%.5x", sha1.Sum([]byte(strings.Join(cves, "\n"))))
	}
	text := dots.ReplaceAllString(notInLabel.ReplaceAllString(strings.ToLower(highest), "-"), ".")
	text = cmp.Or(strings.Trim(fmt.Sprintf("%.64s", text), ".-"), "0")
	if stem, reserved := strings.CutSuffix(text, ".lock"); reserved {
		return stem + "-lock"
	}
	return text
}
