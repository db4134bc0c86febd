package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/workflow"
)

func warnOfNoWorker(cmd *cobra.Command, runs *workflow.Client) {
	if has, err := runs.HasWorker(cmd.Context()); err == nil && !has {
		cmd.PrintErrln("warning: no worker has been seen on the task queue lately; this waits for one")
	}
}

// follow reports a run's progress, and returns it at its end. The run goes on without the command.
func follow(cmd *cobra.Command, runs *workflow.Client, ref workflow.Ref) (workflow.Detail, error) {
	ctx, log := cmd.Context(), slog.New(newProgress(cmd.ErrOrStderr()))
	log.InfoContext(ctx, "started; to see more, or what awaits approval: cofferdam workflow show "+ref.WorkflowID)
	warnOfNoWorker(cmd, runs)
	for event, err := range runs.Events(ctx, ref, 0) {
		if err != nil {
			return workflow.Detail{}, fmt.Errorf("the run goes on, and is no longer followed: %w", cmp.Or(ctx.Err(), err))
		} else if step := event.Step; step != nil && !strings.HasPrefix(step.Name, "cofferdam/") {
			log.InfoContext(ctx, step.Summary, "status", step.Status)
		}
	}
	return runs.Show(ctx, ref)
}

const statusWidth = len(workflow.CompletedWithErrors)

func runTable(runs []workflow.Info) string {
	var out strings.Builder
	for _, run := range runs {
		fmt.Fprintf(&out, "%s  %-*s  %s\n", run.Started.Format(time.DateTime+" MST"), statusWidth, run.Status, run.WorkflowID)
	}
	return out.String()
}

func showDetail(cmd *cobra.Command, d workflow.Detail, asJSON bool) error {
	if asJSON {
		return showJSON(cmd, d)
	}
	var out strings.Builder
	out.WriteString(runTable([]workflow.Info{d.Info}) + "\n")
	line := func(status workflow.Status, parts ...string) {
		parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
		fmt.Fprintf(&out, "%-*s  %s\n", statusWidth, status, strings.ReplaceAll(strings.Join(parts, "\n"), "\n", "\n"+strings.Repeat(" ", statusWidth+2)))
	}
	// Its result is that of a definition, of one of its activities or of a fix.
	var run workflow.Result
	var fix remediation.Result
	_, _ = json.Unmarshal(d.Result, &run), json.Unmarshal(d.Result, &fix)
	for _, step := range d.Steps {
		if len(run.Activities) == 0 && step.Summary != "Wait for CI" {
			line(step.Status, cmp.Or(step.Summary, step.Name), step.Child.WorkflowID, step.Error)
		}
	}
	for _, a := range run.Activities {
		cut, more := "", ""
		if id := d.WorkflowID + ":" + a.Output; (a.Value == nil || a.Blob != "") && slices.ContainsFunc(d.Steps, func(step workflow.Step) bool { return step.Child.WorkflowID == id }) {
			more = "for more: cofferdam workflow show " + id
		}
		if a.Truncated {
			cut = strings.TrimPrefix(fmt.Sprintf("%d rows were left out, for the %s", a.LeftOut, strings.Join(a.Reasons, " and the ")), "0 ")
		}
		line(a.Status, fmt.Sprintf("%s (%s): %s", a.Output, a.Type, a.Summary), cut, more)
	}
	for _, started := range run.Triggered {
		line("triggered", started.WorkflowID)
	}
	for _, why := range run.NotTriggered {
		line("not triggered", why)
	}
	if len(run.Activities) == 0 && d.Error != "" {
		line(d.Status, d.Error)
	}
	for _, a := range run.Activities {
		var fixes struct {
			Results []remediation.Result `json:"per_dependency"`
		}
		if json.Unmarshal(a.Value, &fixes) == nil && len(fixes.Results) > 0 {
			for _, fix := range fixes.Results {
				out.WriteString("\n" + fix.Repo + "\n" + describe(fix, false))
			}
		}
	}
	if fix.Package != "" {
		out.WriteString("\n" + describe(fix, false))
	} else if d.Proposed != nil && len(d.Approvals) > 0 {
		out.WriteString("\nProposed:\n" + describe(*d.Proposed, true))
	}
	for _, a := range d.Approvals {
		fmt.Fprintf(&out, "\n%s in %s awaits approval until %s:\n", a.Package, a.Repo, a.Expires.UTC().Format(time.DateTime+" MST"))
		if a.WorkflowID != d.WorkflowID {
			fmt.Fprintf(&out, "  cofferdam workflow show '%s'\n", a.WorkflowID)
		}
		fmt.Fprintf(&out, "  cofferdam workflow approve '%s' %s\n", a.WorkflowID, a.RunID)
	}
	return show(cmd, out.String())
}
