package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/githubchecks"
	"github.com/cofferdam/cofferdam/internal/settings"
)

func checksCommand() *cobra.Command {
	var asJSON, watch bool
	cmd := &cobra.Command{
		Use:   "checks OWNER/NAME NUMBER",
		Short: "Give the verdict on a pull request's CI",
		Long: `Give the verdict on a pull request's CI: pending, success, failure,
needs_approval, no_checks, merged or closed. The exit status is 0 for any verdict.`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			number, _ := strconv.Atoi(strings.TrimPrefix(args[1], "#"))
			pr := githubchecks.PullRequest{Repo: args[0], Number: number}
			app, err := configure(cmd)
			if err = cmp.Or(pr.Validate(), err); err != nil {
				return err
			} else if app.GitHub.API == nil {
				return settings.ErrNoCredentials
			}
			checker := githubchecks.New(app.GitHub.API, &githubchecks.Options{Timing: app.GitHub.Forge.Watch, Logger: app.Options.Logger})
			var outcome githubchecks.Outcome
			if watch && !app.GitHub.NoWatch {
				if outcome = checker.Watch(cmd.Context(), pr); outcome.Status == githubchecks.StatusError {
					return failure(cmd, errors.New(outcome.Detail))
				}
			} else if outcome.Verdict, err = checker.Poll(cmd.Context(), pr); err != nil {
				return failure(cmd, err)
			}
			if asJSON {
				return showJSON(cmd, outcome)
			}
			return show(cmd, describeOutcome(outcome))
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the verdict and its checks as JSON")
	cmd.Flags().BoolVar(&watch, "watch", false, "poll until the verdict is final")
	return cmd
}

func describeOutcome(o githubchecks.Outcome) string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s at %.12s\n", o.State, o.Commit)
	for _, check := range o.Checks {
		name := strings.Join(strings.Fields(check.Name), " ")
		if check.Workflow != "" && check.Workflow != check.Name {
			name = strings.Join(strings.Fields(check.Workflow), " ") + " / " + name
		}
		fmt.Fprintf(&out, "  %-16s %s\n", check.Reason, name)
	}
	if o.Status != "" {
		fmt.Fprintf(&out, "%s\n", strings.TrimSuffix(fmt.Sprintf("The watch ended as %s: %s", o.Status, o.Detail), ": "))
	}
	return out.String()
}
