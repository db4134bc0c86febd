package workflow

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/cartography"
)

// Catalog is where definitions are, and what they may use.
type Catalog struct {
	// Dir holds *.yaml and *.yml files. Those at its top are [DefaultOwner]'s, and
	// those in a directory just below belong to the owner of that name.
	Dir string
	// Types are your own, beside the built-in ones.
	Types []Type
	// Enabled, if not empty, lists the only workflow types that may be used. Activity types always may.
	Enabled []string
	// MaxRows caps the rows that go into or come out of an activity. The default is 200.
	MaxRows int
	// Cartography is what cartography_sync may ask for. The sync workers enforce their own.
	Cartography cartography.Policy
}

func (c Catalog) maxRows() int { return cmp.Or(c.MaxRows, 200) }

func (c Catalog) types() []Type {
	return append([]Type{remediationWorkflow(), syncWorkflow(), chatWorkflow(), reportWorkflow(), queryType(), alertsType(), findingsFileType(), logType(), webhookType()}, c.Types...)
}

func (c Catalog) checkTypes() error {
	seen := map[string]bool{"workflow": true, "temporal": true, configuredWorkflow: true, batchWorkflow: true, fixWorkflow: true}
	for _, t := range c.types() {
		if seen[t.Name] || !outputName.MatchString(t.Name) || t.newParams == nil {
			return fmt.Errorf("the type %q is taken, is not in snake case, or was not made by ActivityType or ChildType", t.Name)
		}
		seen[t.Name] = true
	}
	return nil
}

func (c Catalog) find(name string) (Type, error) {
	var usable []string
	for _, t := range c.types() {
		enabled := t.workflow == nil || len(c.Enabled) == 0 || slices.Contains(c.Enabled, t.Name)
		switch {
		case t.Name == name && enabled:
			return t, nil
		case t.Name == name:
			return Type{}, fmt.Errorf("the type %s is not among the enabled workflows", name)
		case enabled:
			usable = append(usable, t.Name)
		}
	}
	return Type{}, fmt.Errorf("there is no activity type %.60q here; the types are %s", name, strings.Join(usable, ", "))
}

// shelf is one owner's definitions. With a fault, it may lack some that the owner means to have.
type shelf struct {
	definitions []Definition
	fault       error
	files       int
}

func (s shelf) find(id string) *Definition {
	if i := slices.IndexFunc(s.definitions, func(d Definition) bool { return d.ID == id }); i >= 0 {
		return &s.definitions[i]
	}
	return nil
}

// openOwners opens an owner's part of a directory. No link leads out of it.
func openOwners(dir, owner string) (*os.Root, error) {
	if owner != DefaultOwner {
		dir = filepath.Join(dir, owner)
	}
	return os.OpenRoot(dir)
}

func (c Catalog) shelf(owner string) (s shelf) {
	root, err := openOwners(c.Dir, owner)
	if err != nil {
		return shelf{fault: err}
	}
	defer func() { _ = root.Close() }()
	entries, err := fs.ReadDir(root.FS(), ".")
	r := c.reader(owner, true)
	faults := []error{err}
	for _, entry := range entries {
		name := entry.Name()
		if kind := strings.ToLower(filepath.Ext(name)); kind != ".yaml" && kind != ".yml" || name[0] == '.' {
			continue
		}
		s.files++
		content, err := openRegular(root, name)
		if err == nil {
			var found []Definition
			found, err = r.read(filepath.Join(root.Name(), name), content)
			s.definitions, _ = append(s.definitions, found...), content.Close()
		}
		faults = append(faults, err)
	}
	// Of two with one ID, nothing says which is meant.
	s.definitions = slices.DeleteFunc(s.definitions, func(d Definition) bool { return r.doubled[d.ID] })
	s.fault = errors.Join(faults...)
	return s
}

// openRegular refuses a pipe, which would never open.
func openRegular(root *os.Root, name string) (*os.File, error) {
	if info, err := root.Stat(name); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", name)
	}
	return root.Open(name)
}

// shelves reads every owner's definitions, by owner. A directory that cannot be an owner's has a fault, if it holds any.
func (c Catalog) shelves() (map[string]shelf, error) {
	entries, err := os.ReadDir(c.Dir)
	if err != nil {
		return nil, err
	}
	shelves := map[string]shelf{DefaultOwner: c.shelf(DefaultOwner)}
	for _, entry := range entries {
		name, dir := entry.Name(), filepath.Join(c.Dir, entry.Name())
		if info, err := os.Stat(dir); name[0] == '.' || err == nil && !info.IsDir() {
			continue
		}
		if ownerName.MatchString(name) && name != DefaultOwner {
			shelves[name] = c.shelf(name)
		} else if files, _ := fs.Glob(os.DirFS(dir), "*.y*ml"); len(files) > 0 {
			shelves["/"+name] = shelf{fault: fmt.Errorf("%s is not read: an owner's directory is named in lower case, and those of %s are at the top", dir, DefaultOwner)}
		}
	}
	return shelves, nil
}
