package main

import (
	"cmp"
	"errors"
	"log/slog"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/internal/settings"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/sandbox/local"
)

func fixCommand() *cobra.Command {
	var file string
	var asJSON, dryRun bool
	cmd := &cobra.Command{
		Use:   "fix REPO --findings FILE",
		Short: "Push a branch with a proved fix for each vulnerable package",
		Long: `Push a branch with a proved fix for each vulnerable package.

REPO is a path, a git URL or owner/name, and may be left out if every finding
names its repo. The fix starts from the last commit. No work tree is touched,
and none of the repository's hooks or scripts is run.`,
		Example: `  cofferdam fix . --findings findings.json --dry-run
  REMEDIATION_GITHUB_TOKEN=… cofferdam fix acme/api --findings findings.json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if file == "" {
				return errors.New("say what to fix with --findings FILE, or --findings - for standard input")
			}
			if slices.Contains(args, "") {
				return errors.New("REPO is empty")
			}
			rows, err := readFindings(cmd, file)
			if err != nil {
				return err
			}
			driver, opts, err := configure()
			if err != nil {
				return err
			}
			opts.Logger = slog.New(newProgress(cmd.ErrOrStderr()))
			fixer, err := remediation.New(driver, opts)
			if err != nil {
				return err
			}
			results, err := fixer.Fix(cmd.Context(), remediation.Request{Repo: cmp.Or(args...), Findings: rows, DryRun: dryRun})
			if err != nil {
				return err
			}
			if asJSON {
				err = showJSON(cmd, struct {
					Results []remediation.Result `json:"results"`
					DryRun  bool                 `json:"dry_run,omitempty"`
				}{results, dryRun})
			} else {
				err = show(cmd, report(results, dryRun))
			}
			if slices.ContainsFunc(results, func(r remediation.Result) bool { return !r.OK() }) {
				return errFailed
			}
			return err
		},
	}
	cmd.Flags().StringVar(&file, "findings", "", "a JSON `FILE` of findings, or - for standard input")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the results as JSON")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the plan and the diff, and push nothing")
	return cmd
}

// configure reads the settings.
func configure() (*local.Driver, *remediation.Options, error) {
	sandboxOptions, sandboxErr := settings.Sandbox(os.Getenv)
	opts, err := settings.Remediation(os.Getenv)
	if err = cmp.Or(err, sandboxErr); err != nil {
		return nil, nil, err
	}
	driver, err := local.New(sandboxOptions)
	return driver, opts, err
}
