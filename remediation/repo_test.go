package remediation

import (
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

const hub = "hub.example.test"

func TestTokenGoesOnlyToTheGitHubHost(t *testing.T) {
	const hosted = "acme/api with the token"
	for location, want := range map[string]string{
		"acme/api":                                hosted,
		"git@hub.example.test:acme/api.git":       hosted,
		"ssh://git@HUB.example.test:22/acme/api":  hosted,
		"https://hub.example.test/acme/api.git":   "https://hub.example.test/acme/api.git with the token",
		"https://hub.example.test:443/acme/api":   "https://hub.example.test:443/acme/api with the token",
		"https://hub.example.test:8443/acme/api":  "https://hub.example.test:8443/acme/api",
		"https://x.hub.example.test/acme/api":     "https://x.hub.example.test/acme/api",
		"https://hub.example.test.evil.test/acme": "https://hub.example.test.evil.test/acme",
	} {
		repo, err := locate(hub, location)
		testkit.Must(t, err)
		got := repo.name
		if repo.slug != "" {
			got += " with the token"
		}
		testkit.Equal(t, got, want)
	}
}

func TestBadRepositoryIsRefusedClearly(t *testing.T) {
	for location, want := range map[string]string{
		"git@other.example.test:acme/api.git":      "SSH addresses work only",
		"http://hub.example.test/acme/api":         "not sent over plain http",
		"https://u:hunter2@hub.example.test/a/b":   "may not hold credentials",
		"https://u:hunter2@hub.example.test:x/a/b": "malformed",
		"u:hunter2@hub.example.test/a/b":           "is not a directory",
		"git://hub.example.test/acme/api":          "must begin with",
		"ext::sh -c id":                            "is not a directory",
		"--upload-pack=x/y":                        "is not a directory",
		"./missing":                                "is not a directory",
		"internal":                                 "not the top directory of a git repository",
	} {
		_, err := locate(hub, location)
		if testkit.ErrorSays(t, err, want); err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the password is in %q", err)
		}
	}
}

func TestWhichRowsAreARepositorys(t *testing.T) {
	rows := []findings.Finding{{Repo: "Acme/API", Package: "a"}, {Repo: "acme/web", Package: "b"}, {Package: "c"}}
	api := []findings.Finding{{Package: "a"}, {Package: "c"}}
	for _, repo := range []repository{{slug: "acme/api"}, {basename: "api"}} {
		got, err := repo.own(rows)
		testkit.Must(t, err)
		testkit.Equal(t, got, api)
	}
	got, err := repository{basename: "my-clone"}.own(rows[:1])
	testkit.Must(t, err)
	testkit.Equal(t, got, api[:1])
	_, err = repository{basename: "my-clone"}.own(rows)
	testkit.ErrorSays(t, err, "about 2 repositories")
	_, err = repository{slug: "acme/other"}.own(rows[:2])
	testkit.ErrorSays(t, err, "none of the findings")
}
