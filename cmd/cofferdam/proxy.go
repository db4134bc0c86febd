package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/internal/atomicfile"
	"github.com/cofferdam/cofferdam/internal/settings"
	"github.com/cofferdam/cofferdam/proxylock"
)

var spacedOperator = regexp.MustCompile(`\s*([=<>!~,]+)\s*`)

func proxyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "proxy",
		Short: "Check or make the lock or the template of a LiteLLM key proxy; the built-in proxy needs neither",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(proxyLockCommand(), proxyTemplateCommand(), &cobra.Command{
		Use:   "check FILE",
		Short: "Name all that keeps a file from being a lock",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			lock, err := proxylock.ReadFile(args[0])
			if err != nil {
				return err
			}
			return showLock(cmd, args[0], lock)
		},
	})
	return cmd
}

func showLock(cmd *cobra.Command, file string, lock *proxylock.Lock) error {
	recipe := lock.Recipe()
	if !strings.Contains(strings.ToLower(lock.String()), "\nlitellm") {
		cmd.PrintErrln("warning: litellm is not among its packages, so no proxy will start from it")
	}
	return show(cmd, fmt.Sprintf("%s locks %d packages, each pinned and hashed\nfrom %s\nfor %s\n", file, lock.Len(), strings.Join(recipe.Requirements, " "), recipe.Runtime))
}

func proxyLockCommand() *cobra.Command {
	var file string
	var target proxylock.Runtime
	var measure bool
	cmd := &cobra.Command{
		Use:   "lock [REQUIREMENT...]",
		Short: "Compile a lock with uv, or lock one again from its own header",
		Long: `Compile a lock with uv, or lock one again from its own header.

The file is --output, or else ` + settings.LockFile + `.
A lock that exists keeps its requirements and its runtime, unless you give others.
For a new one, the runtime is measured in a sandbox.`,
		Example: `  cofferdam proxy lock --output litellm.txt 'litellm[proxy]==1.96.0' fastapi==0.140.6
  cofferdam proxy lock --output litellm.txt
  cofferdam proxy lock --output arm.txt --python 3.12 --platform aarch64-unknown-linux-gnu 'litellm[proxy]==1.96.0'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if file = cmp.Or(file, strings.TrimSpace(os.Getenv(settings.LockFile))); file == "" {
				return errors.New("name the lock with --output FILE or " + settings.LockFile)
			}
			var recipe proxylock.Recipe
			switch old, err := proxylock.ReadFile(file); {
			case err == nil:
				recipe = old.Recipe()
			case !errors.Is(err, fs.ErrNotExist):
				return fmt.Errorf("%w\nIt was left as it is. To start afresh, delete it", err)
			case len(args) == 0:
				return fmt.Errorf("%w; to make it, give its requirements, such as 'litellm[proxy]==1.96.0'", err)
			}
			if len(args) > 0 {
				recipe.Requirements = strings.Fields(spacedOperator.ReplaceAllString(strings.Join(args, " "), "$1"))
			}
			target.Machine, _, _ = strings.Cut(target.Platform, "-")
			if measure || recipe.Runtime == (proxylock.Runtime{}) && (target.Python == "" || target.Platform == "") {
				measured, err := measureRuntime(cmd)
				if err != nil {
					return failure(cmd, fmt.Errorf("%w\nWithout a sandbox to measure, give --python and --platform", err))
				}
				// On the same machine, the recorded platform is the more exact.
				if measured.Machine == recipe.Runtime.Machine {
					measured.Platform = recipe.Runtime.Platform
				}
				recipe.Runtime = measured
			}
			was := recipe.Runtime
			recipe.Runtime = proxylock.Runtime{Python: cmp.Or(target.Python, was.Python), Machine: cmp.Or(target.Machine, was.Machine), Platform: cmp.Or(target.Platform, was.Platform)}
			if err := recipe.Validate(); err != nil {
				return err
			}
			lock, err := proxylock.Compile(cmd.Context(), recipe, proxylock.Index{})
			if err == nil {
				err = atomicfile.Write(file, []byte(lock.String()), 0o644)
			}
			if err != nil {
				return failure(cmd, err)
			}
			return showLock(cmd, file, lock)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&file, "output", "o", "", "the lock `FILE`")
	flags.StringVar(&target.Python, "python", "", "the Python `VERSION` to lock for, such as 3.13")
	flags.StringVar(&target.Platform, "platform", "", "the `PLATFORM` to lock for, such as x86_64-unknown-linux-gnu")
	flags.BoolVar(&measure, "measure", false, "move a lock that exists to the runtime that a sandbox has")
	return cmd
}

func measureRuntime(cmd *cobra.Command) (proxylock.Runtime, error) {
	driver, err := sandboxDriver(cmd)
	if err != nil {
		return proxylock.Runtime{}, err
	}
	return proxylock.Measure(cmd.Context(), driver)
}
