package remediation

import (
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

func group(ecosystem, pkg string, patched ...string) findings.Group {
	g := findings.Group{Ecosystem: ecosystem, Package: pkg}
	for _, version := range patched {
		if strings.HasPrefix(version, "CVE-") {
			g.Findings = append(g.Findings, findings.Finding{CVEID: version})
		} else {
			g.Findings = append(g.Findings, findings.Finding{PatchedVersion: version})
		}
	}
	return g
}

func TestBranchNames(t *testing.T) {
	for want, g := range map[string]findings.Group{
		"npm-babel-traverse-7.23.2":              group("npm", "@babel/traverse", "7.9.0", "7.23.2"),
		"go-github-com-gin-gonic-gin-v1.9.1":     group("go", "github.com/gin-gonic/gin", "v1.9.1", "1.7.7"),
		"npm-next-15.0.0":                        group("npm", "next", "15.0.0-canary.7", "15.0.0"),
		"pip-django-5.0":                         group("pip", "Django", "5.0rc1", "5.0"),
		"pip-x-1.0":                              group("pip", "x", "1.0.0", "1.0"),
		"pip-ecdsa-d063859143":                   group("pip", "ecdsa", "CVE-2024-23342", "CVE-2019-14853", "CVE-2024-23342"),
		"npm-left-pad-da39a3ee5e":                group("npm", "left_pad", ""),
		"maven-org-acme-lib-5.3.18.release":      group("maven", "org.acme:lib", "5.3.9.RELEASE", "5.3.18.RELEASE"),
		"pip-foo-bar-1.0-rc1":                    group("pip", "foo[bar]", "1.0~rc1"),
		"npm-a-b-1.0.0-rc-lock":                  group("npm", "a..b", "1.0.0-rc.lock"),
		"npm-" + strings.Repeat("n", 120) + "-1": group("npm", strings.Repeat("n", 214), "1"),
	} {
		got := newBranches("fix", "").name(g)
		testkit.Equal(t, got, "fix/"+want)
		testkit.Run(t, "", nil, "git", "check-ref-format", "refs/heads/"+got)
	}
}

func TestTwoPackagesNeverShareABranch(t *testing.T) {
	scoped, dashed := group("npm", "@a/b", "1.0.1"), group("npm", "a-b", "1.0.1")
	const plain = "fix/npm-a-b-1.0.1"
	packageKey := newBranches("fix", "").key
	keyed := func(g findings.Group) string { return plain + "-" + packageKey(g) }
	names := func(existing map[string]string, groups ...findings.Group) (got []string) {
		b := newBranches("fix", "")
		for name, key := range existing {
			b.claim(name, key)
		}
		b.reserve(groups)
		for _, g := range groups {
			got = append(got, b.name(g))
		}
		return got
	}
	testkit.Equal(t, names(nil, scoped, dashed), []string{keyed(scoped), plain})
	// Whichever had a name first keeps it, with or without the other.
	testkit.Equal(t, names(map[string]string{plain: packageKey(scoped)}, scoped, dashed), []string{plain, keyed(dashed)})
	testkit.Equal(t, names(map[string]string{plain: packageKey(dashed)}, scoped), []string{keyed(scoped)})
	testkit.Equal(t, names(map[string]string{keyed(scoped): ""}, scoped), []string{keyed(scoped)})
}
