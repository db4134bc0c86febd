// Cofferdam turns findings of vulnerable dependencies into proved, least-change
// pull requests. Run it with --help for its commands.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/internal/plaintext"
)

// errFailed ends a command that has already shown what failed. Any other error
// means bad usage or input, and that nothing was done.
var errFailed = errors.New("something failed")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// The first signal tears the sandboxes down; a second ends the program at once.
	context.AfterFunc(ctx, stop)
	switch cmd, err := rootCommand().ExecuteContextC(ctx); {
	case errors.Is(err, errFailed):
		os.Exit(1)
	case err != nil:
		fmt.Fprintln(os.Stderr, "cofferdam:", plaintext.Clean(namingFlags(cmd, err)))
		os.Exit(2)
	}
}

func rootCommand() *cobra.Command {
	info, _ := debug.ReadBuildInfo()
	version := fmt.Sprintf("%s (%s)", cmp.Or(info.Main.Version, "(devel)"), info.GoVersion)
	root := &cobra.Command{
		Version: version,
		Use:     "cofferdam",
		Short:   "Turn findings of vulnerable dependencies into proved, least-change fixes",
		Long: `Cofferdam turns findings of vulnerable dependencies into proved, least-change fixes.

Exit status: 0 if nothing failed, 1 if something failed or is partial,
2 for bad usage or input, when nothing was done.`,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(fixCommand(), findingsCommand(), checksCommand(), workflowCommand(), cartographyCommand(), reportCommand(), chatCommand(), proxyCommand(), smokeCommand(), doctorCommand(), &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return show(cmd, "cofferdam "+version+"\n") },
	})
	addUsage(root)
	return root
}

// addUsage has each command beneath parent answer the wrong arguments with the right ones.
func addUsage(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if check := cmd.Args; check != nil {
			cmd.Args = func(cmd *cobra.Command, args []string) error {
				if err := check(cmd, args); err != nil {
					return fmt.Errorf("%w\nusage: %s; see --help", err, cmd.UseLine())
				}
				return nil
			}
		}
		addUsage(cmd)
	}
}
