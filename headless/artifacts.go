package headless

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/redact"
)

const artifactTool = "artifacts__write"

// Artifact declares a file that a run may make.
type Artifact struct {
	// Name is a plain name of a file, such as summary.md.
	Name string `json:"name" required:"true"`
	// Kind is "text" (UTF-8), "json" or "binary".
	Kind string `json:"kind" required:"true" oneof:"text json binary"`
	// Required fails a run that ends without it.
	Required bool `json:"required,omitempty"`
	// MaxBytes is 64 MiB at most. Zero means 1 MiB.
	MaxBytes int64 `json:"max_bytes,omitempty"`
}

// Published is an artifact of a run that ended cleanly.
type Published struct {
	Name   string `json:"name"`
	Path   string `json:"path"`
	Bytes  int64  `json:"bytes"`
	SHA256 string `json:"sha256"`
}

var (
	artifactName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,99}$`)
	isOfKind     = map[string]func([]byte) bool{"text": utf8.Valid, "json": json.Valid, "binary": func([]byte) bool { return true }}
)

// Validate reports a declaration that is malformed.
func (a Artifact) Validate() error {
	if !artifactName.MatchString(a.Name) || isOfKind[a.Kind] == nil || a.MaxBytes < 0 || a.MaxBytes > maxFile {
		return fmt.Errorf("the artifact %.100q needs a plain name, the kind text, json or binary, and a limit of 64 MiB at most", a.Name)
	}
	return nil
}

// artifacts are one attempt's. They wait in a directory of its own, which is renamed to publish them all at once.
type artifacts struct {
	root            *os.Root
	thread, staging string
	declared        []Artifact
	written         map[string]Published
}

func stage(dir, thread string, declared []Artifact) (a *artifacts, err error) {
	for i, artifact := range declared {
		if err := artifact.Validate(); err != nil {
			return nil, err
		} else if slices.ContainsFunc(declared[:i], func(other Artifact) bool { return strings.EqualFold(other.Name, artifact.Name) }) {
			return nil, fmt.Errorf("%s is declared twice", artifact.Name)
		}
	}
	if dir == "" {
		return nil, errors.New("the runner has no ArtifactDir")
	} else if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	a = &artifacts{thread: thread, staging: "." + thread + "." + rand.Text(), declared: declared, written: map[string]Published{}}
	if a.root, err = os.OpenRoot(dir); err != nil {
		return nil, err
	}
	// An earlier attempt did not end, so nothing of it counts. RemoveAll follows no link.
	stale, err := fs.Glob(a.root.FS(), "."+thread+".*")
	for _, name := range append(stale, thread) {
		err = errors.Join(err, a.root.RemoveAll(name))
	}
	if err = errors.Join(err, a.root.Mkdir(a.staging, 0o700)); err != nil {
		a.close()
		return nil, err
	}
	return a, nil
}

func (a *artifacts) close() { _, _ = a.root.RemoveAll(a.staging), a.root.Close() }

type artifactArgs struct {
	Name   string `json:"name"`
	Text   string `json:"text,omitempty" jsonschema:"the content; or give base64 or file"`
	Base64 string `json:"base64,omitempty"`
	File   string `json:"file,omitempty" jsonschema:"a file of the workspace to copy"`
}

func (a *artifacts) tool(w workspace) Tool {
	contract, _ := json.Marshal(a.declared)
	return Func(artifactTool, "Write or replace one of these artifacts, whole: "+string(contract), ReadOnly, func(_ context.Context, _ Call, args artifactArgs) (string, error) {
		var content io.Reader = strings.NewReader(args.Text)
		switch {
		case args.Text != "" && args.Base64+args.File != "" || args.Base64 != "" && args.File != "":
			return "", errors.New("give only one of text, base64 and file")
		case args.Base64 != "":
			content = base64.NewDecoder(base64.StdEncoding, strings.NewReader(args.Base64))
		case args.File != "":
			file, err := w.open(args.File, os.O_RDONLY, 0)
			if err != nil {
				return "", err
			}
			defer func() { _ = file.Close() }()
			content = file
		}
		return "written", a.write(args.Name, content, w.secrets)
	})
}

// write leaves an earlier version in place if this one is refused.
func (a *artifacts) write(name string, content io.Reader, secrets redact.Set) error {
	at := slices.IndexFunc(a.declared, func(artifact Artifact) bool { return artifact.Name == name })
	if at < 0 {
		return fmt.Errorf("no artifact %.100q is declared", name)
	}
	data, err := capped.ReadAll(content, cmp.Or(a.declared[at].MaxBytes, 1<<20))
	switch kind := a.declared[at].Kind; {
	case err != nil:
		return fmt.Errorf("%s: %w", name, err)
	case len(data) == 0:
		return fmt.Errorf("%s may not be empty", name)
	case !isOfKind[kind](data):
		return fmt.Errorf("%s is not valid %s", name, kind)
	case secrets.In(data):
		return Blemish{Blocked, "blocked: " + name + " holds a secret"}
	}
	delete(a.written, name)
	if err := a.root.WriteFile(a.staging+"/"+name, data, 0o600); err != nil {
		return errors.Join(err, a.root.RemoveAll(a.staging+"/"+name))
	}
	a.written[name] = Published{name, filepath.Join(a.root.Name(), a.thread, name), int64(len(data)), fmt.Sprintf("%x", sha256.Sum256(data))}
	return nil
}

func (a *artifacts) publish() (published []Published, err error) {
	for _, artifact := range a.declared {
		if written, ok := a.written[artifact.Name]; ok {
			published = append(published, written)
		} else if artifact.Required {
			return nil, fmt.Errorf("the required artifact %s was not written", artifact.Name)
		}
	}
	if err := a.root.Rename(a.staging, a.thread); err != nil {
		return nil, fmt.Errorf("publishing the artifacts: %w", err)
	}
	return published, nil
}
