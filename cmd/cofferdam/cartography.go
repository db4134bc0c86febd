package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/internal/settings/syncenv"
)

func cartographyCommand() *cobra.Command {
	var asJSON bool
	plan := &cobra.Command{
		Use:   "plan MODULE [KEY=VALUE ...]",
		Short: "Show the arguments and the names of the variables that a module would run with",
		Long: `Show the arguments and the names of the variables that a module would run with.

It reads the sync worker's settings, starts nothing and prints no secret. The modules are:
` + strings.Join(cartography.Modules(), ", ") + ".",
		Example: "  cofferdam cartography plan aws aws_regions=us-east-1,eu-west-1 aws_best_effort_mode=true",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			runner, err := syncenv.Runner(os.Getenv)
			if err != nil {
				return err
			}
			run, err := cartography.ParseRun(args[0], args[1:]...)
			if err != nil {
				return err
			}
			plan, err := runner.Plan(run)
			if err != nil {
				return err
			} else if asJSON {
				return showJSON(cmd, plan)
			}
			text := fmt.Sprintf("%s\n\nenvironment: %s\n", strings.Join(plan.Args, "\n  "), strings.Join(plan.Env, " "))
			if len(plan.Missing) > 0 {
				text += fmt.Sprintf("required, and not set here: %s\n", strings.Join(plan.Missing, " "))
			}
			if len(plan.Optional) > 0 {
				text += fmt.Sprintf("optional, and not set here: %s\n", strings.Join(plan.Optional, " "))
			}
			return show(cmd, text)
		},
	}
	plan.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return group("cartography", "See what a Cartography sync would run", plan)
}
