package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/internal/plaintext"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
)

// show prints text that may hold a repository's own, without letting it drive the terminal.
func show(cmd *cobra.Command, text string) error {
	_, err := io.WriteString(cmd.OutOrStdout(), plaintext.Clean(text))
	return failure(cmd, err)
}

func showJSON(cmd *cobra.Command, value any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return failure(cmd, encoder.Encode(value))
}

// failure prints an error that is no fault of the usage or the input.
func failure(cmd *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	cmd.PrintErrln("cofferdam:", plaintext.Clean(err.Error()))
	return errFailed
}

// report words results for people.
func report(results []remediation.Result, dryRun bool) string {
	if len(results) == 0 {
		return "No findings, so nothing to fix.\n"
	}
	var out strings.Builder
	for i, r := range results {
		if results[0].Repo != results[len(results)-1].Repo && (i == 0 || r.Repo != results[i-1].Repo) {
			fmt.Fprintf(&out, "\n%s\n", r.Repo)
		}
		out.WriteString("\n" + describe(r, dryRun))
	}
	summary := remediation.Tally(results)
	if dryRun {
		summary += " This was a dry run: nothing was pushed."
	}
	return out.String() + "\n" + summary + "\n"
}

func describe(r remediation.Result, dryRun bool) string {
	const margin = "              "
	versions := strings.Join(r.VersionsBefore, ", ")
	switch {
	case r.Status == remediation.Unverified:
		versions = "(agent)"
	case r.Strategy != "" || r.Status == remediation.Fixed:
		versions += fmt.Sprintf(" -> %s (%s)", cmp.Or(strings.Join(r.VersionsAfter, ", "), "removed"), cmp.Or(r.Strategy, "with another fix"))
	case r.Status == remediation.NotAffected && versions == "":
		versions = "is not installed"
	}
	lines := []string{strings.TrimSpace(fmt.Sprintf("%-*s%s %s %s", len(margin), spaced(r.Status), r.Ecosystem, r.Package, versions))}
	if r.Branch != "" {
		lines = append(lines, "branch "+r.Branch)
	}
	if r.PRURL != "" {
		lines = append(lines, r.PRURL)
	}
	if r.CIStatus != "" {
		lines = append(lines, strings.TrimSuffix("CI "+r.CIStatus+": "+r.CIDetail, ": "))
	}
	if dryRun {
		for _, c := range slices.DeleteFunc(slices.Clone(r.Changes), func(c ecosystem.Change) bool { return c.From == "" }) {
			lines = append(lines, fmt.Sprintf("plan: %s: %s %s -> %s (%s)", c.File, c.Package, c.From, cmp.Or(c.To, "removed"), c.Strategy))
		}
	}
	for _, note := range r.Notes {
		lines = append(lines, "note: "+note)
	}
	if r.AgentReport != "" {
		lines = append(lines, "the agent says: "+r.AgentReport)
	}
	if t := r.Tokens; r.CostUSD > 0 {
		lines = append(lines, fmt.Sprintf("cost $%.2f: %d tokens in, %d of them cached, and %d out", r.CostUSD, t.Input+t.CacheRead+t.CacheWrite, t.CacheRead, t.Output))
	}
	lines = slices.DeleteFunc(append(lines, r.Detail, r.Error), func(line string) bool { return line == "" })
	text := strings.ReplaceAll(strings.Join(lines, "\n"), "\n", "\n"+margin) + "\n"
	if r.Diff != "" {
		text += "\n" + r.Diff
	}
	return text
}

func spaced(status remediation.Status) string { return strings.ReplaceAll(string(status), "_", " ") }
