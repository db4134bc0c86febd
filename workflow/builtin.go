package workflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

type alertsParams struct {
	Org   string   `json:"org"`
	Repos []string `json:"repos"`
}

func (p *alertsParams) Validate() error {
	if (p.Org == "") == (len(p.Repos) == 0) || p.Org != "" && !names.IsOwner(p.Org) || slices.ContainsFunc(p.Repos, func(repo string) bool { return !names.IsRepo(repo) }) {
		return errors.New("give either org, the name of an organisation, or repos, a list of owner/name")
	}
	return nil
}

func alertsType() Type {
	return builtIn(Spec{Name: "dependabot_alerts", Summary: "Read the open Dependabot alerts", Attempts: 3, Timeout: 30 * time.Minute}, (*Engine).alerts)
}

func (e *Engine) alerts(ctx context.Context, call Call[alertsParams]) (Output, error) {
	owner, scopes := call.Run.Owner, call.Params.Repos
	for _, repo := range scopes {
		if !owner.HasRepo(repo) {
			return Output{}, final("the owner %q is not granted %s", owner.Name, repo)
		}
	}
	if org := call.Params.Org; org != "" {
		if scopes = []string{org}; !slices.ContainsFunc(owner.Repos, func(pattern string) bool { return pattern == "*" || names.Matches([]string{path.Dir(pattern)}, org) }) {
			return Output{}, final("the owner %q is granted no repository of %s", owner.Name, org)
		}
	}
	if e.opts.Alerts == nil {
		return Output{}, errNoGitHub
	}
	rows, faults := []findings.Finding{}, []error{}
	for _, scope := range scopes {
		found, err := e.opts.Alerts.Alerts(ctx, scope)
		if err != nil && len(found) > 0 && call.Params.Org != "" {
			// The text may be about the repositories of others.
			e.opts.Logger.WarnContext(ctx, "reading alerts", "error", err)
			err = errors.New("some alerts could not be read; the worker's log names them")
		}
		rows, faults = append(rows, slices.DeleteFunc(found, func(f findings.Finding) bool { return !owner.HasRepo(f.Repo) })...), append(faults, err)
	}
	// One repository that cannot be read does not hold up the others.
	err := errors.Join(faults...)
	if err != nil && len(rows) == 0 && !slices.Contains(faults, nil) {
		return Output{}, err
	} else if err != nil {
		return Output{Value: rows, Summary: fmt.Sprintf("%d findings; %v", len(rows), err), HasErrors: true}, nil
	}
	return Output{Value: rows, Summary: fmt.Sprintf("%d findings", len(rows))}, nil
}

type fileParams struct {
	Path string `json:"path" required:"true"`
	// Repo is for the rows that name none.
	Repo string `json:"repo"`
}

func (p *fileParams) Validate() error {
	if !fs.ValidPath(path.Clean(p.Path)) || p.Repo != "" && !names.IsRepo(p.Repo) {
		return errors.New("path must lie within the owner's directory, and repo must be owner/name")
	}
	return nil
}

func findingsFileType() Type {
	return builtIn(Spec{Name: "findings_file", Summary: "Read a file of findings", Attempts: 3}, (*Engine).findingsFile)
}

func (e *Engine) findingsFile(_ context.Context, call Call[fileParams]) (Output, error) {
	root, err := openOwners(e.opts.FindingsDir, call.Run.Owner.Name)
	if err != nil {
		return Output{}, final("%v", err)
	}
	defer func() { _ = root.Close() }()
	if call.Run.Owner.Name == DefaultOwner && isInOwnersDirectory(root.Name(), call.Params.Path) {
		return Output{}, final("%s is in the directory of another owner", call.Params.Path)
	}
	file, err := openRegular(root, call.Params.Path)
	if err != nil {
		return Output{}, final("%v", err)
	}
	defer func() { _ = file.Close() }()
	report, err := findings.Read(file)
	if err != nil {
		return Output{}, final("%s: %v", call.Params.Path, err)
	}
	rows, summary := report.Findings, fmt.Sprintf("%d findings", len(report.Findings))
	for _, entry := range report.LeftOut[:min(len(report.LeftOut), 20)] {
		summary += fmt.Sprintf("; %s %s is left out, because %s", entry.Package, entry.Advisory, entry.Reason)
	}
	for i := range rows {
		rows[i].Repo = cmp.Or(rows[i].Repo, call.Params.Repo)
	}
	return Output{Value: append([]findings.Finding{}, rows...), Summary: summary}, nil
}

// isInOwnersDirectory reports whether a path from the top, with its links followed, leads below a directory with an owner's name.
func isInOwnersDirectory(top, name string) bool {
	file, _ := filepath.EvalSymlinks(top + "/" + name)
	top, _ = filepath.EvalSymlinks(top)
	within, _ := filepath.Rel(top, file)
	first, _, isBelow := strings.Cut(within, "/")
	return isBelow && ownerName.MatchString(first)
}

type logParams struct {
	Attributes []string `json:"log_attrs" required:"true"`
	Message    string   `json:"message"`
	Level      string   `json:"level" oneof:"debug info warning error"`
}

func logType() Type {
	return builtIn(Spec{Name: "log", Summary: "Log each row", Input: RequiredInput}, (*Engine).logRows)
}

func (e *Engine) logRows(ctx context.Context, call Call[logParams]) (Output, error) {
	level := map[string]slog.Level{"debug": slog.LevelDebug, "warning": slog.LevelWarn, "error": slog.LevelError}[call.Params.Level]
	for _, row := range call.Rows {
		var attributes []any
		for _, name := range call.Params.Attributes {
			attributes = append(attributes, slog.String(name, field(row, name)))
		}
		// Under keys of their own, so that no definition can pass its lines off as the audit log's.
		e.opts.Logger.Log(ctx, level, "row", "definition", call.Run.Definition, "message", call.Params.Message, slog.Group("row", attributes...))
	}
	return Output{Value: map[string]int{"rows_logged": len(call.Rows)}, Summary: fmt.Sprintf("%d rows logged", len(call.Rows))}, nil
}

// field returns a row's member as text, on one line.
func field(row []byte, name string) string {
	return shorten(strings.Join(strings.Fields(gjson.GetBytes(row, gjson.Escape(name)).String()), " "), 500)
}
