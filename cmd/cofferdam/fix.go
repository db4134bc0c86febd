package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/internal/settings"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/findings"
)

var agentModes = []string{"auto", "always", "never"}

func fixCommand() *cobra.Command {
	var req remediation.Request
	var file, org, agentMode string
	var asJSON, useOSV bool
	var found findings.Report
	cmd := &cobra.Command{
		Use:   "fix REPO",
		Short: "Open a pull request with a proved fix for each vulnerable package",
		Long: `Open a pull request with a proved fix for each vulnerable package.

REPO is owner/name, or else a path or a git URL, which gets only the branches.
--findings takes rows, or the report of a scanner. Without it, the findings of
owner/name are its open Dependabot alerts. Those of any other REPO come from
its lockfiles, whose packages are sent to OSV unless you give --osv-db.
REPO is left out with --org, and may be if every finding names its repo.

No work tree is touched. The repository's code runs only in a sandbox: as a
package manager's plug-in or build, or under REMEDIATION_CHECK_COMMAND or an agent.

An agent costs money and sends source to its provider, so it is used only when
--agent or a SANDBOX_AGENT_* setting asks. A dry run calls it too, and keeps its
patch for the real run.`,
		Example: `  cofferdam fix . --dry-run
  trivy fs -f json . | cofferdam fix . --findings - --min-severity high --group
  REMEDIATION_GITHUB_TOKEN=… cofferdam fix acme/api --watch
  REMEDIATION_GITHUB_TOKEN=… cofferdam fix --org acme
  ANTHROPIC_API_KEY=… REMEDIATION_CHECK_COMMAND='go test ./...' cofferdam fix . --findings findings.json --agent`,
		Args: func(cmd *cobra.Command, args []string) error {
			if at := slices.IndexFunc(args, func(arg string) bool { return slices.Contains(agentModes, arg) }); at >= 0 && cmd.Flags().Changed("agent") {
				return errors.New("--agent takes its mode after an equals sign, as in --agent=" + args[at])
			}
			return cobra.MaximumNArgs(1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			switch req.Repo = cmp.Or(args...); {
			case slices.Contains(args, ""):
				return errors.New("REPO is empty")
			case org != "" && (req.Repo+file != "" || !names.IsOwner(org)):
				return errors.New("--org takes the name of an organisation, and no REPO or --findings")
			case agentMode != "" && !slices.Contains(agentModes, agentMode):
				return errors.New("--agent takes auto, always or never, as in --agent=always")
			case req.Repo+file+org == "":
				return errors.New("say what to fix: a REPO, --findings FILE or --org NAME")
			case file != "":
				if found, err = readFindings(cmd, file); err != nil {
					return err
				}
			}
			app, err := configure(cmd)
			if err == nil {
				err = app.Agent(settingsOf(cmd))
			}
			if err != nil {
				return err
			}
			if _, err := os.Stat(req.Repo); file+org == "" && (err == nil || strings.Contains(req.Repo, "://") && !strings.HasPrefix(req.Repo, "ssh:")) {
				useOSV = true
			}
			if err := app.Advisories(cmd.Context(), settingsOf(cmd), useOSV); err != nil {
				return err
			}
			fixer, err := app.Fixer()
			if err != nil {
				return err
			}
			var unread error
			if file+org == "" && (useOSV || cmd.Flags().Changed("osv-db")) {
				found, unread = fixer.Scan(cmd.Context(), req.Repo, req.Base)
			} else if file == "" {
				found.Findings, unread = alerts(cmd.Context(), app, fixer, req.Repo, org)
			}
			req.Findings = found.Findings
			if tellLeftOut(cmd, found.LeftOut); errors.Is(unread, remediation.ErrBadRepo) {
				return unread
			} else if errors.Is(unread, remediation.ErrNoAlerts) || errors.Is(unread, settings.ErrNoCredentials) {
				return errors.Join(unread, errors.New("say what to fix with --findings FILE, or --findings - for standard input"))
			} else if unread != nil && len(req.Findings) == 0 {
				return failure(cmd, unread)
			}
			req.Watch = req.Watch && !app.GitHub.NoWatch
			results, err := fixer.Fix(cmd.Context(), req)
			if err != nil {
				return err
			}
			if asJSON {
				err = showJSON(cmd, struct {
					Results []remediation.Result `json:"results"`
					LeftOut []findings.LeftOut   `json:"left_out,omitempty"`
					DryRun  bool                 `json:"dry_run,omitempty"`
				}{results, found.LeftOut, req.DryRun})
			} else {
				err = show(cmd, report(results, req.DryRun))
			}
			if err = cmp.Or(failure(cmd, unread), err); slices.ContainsFunc(results, func(r remediation.Result) bool { return !r.OK() }) {
				return errFailed
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&file, "findings", "", "a `FILE` of findings, or - for standard input")
	flags.BoolVar(&useOSV, "osv", false, "ask OSV's service: for the findings if none are given, and for versions to pass over")
	flags.String("osv-db", "", "as --osv, but offline, from the directory or zip at `PATH`")
	flags.String("policy", "", "a YAML `FILE` that says what not to fix, or not yet")
	flags.String("min-severity", "", "leave out the findings below `SEVERITY`: low, medium, high or critical")
	flags.BoolVar(&req.Bundle, "group", false, "make one pull request of all the fixes of a repository")
	flags.StringVar(&org, "org", "", "fix the Dependabot alerts of every repository of the organisation `NAME`")
	flags.StringVar(&req.Base, "base", "", "the `BRANCH` to fix, if not the default branch")
	flags.BoolVar(&req.Watch, "watch", false, "follow the CI of each pull request to its end, and have an agent, if any, repair it")
	flags.StringVar(&agentMode, "agent", "", "when to call a coding agent, as --agent=`MODE`: auto, always or never")
	flags.Lookup("agent").NoOptDefVal = "auto"
	flags.BoolVar(&req.Retry, "retry", false, "forget the agent's earlier runs on these findings, and pay for new ones")
	flags.BoolVar(&req.DryRun, "dry-run", false, "show the plan and the diff, and change nothing")
	flags.BoolVar(&asJSON, "json", false, "print the results as JSON")
	return cmd
}

func alerts(ctx context.Context, app *settings.App, fixer *remediation.Fixer, repo, org string) ([]findings.Finding, error) {
	if org == "" {
		return fixer.Alerts(ctx, repo)
	}
	hub, err := app.Forge()
	if err != nil {
		return nil, err
	}
	return hub.Alerts(ctx, org)
}
