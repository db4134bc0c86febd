package python

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/plaintext"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/internal/locked"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// lockAbove returns the lockfile beside a manifest or above it, or "".
func lockAbove(files tree.Tree, name string) string {
	dir := path.Dir(name)
	for _, lock := range []string{"uv.lock", "poetry.lock", "pdm.lock"} {
		if files[path.Join(dir, lock)].IsRegular() {
			return path.Join(dir, lock)
		}
	}
	if dir == "." {
		return ""
	}
	return lockAbove(files, dir)
}

// entry is a release that a file holds. floor is set in place of its version if the file gives only the least.
type entry struct {
	locked.Entry
	floor, specifier string
}

// entries returns what a file says is installed. A manifest that has a lockfile says nothing.
func entries(files tree.Tree, name string) (found []entry, err error) {
	text, err := plaintext.Read(bytes.NewReader(files[name].Data), 1<<30)
	switch kindOf(name) {
	case isUVLock, isPoetryLock:
		found, _, err = parseLock(string(text))
	case isRequirements:
		for _, r := range parseRequirements(string(text)).requirements {
			found = append(found, r.entry())
		}
		if bytes.HasPrefix(text, []byte("version https://git-lfs")) {
			err = errors.New("it is a pointer of Git LFS")
		}
	case isProject:
		var p project
		if p, err = parseProject(string(text)); !isLocked(files, name, p.name) {
			for _, r := range p.requirements {
				found = append(found, r.entry())
			}
		}
	}
	if err != nil {
		err = fmt.Errorf("%s cannot be read: %w", name, err)
	}
	return found, err
}

// isLocked reports whether a project is in a lockfile: its own, its workspace's, or requirements that were compiled from it.
func isLocked(files tree.Tree, name, projectName string) bool {
	lock := lockAbove(files, name)
	return lock != "" && (path.Dir(lock) == path.Dir(name) || bytes.Contains(files[lock].Data, []byte(`name = "`+normal(projectName)+`"`))) ||
		fromProject.Match(files[path.Join(path.Dir(name), "requirements.txt")].Data)
}

var (
	fromProject = regexp.MustCompile(`(?m)^\s*#.*(\(\S*pyproject\.toml\)|compile\b.* \S*pyproject\.toml)`)
	compiled    = regexp.MustCompile(`# via\b|--hash[= ]|(?m)^#.*\b(pip.compile|uv export)\b`)
)

// isOpen reports whether a manifest may bring in packages that no file of its directory lists.
func isOpen(files tree.Tree, name string) bool {
	if found, _ := entries(files, name); len(found) == 0 && kindOf(name) != isUnread || lockAbove(files, name) != "" && kindOf(name) != isRequirements {
		return false
	}
	return len(files.Paths(func(other string) bool {
		return path.Dir(other) == path.Dir(name) && (strings.HasSuffix(other, ".lock") && kindOf(other) != isOther || kindOf(other) == isRequirements && compiled.Match(files[other].Data))
	})) == 0
}

// unreadIncludes returns the files that a requirements file takes in, and whose names do not mark them as ours to read.
func unreadIncludes(files tree.Tree, name string) []string {
	return slices.DeleteFunc(includes(files, name), func(other string) bool { return kindOf(other) == isRequirements })
}

var includeOption = regexp.MustCompile(`^(?:--requirement|--constraint|-r|-c)[= ]*(\S+)`)

func includes(files tree.Tree, name string) (others []string) {
	if kindOf(name) != isRequirements {
		return nil
	}
	for _, line := range parseRequirements(string(files[name].Data)).others {
		if match := includeOption.FindStringSubmatch(line); match != nil && strings.Contains(match[1], "://") {
			others = append(others, "a URL")
		} else if match != nil {
			others = append(others, path.Join(path.Dir(name), match[1]))
		}
	}
	return others
}

// use is a copy, and the entry that holds it.
type use struct {
	ecosystem.Copy
	entry
	// obstacle is why it cannot be moved, if it cannot.
	obstacle ecosystem.Obstacle
}

func survey(files tree.Tree, v ecosystem.Vulnerability) (uses []use) {
	mention := regexp.MustCompile(`(?i)(^|[^\w.-])` + strings.ReplaceAll(regexp.QuoteMeta(v.Package), "-", `[-_.]+`) + `($|[^\w.-])`)
	covered := files.Paths(func(name string) bool { return kindOf(name) != isOther && files[name].IsRegular() && v.Covers(name) })
	for _, name := range covered {
		unknown := func(reason string, forAgent bool) {
			uses = append(uses, use{Copy: ecosystem.Copy{File: name}, obstacle: ecosystem.Obstacle{Reason: reason, ForAgent: forAgent}})
		}
		found, err := entries(files, name)
		switch isInvolved := mention.Match(files[name].Data); {
		case err != nil && (isInvolved || v.Names(name) || kindOf(name) != isProject):
			unknown(err.Error(), false)
		case kindOf(name) == isUnread && isInvolved && hasNoLock(files, name, v.Package):
			unknown(name+" belongs to a tool that has no driver", true)
		}
		for _, other := range unreadIncludes(files, name) {
			unknown(fmt.Sprintf(`%s includes %s, which is not read; a .txt with "requirements" in its name or its directory's is`, name, other), false)
		}
		for _, e := range found {
			// A range counts as its least version, if that is vulnerable or nothing above it is.
			isAllClear := !v.Affects("999999") && len(v.Patched) > 0 && v.Compare(v.Patched[len(v.Patched)-1], e.floor) <= 0
			switch {
			case e.Name != v.Package:
			case e.Version != "":
				uses = append(uses, use{Copy: ecosystem.Copy{File: name, Version: e.Version}, entry: e})
			case e.floor != "" && (v.Affects(e.floor) || isAllClear):
				uses = append(uses, use{Copy: ecosystem.Copy{File: name, Version: e.floor}, entry: e})
			case !e.FromRegistry() || !isPinnedBeside(files, name, v.Package, e.specifier):
				unknown(fmt.Sprintf("%s does not pin %s, so its version cannot be known; pin it, or commit a lockfile", name, v.Package), false)
			}
		}
	}
	for _, name := range covered {
		isSeen := slices.ContainsFunc(uses, func(u use) bool {
			return len(v.Manifests) == 0 || strings.HasPrefix(u.File+"/", strings.TrimPrefix(path.Dir(name)+"/", "./"))
		})
		if !isSeen && (v.Names(name) || len(v.Manifests) == 0) && isOpen(files, name) {
			reason := fmt.Sprintf("%s does not list %s, which another package may bring in; pin it there, or commit a lockfile", name, v.Package)
			uses = append(uses, use{Copy: ecosystem.Copy{File: name}, obstacle: ecosystem.Obstacle{Reason: reason}})
		}
	}
	return uses
}

// hasNoLock is false of a manifest such as setup.py, if a lockfile says what it comes to.
func hasNoLock(files tree.Tree, name, pkg string) bool {
	return strings.Contains(path.Base(name), "lock") || lockAbove(files, name) == "" && !files[path.Join(path.Dir(name), "Pipfile.lock")].IsRegular() &&
		!isPinnedBeside(files, name, pkg, "")
}

// isPinnedBeside reports whether a file that is installed along with a manifest, such as one of constraints, has a version of the package that fits.
func isPinnedBeside(files tree.Tree, name, pkg, specifier string) bool {
	isAlong := func(other string) bool {
		isUsual := path.Base(other) == "requirements.txt" && kindOf(name) != isRequirements || strings.Contains(path.Base(other), "constraints")
		return kindOf(other) == isRequirements && (isUsual && path.Dir(other) == path.Dir(name) || slices.Contains(includes(files, name), other))
	}
	return slices.ContainsFunc(files.Paths(isAlong), func(other string) bool {
		found, _ := entries(files, other)
		return slices.ContainsFunc(found, func(e entry) bool { return e.Name == pkg && e.Version != "" && admits(specifier, e.Version) })
	})
}
