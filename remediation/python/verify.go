package python

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/internal/locked"
	"github.com/cofferdam/cofferdam/remediation/tree"
)

// Verify implements [ecosystem.Driver].
func (d *Driver) Verify(ctx context.Context, claim ecosystem.Claim) (evidence ecosystem.Evidence, err error) {
	x, err := d.connect(ctx)
	if err != nil {
		return evidence, err
	}
	for _, name := range claim.Before.Changed(claim.After) {
		was, now, onlyVersions := string(claim.Before[name].Data), string(claim.After[name].Data), true
		switch kind := kindOf(name); {
		case kind == isOther:
			continue
		case !claim.Before[name].IsRegular():
			err = errors.New("it is a new manifest or lockfile")
		case kind == isUnread:
			if hasNoLock(claim.Before, name, claim.Package) {
				evidence.Unread = append(evidence.Unread, name)
			}
			continue
		case kind == isUVLock || kind == isPoetryLock:
			err = checkLock(claim, name)
		case kind == isProject:
			onlyVersions, err = checkProject(was, now)
		case kind == isRequirements || kind == isInput:
			old, next := parseRequirements(was), parseRequirements(now)
			if err = checkRequirements(old.requirements, next.requirements); !slices.Equal(old.others, next.others) {
				err = errors.New("an option or a download source was changed")
			}
		}
		if err != nil {
			return evidence, fmt.Errorf("%s: %w", name, err)
		}
		notes, err := x.checkEntries(ctx, claim, name)
		if evidence.Notes = append(evidence.Notes, notes...); err != nil {
			return evidence, err
		} else if onlyVersions {
			evidence.Vouched = append(evidence.Vouched, name)
		}
	}
	return evidence, nil
}

// checkLock refuses what would install another version than the lockfile's entry says.
func checkLock(claim ecosystem.Claim, name string) error {
	was, wasOwn, wasErr := parseLock(string(claim.Before[name].Data))
	now, nowOwn, nowErr := parseLock(string(claim.After[name].Data))
	if err := cmp.Or(wasErr, nowErr); err != nil {
		return err
	} else if !slices.Equal(wasOwn, nowOwn) {
		return errors.New("a package in a directory was added, moved or taken out")
	}
	for _, e := range now {
		isNew := e.Name == claim.Package && !slices.ContainsFunc(was, func(old entry) bool { return old.Name == e.Name && old.Version == e.Version })
		if isNew && kindOf(name) == isUVLock && len(widen(claim.After, name, e.Name, e.Version)) > 0 {
			return fmt.Errorf("a pyproject.toml does not allow %s %s, so uv would lock again", e.Name, e.Version)
		}
	}
	return nil
}

func checkProject(wasText, nowText string) (onlyVersions bool, err error) {
	was, wasErr := parseProject(wasText)
	now, nowErr := parseProject(nowText)
	if err := cmp.Or(wasErr, nowErr); err != nil {
		return false, err
	} else if was.settings != now.settings {
		return false, errors.New("a part that configures the package manager was changed")
	}
	return was.rest == now.rest, checkRequirements(was.requirements, now.requirements)
}

// checkRequirements wants each to be there still, for the same platforms and from the same place, and pinned if it was.
func checkRequirements(was, now []requirement) error {
	key := func(r requirement) [3]string { return [3]string{r.name, r.marker, r.url} }
	kept, had := map[[3]string]bool{}, map[[3]string]bool{}
	for _, r := range now {
		kept[key(r)] = kept[key(r)] || r.entry().Version != ""
	}
	for _, r := range was {
		had[key(r)] = true
		if isPinned, ok := kept[key(r)]; !ok || !isPinned && r.entry().Version != "" {
			return fmt.Errorf("%s was taken out, unpinned, or given another marker or download source", r.name)
		}
	}
	for _, r := range now {
		if e := r.entry(); !had[key(r)] && r.url != "" {
			return fmt.Errorf("%s has a new download source", r.name)
		} else if !had[key(r)] && e.Version+e.floor == "" {
			return fmt.Errorf("%s is new, and has no version to check", r.name)
		}
	}
	return nil
}

func (x *index) checkEntries(ctx context.Context, claim ecosystem.Claim, name string) ([]string, error) {
	change := locked.Change{File: name, Package: claim.Package, Scheme: order}
	for files, into := range map[*tree.Tree]*[]locked.Entry{&claim.Before: &change.Was, &claim.After: &change.Now} {
		found, err := entries(*files, name)
		if err != nil {
			return nil, err
		}
		for _, e := range found {
			if e.Version = cmp.Or(e.Version, e.floor); e.Version != "" {
				*into = append(*into, e.Entry)
			}
		}
	}
	change.Published = func(ctx context.Context, e locked.Entry) (checksums []string, _ error) {
		files, err := x.release(ctx, e.Name, e.Version)
		for _, f := range files {
			checksums = append(checksums, map[kind]string{isUVLock: f.url.String() + " ", isPoetryLock: f.name + " "}[kindOf(name)]+f.hash)
		}
		return checksums, err
	}
	return change.Check(ctx)
}
