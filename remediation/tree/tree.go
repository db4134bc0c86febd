// Package tree holds a repository's files, and changes to them, as plain data.
//
// A [Patch] carries whole files and not a diff, so that the bytes that are
// checked are the bytes that are committed, with no parser in between.
package tree

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
)

// Mode is the kind of a file, as git spells it.
type Mode string

// The kinds of file. Deleted appears only in a [Patch].
const (
	Regular    Mode = "100644"
	Executable Mode = "100755"
	Symlink    Mode = "120000"
	Submodule  Mode = "160000"
	Deleted    Mode = "000000"
)

// File is one entry of a [Tree] or a [Patch].
type File struct {
	Mode Mode `json:"mode"`
	// Data is the content, or a link's target. A Tree has it only for links,
	// changed files and the files that an ecosystem asks for.
	Data []byte `json:"data,omitempty"`
	// ID is git's name for the content. It stands in where Data was not loaded.
	ID string `json:"-"`
}

// IsRegular reports whether f is an ordinary file, executable or not.
func (f File) IsRegular() bool { return f.Mode == Regular || f.Mode == Executable }

// Holds reports whether f has the given content.
func (f File) Holds(content []byte) bool {
	if f.ID == "" {
		return f.Mode != "" && bytes.Equal(f.Data, content)
	}
	hash := sha1.New()
	if len(f.ID) == 2*sha256.Size {
		hash = sha256.New()
	}
	_, _ = fmt.Fprintf(hash, "blob %d\x00", len(content))
	hash.Write(content)
	return hex.EncodeToString(hash.Sum(nil)) == f.ID
}

// Same reports whether f and other have the same content.
func (f File) Same(other File) bool {
	switch {
	case f.Mode == "" || other.Mode == "":
		return f.Mode == other.Mode
	case other.ID == "":
		return f.Holds(other.Data)
	case f.ID == "":
		return other.Holds(f.Data)
	}
	return f.ID == other.ID
}

// Tree is the files of one commit, by slash-separated path.
type Tree map[string]File

// Paths returns, in order, the paths that match accepts.
func (t Tree) Paths(match func(path string) bool) []string {
	var paths []string
	for path := range t {
		if match(path) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// Patch is the new state of each changed path.
type Patch map[string]File

// Paths returns the changed paths in order.
func (p Patch) Paths() []string { return slices.Sorted(maps.Keys(p)) }

// Apply returns a copy of t with the patch applied.
func (t Tree) Apply(patch Patch) Tree {
	after := make(Tree, len(t)+len(patch))
	maps.Copy(after, t)
	for path, file := range patch {
		if file.Mode == Deleted {
			delete(after, path)
		} else {
			after[path] = File{Mode: file.Mode, Data: file.Data}
		}
	}
	return after
}

// Changed returns, in order, the paths that were added, removed or altered
// between t and after.
func (t Tree) Changed(after Tree) []string {
	paths := slices.Concat(
		after.Paths(func(path string) bool { return after[path].Mode != t[path].Mode || !after[path].Same(t[path]) }),
		t.Paths(func(path string) bool { return after[path].Mode == "" }),
	)
	slices.Sort(paths)
	return paths
}
