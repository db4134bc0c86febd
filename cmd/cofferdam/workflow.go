package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/user"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/cmd/internal/dial"
	"github.com/cofferdam/cofferdam/cmd/internal/durable"
	"github.com/cofferdam/cofferdam/internal/settings/env"
	"github.com/cofferdam/cofferdam/workflow"
)

func workflowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "workflow",
		Short: "Check, start, show, approve and cancel workflows on Temporal",
		Long: `Check, start, show, approve and cancel workflows on Temporal.

All but validate need a server, at TEMPORAL_ADDRESS; cofferdam-worker --dev runs one.
A definition's ID is its name as a slug, after "OWNER." if it is in an owner's directory.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(validateCommand(), applyCommand(), runCommand(), runsCommand(), showCommand(), approveCommand(), cancelCommand())
	return cmd
}

// withRuns gives a command a client. Its errors are failures, but for those that mean bad input.
func withRuns(use func(cmd *cobra.Command, args []string, runs *workflow.Client) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		e := env.New(os.Getenv)
		connection, queue := dial.Options(e, slog.New(slog.DiscardHandler)), durable.TaskQueue(e)
		if err := e.Err(); err != nil {
			return err
		}
		temporal, err := dial.Temporal(cmd.Context(), connection)
		if err != nil {
			return failure(cmd, err)
		}
		defer temporal.Close()
		if err = use(cmd, args, workflow.NewClient(temporal, queue)); errors.Is(err, workflow.ErrNoRun) || errors.Is(err, workflow.ErrBadID) || errors.Is(err, errFailed) {
			return err
		}
		return failure(cmd, err)
	}
}

func validateCommand() *cobra.Command {
	return &cobra.Command{
		Use: "validate FILE...", Short: "Report every fault of some definitions, with its line", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			e := env.New(os.Getenv)
			catalog := durable.Catalog(e)
			var valid strings.Builder
			faults := []error{e.Err()}
			for _, name := range args {
				file, err := os.Open(name)
				if err == nil {
					var definitions []workflow.Definition
					definitions, err = catalog.Validate(name, file)
					for _, d := range definitions {
						fmt.Fprintf(&valid, "%s: %q is valid\n", name, d.Name)
					}
					_ = file.Close()
				}
				faults = append(faults, err)
			}
			return cmp.Or(show(cmd, valid.String()), errors.Join(faults...))
		},
	}
}

func applyCommand() *cobra.Command {
	var prune bool
	cmd := &cobra.Command{
		Use: "apply [DIR]", Short: "Make and update the schedules now, as a worker does every 30 seconds", Args: cobra.MaximumNArgs(1),
		RunE: withRuns(func(cmd *cobra.Command, args []string, runs *workflow.Client) error {
			e := env.New(os.Getenv)
			catalog := durable.Catalog(e)
			if catalog.Dir = cmp.Or(append(args, catalog.Dir)...); e.Err() != nil {
				return e.Err()
			}
			apply := runs.Apply
			if prune {
				apply = runs.Reconcile
			}
			changes, err := apply(cmd.Context(), catalog)
			return cmp.Or(show(cmd, cmp.Or(strings.Join(changes, "\n"), "No schedule changed.")+"\n"), err)
		}),
	}
	cmd.Flags().BoolVar(&prune, "prune", false, "also delete the schedules that no definition has")
	return cmd
}

// idOf takes the name of one of the default owner's definitions for its ID.
func idOf(text string) string {
	if owner, name, ok := strings.Cut(text, "."); ok && owner == strings.ToLower(owner) && !strings.Contains(text, " ") {
		return workflow.ID(owner, name)
	}
	return workflow.ID(workflow.DefaultOwner, text)
}

func refOf(args []string) workflow.Ref {
	return workflow.Ref{WorkflowID: args[0], RunID: cmp.Or(args[1:]...)}
}

func login() string {
	if me, err := user.Current(); err == nil {
		return me.Username
	}
	return ""
}

func runCommand() *cobra.Command {
	opts := workflow.StartOptions{By: login()}
	var detach, asJSON bool
	cmd := &cobra.Command{
		Use: "run ID", Short: "Start a run of a definition, and follow it to its end", Args: cobra.ExactArgs(1),
		RunE: withRuns(func(cmd *cobra.Command, args []string, runs *workflow.Client) error {
			ref, err := runs.Start(cmd.Context(), idOf(args[0]), opts)
			switch {
			case err != nil:
				return err
			case detach && asJSON:
				return showJSON(cmd, ref)
			case detach:
				return show(cmd, ref.WorkflowID+"\n")
			}
			detail, err := follow(cmd, runs, ref)
			if err == nil {
				err = showDetail(cmd, detail, asJSON)
			}
			if err == nil && detail.Status != workflow.Completed {
				err = errFailed
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&detach, "detach", false, "print the run's ID, and do not wait")
	cmd.Flags().BoolVar(&opts.Retry, "retry", false, "try again what is backing off, agent runs too")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the run as JSON")
	return cmd
}

func runsCommand() *cobra.Command {
	var limit uint16
	var asJSON bool
	cmd := &cobra.Command{
		Use: "runs ID", Short: "List a definition's latest runs", Args: cobra.ExactArgs(1),
		RunE: withRuns(func(cmd *cobra.Command, args []string, runs *workflow.Client) error {
			list, err := runs.Runs(cmd.Context(), idOf(args[0]), int(limit))
			if err != nil {
				return err
			} else if asJSON {
				return showJSON(cmd, map[string][]workflow.Info{"runs": list})
			}
			return show(cmd, cmp.Or(runTable(list), "There are no runs.\n"))
		}),
	}
	cmd.Flags().Uint16Var(&limit, "limit", 20, "list `N` at most")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the runs as JSON")
	return cmd
}

func showCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "show WORKFLOW_ID [RUN_ID]", Short: "Show a run's steps, its result and what awaits approval", Args: cobra.RangeArgs(1, 2),
		RunE: withRuns(func(cmd *cobra.Command, args []string, runs *workflow.Client) error {
			detail, err := runs.Show(cmd.Context(), refOf(args))
			if err != nil {
				return err
			}
			return showDetail(cmd, detail, asJSON)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the run as JSON")
	return cmd
}

func approveCommand() *cobra.Command {
	var reject bool
	var by string
	cmd := &cobra.Command{
		Use: "approve WORKFLOW_ID [RUN_ID]", Short: "Approve or reject a fix that is waiting; show gives its IDs and its diff", Args: cobra.RangeArgs(1, 2),
		RunE: withRuns(func(cmd *cobra.Command, args []string, runs *workflow.Client) error {
			if err := runs.Decide(cmd.Context(), refOf(args), workflow.Decision{Approve: !reject, By: by}); err != nil {
				return err
			} else if reject {
				return show(cmd, "Rejected.\n")
			}
			return show(cmd, "Approved.\n")
		}),
	}
	cmd.Flags().BoolVar(&reject, "reject", false, "reject it")
	cmd.Flags().StringVar(&by, "as", login(), "the approver's `NAME`")
	return cmd
}

func cancelCommand() *cobra.Command {
	return &cobra.Command{
		Use: "cancel WORKFLOW_ID [RUN_ID]", Short: "Cancel a run, and wait until it has stopped", Args: cobra.RangeArgs(1, 2),
		RunE: withRuns(func(cmd *cobra.Command, args []string, runs *workflow.Client) error {
			warnOfNoWorker(cmd, runs)
			if err := runs.Cancel(cmd.Context(), refOf(args)); err != nil {
				return err
			}
			return show(cmd, "Cancelled.\n")
		}),
	}
}
