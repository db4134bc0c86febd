package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/remediation/findings"
)

func findingsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "findings FILE",
		Short: "Check a findings file and print its rows as they are understood",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			read, err := readFindings(cmd, args[0])
			if err != nil {
				return err
			}
			rows := read.Findings
			tellLeftOut(cmd, read.LeftOut)
			if asJSON {
				return showJSON(cmd, append([]findings.Finding{}, rows...))
			}
			var out strings.Builder
			table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
			_, _ = fmt.Fprintln(table, "ECOSYSTEM\tPACKAGE\tVULNERABLE\tPATCHED\tADVISORY\tREPO")
			for _, f := range rows {
				cells := []string{f.Ecosystem, f.Package, f.VulnerableVersionRange, f.PatchedVersion, f.Advisory(), f.Repo}
				for i := range cells {
					cells[i] = cmp.Or(cells[i], "-")
				}
				_, _ = fmt.Fprintln(table, strings.Join(cells, "\t"))
			}
			_ = table.Flush()
			return show(cmd, out.String())
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the rows as a JSON array")
	return cmd
}

// readFindings refuses a file with any bad row: without that row, "fixed" might not be true.
func readFindings(cmd *cobra.Command, name string) (findings.Report, error) {
	in := cmd.InOrStdin()
	if name == "-" {
		name = "standard input"
	} else {
		file, err := os.Open(name)
		if err != nil {
			return findings.Report{}, err
		}
		defer func() { _ = file.Close() }()
		in = file
	}
	// Reading a terminal cannot be interrupted, so Ctrl-C has to pass it by.
	var rows findings.Report
	done := make(chan error, 1)
	go func() {
		var err error
		rows, err = findings.Read(in)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return findings.Report{}, fmt.Errorf("%s: %s", name, strings.ReplaceAll(err.Error(), "\n", "\n  "))
		}
		return rows, nil
	case <-cmd.Context().Done():
		return findings.Report{}, context.Cause(cmd.Context())
	}
}

// tellLeftOut has a line for each reason.
func tellLeftOut(cmd *cobra.Command, all []findings.LeftOut) {
	const most = 10
	byReason := map[string][]string{}
	for _, entry := range all {
		byReason[entry.Reason] = append(byReason[entry.Reason], strings.TrimSpace(entry.Package+" "+entry.Advisory))
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		names := byReason[reason]
		if len(names) > most {
			names = append(names[:most:most], fmt.Sprintf("and %d more", len(names)-most))
		}
		cmd.PrintErrf("left out, because %s: %s\n", reason, strings.Join(names, ", "))
	}
}
