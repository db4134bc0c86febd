package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/headless"
	"github.com/cofferdam/cofferdam/headless/store"
)

func chatCommand() *cobra.Command {
	one := &cobra.Command{Use: "show THREAD", Short: "Print the transcript of a run", Args: cobra.ExactArgs(1)}
	fromStore(one, func(db *store.DB, args []string) ([]headless.Event, error) {
		events, err := db.Transcript(one.Context(), args[0])
		if err == nil && len(events) == 0 {
			err = fmt.Errorf("there is no thread %.80q; cofferdam chat audit lists the latest", args[0])
		}
		return events, err
	}, transcript)
	audit := &cobra.Command{Use: "audit", Short: "Print the audit log, the newest first", Args: cobra.NoArgs}
	limit := audit.Flags().Uint16("limit", 100, "how many records")
	fromStore(audit, func(db *store.DB, _ []string) ([]headless.AuditRecord, error) {
		return db.AuditLog(audit.Context(), int(*limit))
	}, func(records []headless.AuditRecord) string {
		return table("TIME\tOWNER\tACTION\tSUBJECT\tDETAIL", records, func(r headless.AuditRecord) []any {
			return []any{r.At.Format(time.RFC3339), r.Owner, r.Action, r.Subject, r.Detail}
		})
	})
	return group("chat", "See what AI runs have done", one, audit)
}

// transcript indents all that others wrote, so that none of it can pass for an entry.
func transcript(events []headless.Event) string {
	var text strings.Builder
	entry := func(heading, body string) {
		fmt.Fprintf(&text, "%s\n    %s\n", heading, strings.ReplaceAll(strings.TrimSpace(body), "\n", "\n    "))
	}
	for _, e := range events {
		if e.Text != "" {
			entry(string(e.Role), e.Text)
		}
		for _, call := range e.Calls {
			entry("call", call.Tool+" "+string(call.Args))
		}
		if r := e.Result; r != nil {
			entry(string(r.Status), fmt.Sprintf("%d turns, $%.4f, %.0f s\n%s", r.Budget.Turns, r.Budget.CostUSD, r.Budget.Seconds, r.Error))
		}
	}
	if events[len(events)-1].Result == nil {
		entry("not ended", "It is under way, or it was interrupted; see cofferdam chat audit.")
	}
	return text.String()
}
