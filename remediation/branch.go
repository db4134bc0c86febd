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
	"github.com/cofferdam/cofferdam/remediation/internal/gitrepo"
	"github.com/cofferdam/cofferdam/remediation/internal/versions"
)

var (
	notInSlug  = regexp.MustCompile(`[^a-z0-9]+`)
	notInLabel = regexp.MustCompile(`[^a-z0-9.]+`)
	dots       = regexp.MustCompile(`\.{2,}`)
)

// branches gives each package of a repository a branch of its own.
//
// Slugs lose detail: "@a/b" and "a-b" have the same one. A package whose plain
// name is another's gets the name with its key on the end, and keeps that name
// for as long as the branch exists.
type branches struct {
	prefix string
	tips   map[string]gitrepo.Commit

	mu     sync.Mutex
	owners map[string]string // plain name to package key
}

func newBranches(prefix string, tips map[string]gitrepo.Commit) *branches {
	b := &branches{prefix: prefix, tips: tips, owners: map[string]string{}}
	for name, tip := range tips {
		b.owners[name] = tip.Key
	}
	return b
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

func (b *branches) name(group findings.Group) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	key := packageKey(group)
	// Cut so that the last part, with a key and ".lock" after it, is a file name.
	plain := fmt.Sprintf("%s/%s-%.120s-%s", b.prefix, slug(group.Ecosystem), slug(group.Package), label(group))
	keyed := plain + "-" + key
	if _, exists := b.tips[keyed]; exists || cmp.Or(b.owners[plain], key) != key {
		return keyed
	}
	b.owners[plain] = key
	return plain
}

// packageKey identifies a package in branch names and in seals.
func packageKey(group findings.Group) string {
	return fmt.Sprintf("%.5x", sha256.Sum256([]byte(group.Ecosystem+"\x00"+group.Package)))
}

func slug(name string) string {
	return cmp.Or(strings.Trim(notInSlug.ReplaceAllString(strings.ToLower(name), "-"), "-"), "dep")
}

// label is the highest patched version or, with none, a digest of the CVE IDs.
// It comes from the findings alone, so a branch can be looked for without a clone.
func label(group findings.Group) string {
	var patched, cves []string
	for _, f := range group.Findings {
		patched, cves = append(patched, f.PatchedVersion), append(cves, f.CVEID)
	}
	distinct := func(list []string) []string {
		return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(list))), func(s string) bool { return s == "" })
	}
	if patched = distinct(patched); len(patched) == 0 {
		return fmt.Sprintf("%.5x", sha1.Sum([]byte(strings.Join(distinct(cves), "\n"))))
	}
	highest := slices.MaxFunc(patched, versions.For(group.Ecosystem).Compare)
	text := dots.ReplaceAllString(notInLabel.ReplaceAllString(strings.ToLower(highest), "-"), ".")
	text = cmp.Or(strings.Trim(fmt.Sprintf("%.64s", text), ".-"), "0")
	if stem, reserved := strings.CutSuffix(text, ".lock"); reserved {
		return stem + "-lock"
	}
	return text
}
