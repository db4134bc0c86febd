package e2b

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cofferdam/cofferdam/internal/plaintext"
	"github.com/cofferdam/cofferdam/internal/shell"
	"github.com/cofferdam/cofferdam/internal/wait"
	"github.com/cofferdam/cofferdam/sandbox"
)

const (
	buildDir     = "/opt/cofferdam"
	buildTimeout = time.Hour
)

// Template is an image for sandboxes to start from, and how to make it.
type Template struct {
	// Name is what [sandbox.Spec.Template] will say. One that exists is replaced.
	Name string
	// Image is the public container image to begin with, such as "python:3.13".
	Image string
	// Files are written to an empty directory, and Commands are then run there, as root. No shell interprets them.
	Files    map[string][]byte
	Commands [][]string
	// Programs are paths in that directory, to be put on PATH.
	Programs []string
}

var (
	templateName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,99}$`)
	fileName     = regexp.MustCompile(`^\w[\w.-]*$`)
)

// Validate reports what E2B would refuse.
func (t Template) Validate() error {
	if !templateName.MatchString(t.Name) {
		return fmt.Errorf("%.100q is not the name of a template, which has small letters, digits, dashes and underscores", t.Name)
	}
	for name := range t.Files {
		if !fileName.MatchString(name) {
			return fmt.Errorf("%.100q is not a plain file name", name)
		}
	}
	return nil
}

type buildStep struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	FilesHash string   `json:"filesHash,omitempty"`
}

// Build builds a template, and waits until it is ready. The build's output goes to [Options.Logger].
func (d *Driver) Build(ctx context.Context, t Template) error {
	if err := t.Validate(); err != nil {
		return err
	} else if !d.HasTemplates() {
		return errors.New("a self-hosted E2B is not given templates")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, buildTimeout, &sandbox.TimeoutError{Scope: "build", Limit: buildTimeout})
	defer cancel()
	var ids struct{ TemplateID, BuildID string }
	request := struct {
		Name   string `json:"name"`
		CPUs   int    `json:"cpuCount"`
		Memory int    `json:"memoryMB"`
	}{t.Name, 2, 2048}
	if _, err := d.api.call(ctx, http.MethodPost, "/v3/templates", request, &ids); err != nil {
		return err
	}
	template := "/templates/" + url.PathEscape(ids.TemplateID)
	build := template + "/builds/" + url.PathEscape(ids.BuildID)

	var steps []buildStep
	for _, name := range slices.Sorted(maps.Keys(t.Files)) {
		hash, err := d.store(ctx, template, name, t.Files[name])
		if err != nil {
			return fmt.Errorf("sending %s: %w", name, err)
		}
		steps = append(steps, buildStep{"COPY", []string{name, path.Join(buildDir, name), "root"}, hash})
	}
	commands := slices.Clone(t.Commands)
	for _, program := range t.Programs {
		commands = append(commands, []string{"ln", "-sf", path.Join(buildDir, program), "/usr/local/bin/"})
	}
	for _, command := range commands {
		steps = append(steps, buildStep{Type: "RUN", Args: []string{fmt.Sprintf("mkdir -p %s && cd %[1]s && %s", buildDir, shell.Quote(command...)), "root"}})
	}
	recipe := struct {
		Image string      `json:"fromImage"`
		Steps []buildStep `json:"steps"`
	}{t.Image, steps}
	if _, err := d.api.call(ctx, http.MethodPost, "/v2"+build, recipe, nil); err != nil {
		return err
	}
	return d.await(ctx, build)
}

// store uploads a file for a COPY, unless E2B has it, and returns the hash that it goes by.
func (d *Driver) store(ctx context.Context, template, name string, content []byte) (hash string, err error) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	w := tar.NewWriter(zipped)
	// To memory, and of the size that is declared.
	_ = w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))})
	_, _ = w.Write(content)
	_, _ = w.Close(), zipped.Close()
	hash = fmt.Sprintf("%x", sha256.Sum256(archive.Bytes()))

	var slot struct {
		Present bool
		URL     string
	}
	if _, err := d.api.call(ctx, http.MethodGet, template+"/files/"+hash, nil, &slot); err != nil || slot.Present {
		return hash, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, slot.URL, &archive)
	if err != nil {
		return "", err
	}
	// The address is signed, and is not to have the key.
	response, err := d.client(sandbox.Endpoint{}).Do(request)
	if err != nil {
		return "", err
	}
	return hash, response.Body.Close()
}

func (d *Driver) await(ctx context.Context, build string) error {
	for offset := 0; ; {
		var state struct {
			Status     string
			Reason     struct{ Message string }
			LogEntries []struct{ Message string }
		}
		if _, err := d.api.call(ctx, http.MethodGet, fmt.Sprint(build, "/status?logsOffset=", offset), nil, &state); err != nil {
			return err
		}
		for _, entry := range state.LogEntries {
			d.log.InfoContext(ctx, strings.TrimSpace(plaintext.Clean(entry.Message)))
		}
		switch offset += len(state.LogEntries); {
		case len(state.LogEntries) >= 100: // a full page
		case state.Status == "ready":
			return nil
		case state.Status != "waiting" && state.Status != "building":
			return fmt.Errorf("the build ended as %.20q: %s", state.Status, plaintext.Clean(state.Reason.Message))
		default:
			if err := wait.Sleep(ctx, time.Second); err != nil {
				return err
			}
		}
	}
}
