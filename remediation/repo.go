package remediation

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/internal/trust"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

var errNoForge = errors.New("an owner/name repository needs credentials for GitHub: set REMEDIATION_GITHUB_TOKEN or, from Go, Options.Forge")

// repository is a path, a URL or owner/name, understood.
type repository struct {
	// name is how results and logs call it.
	name string
	// slug is its path on the forge, if it is on the forge's host.
	slug string
	// basename is the last part of its location.
	basename string
	// With neither a gitDir nor a url, it was given as owner/name.
	gitDir string
	url    *url.URL
}

func hosted(slug string) repository {
	return repository{name: slug, slug: slug, basename: path.Base(slug)}
}

func (r repository) takesPullRequests() bool { return r.gitDir == "" && r.url == nil }

var sshAddress = regexp.MustCompile(`^(?:ssh://(?:[\w.-]+@)?([\w.-]+)(?::\d+)?/|[\w.-]+@([\w.-]+):/?)(.*?)(?:\.git)?/?$`)

// locate understands a repository that the caller named, which must be allowed.
func (f *Fixer) locate(location string) (repository, error) {
	host := ""
	if f.opts.Forge != nil {
		host = f.opts.Forge.Host()
	}
	repo, err := locate(host, location)
	switch {
	case err == nil && repo.takesPullRequests() && host == "":
		err = errNoForge
	case err == nil && !f.allows(repo):
		err = fmt.Errorf("%s is not on the allow-list of repositories", repo.slug)
	}
	return repo, err
}

func (f *Fixer) allows(repo repository) bool {
	return repo.slug == "" || len(f.opts.AllowRepos) == 0 || slices.ContainsFunc(f.opts.AllowRepos, func(pattern string) bool {
		matched, _ := path.Match(strings.ToLower(pattern), strings.ToLower(repo.slug))
		return matched
	})
}

// locate takes the forge's host, or "". Its errors never repeat a URL, which may hold a password.
func locate(host, location string) (repository, error) {
	if match := sshAddress.FindStringSubmatch(location); match != nil {
		hostname, _, _ := strings.Cut(cmp.Or(host, "github.com"), ":")
		if !strings.EqualFold(match[1]+match[2], hostname) || !names.IsRepo(match[3]) {
			return repository{}, fmt.Errorf("SSH addresses work only for repositories on %s; use an https URL or a local clone", hostname)
		}
		return hosted(match[3]), nil
	}
	if strings.Contains(location, "://") {
		return locateURL(host, location)
	}
	if _, err := os.Stat(location); err != nil && names.IsRepo(location) {
		return hosted(strings.TrimSuffix(location, ".git")), nil
	}
	return locatePath(location)
}

func locateURL(host, location string) (repository, error) {
	u, err := url.Parse(location)
	switch {
	case err != nil:
		return repository{}, errors.New("the repository's URL is malformed")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return repository{}, errors.New("the repository's URL may not hold credentials, a query or a fragment; a token goes in the settings")
	case u.Scheme == "file":
		return locatePath(u.Path)
	case u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "":
		return repository{}, errors.New("the repository's URL must begin with https://, http:// or file://")
	}
	slug := strings.TrimSuffix(strings.Trim(path.Clean("/"+u.Path), "/"), ".git")
	repo := repository{name: u.String(), basename: path.Base(slug), url: u}
	if strings.EqualFold(strings.TrimSuffix(u.Host, ":443"), strings.TrimSuffix(host, ":443")) {
		if repo.slug = slug; !trust.Confidential(u) {
			return repository{}, errors.New("the token is not sent over plain http; use https")
		}
	}
	return repo, nil
}

func locatePath(location string) (repository, error) {
	dir, err := filepath.Abs(location)
	if info, statErr := os.Stat(dir); err != nil || statErr != nil || !info.IsDir() || location == "" {
		return repository{}, fmt.Errorf("%q is not a directory, a git URL or owner/name", location[strings.LastIndex(location, "@")+1:])
	}
	// No search upwards: a directory inside some other repository is not that repository.
	for _, c := range []struct{ gitDir, mark string }{{".git", ".git"}, {".", "objects/pack"}} {
		if _, err := os.Stat(filepath.Join(dir, c.mark)); err == nil {
			basename := strings.TrimSuffix(filepath.Base(dir), ".git")
			return repository{name: location, basename: basename, gitDir: filepath.Join(dir, c.gitDir)}, nil
		}
	}
	return repository{}, fmt.Errorf("%q is not the top directory of a git repository", location)
}

// own returns the rows that are about r: those that name it, and those that name none.
func (r repository) own(rows []findings.Finding) ([]findings.Finding, error) {
	named := map[string]bool{}
	for _, row := range rows {
		named[strings.ToLower(row.Repo)] = true
	}
	delete(named, "")
	all := slices.Sorted(maps.Keys(named))

	slug := strings.ToLower(r.slug)
	if !names.IsRepo(slug) && len(all) > 0 {
		// A clone does not say what it is a clone of, so go by its name.
		matches := slices.DeleteFunc(slices.Clone(all), func(name string) bool {
			return len(all) > 1 && !strings.EqualFold(path.Base(name), r.basename)
		})
		if len(matches) != 1 {
			return nil, fmt.Errorf("the findings are about %d repositories, and the name %q picks out no single one; give only this one's rows", len(all), r.basename)
		}
		slug = matches[0]
	}
	var own []findings.Finding
	for _, row := range rows {
		if row.Repo == "" || strings.EqualFold(row.Repo, slug) {
			row.Repo = ""
			own = append(own, row)
		}
	}
	if len(own) == 0 && len(rows) > 0 {
		return nil, fmt.Errorf("none of the findings is about %s; the first is about %s", r.name, rows[0].Repo)
	}
	return own, nil
}
