package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/cmd/internal/durable"
	"github.com/cofferdam/cofferdam/headless/store"
	"github.com/cofferdam/cofferdam/internal/names"
	"github.com/cofferdam/cofferdam/internal/settings/env"
	"github.com/cofferdam/cofferdam/workflow"
)

// group is a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// fromStore makes cmd read something from the store, and print it as text or as JSON.
func fromStore[T any](cmd *cobra.Command, read func(db *store.DB, args []string) (T, error), text func(T) string) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		e := env.New(os.Getenv)
		address := durable.StoreAddress(e)
		if _, err := os.Stat(address); store.IsFile(address) && err != nil {
			e.Check(durable.StoreVariable, fmt.Errorf("%w; give it the worker's value", err))
		}
		if e.Err() != nil {
			return e.Err()
		}
		db, err := store.Open(cmd.Context(), address)
		if err != nil {
			return fmt.Errorf("%s: %w", durable.StoreVariable, err)
		}
		defer func() { _ = db.Close() }()
		value, err := read(db, args)
		if err != nil {
			return err
		} else if *asJSON {
			return showJSON(cmd, value)
		}
		return show(cmd, text(value))
	}
	return cmd
}

// table has a line for each row, under a heading whose columns are between tabs.
func table[T any](heading string, rows []T, cells func(T) []any) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(w, heading)
	for _, row := range rows {
		var line []string
		for _, cell := range cells(row) {
			line = append(line, strings.Join(strings.Fields(fmt.Sprint(cell)), " "))
		}
		_, _ = fmt.Fprintln(w, strings.Join(line, "\t"))
	}
	_ = w.Flush() // to memory
	return text.String()
}

func reportCommand() *cobra.Command {
	var owner string
	var version int
	list := &cobra.Command{Use: "list", Short: "List the reports", Args: cobra.NoArgs}
	fromStore(list, func(db *store.DB, _ []string) ([]store.Report, error) { return db.Reports(list.Context(), owner) }, func(reports []store.Report) string {
		return table("OWNER\tTITLE\tVERSION\tSAVED", reports, func(r store.Report) []any { return []any{r.Owner, r.Title, r.Version, r.Created.Format(time.RFC3339)} })
	})
	one := &cobra.Command{Use: "show TITLE|OWNER/NAME", Short: "Print a report, or a repository's CVE findings", Args: cobra.ExactArgs(1)}
	fromStore(one, func(db *store.DB, args []string) (store.Report, error) {
		owner := cmp.Or(owner, workflow.DefaultOwner)
		report, err := db.Report(one.Context(), owner, args[0], version)
		if errors.Is(err, store.ErrNoReport) && names.IsRepo(args[0]) {
			report, err = db.Report(one.Context(), owner, "CVE Findings – "+args[0], version)
		}
		if errors.Is(err, store.ErrNoReport) {
			err = fmt.Errorf("the owner %q has no such report or version; see cofferdam report list, and --owner", owner)
		}
		return report, err
	}, func(r store.Report) string {
		return fmt.Sprintf("%s, version %d of %s\n\n%s\n", r.Title, r.Version, r.Created.Format(time.RFC3339), strings.TrimSpace(r.Body))
	})
	one.Flags().IntVar(&version, "version", 0, "an earlier version")
	cmd := group("report", "Read the reports that AI runs have written", list, one)
	cmd.PersistentFlags().StringVar(&owner, "owner", "", "whose reports")
	return cmd
}
