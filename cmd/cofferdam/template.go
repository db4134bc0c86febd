package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cofferdam/cofferdam/internal/settings"
	"github.com/cofferdam/cofferdam/proxylock"
	"github.com/cofferdam/cofferdam/sandbox/e2b"
)

func proxyTemplateCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "template [FILE]",
		Short: "Build an E2B template from a lock, so that runs need not install it",
		Long: `Build an E2B template from a lock, so that runs need not install it.

The lock is FILE, or else ` + settings.LockFile + `.
Runs use a template as it was built, so build it again whenever you lock again.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file := cmp.Or(strings.Join(args, ""), strings.TrimSpace(os.Getenv(settings.LockFile)))
			if file == "" {
				return errors.New("name the lock, as FILE or with " + settings.LockFile)
			}
			lock, err := proxylock.ReadFile(file)
			if err != nil {
				return err
			}
			driver, err := sandboxDriver(cmd)
			if err != nil {
				return err
			}
			hosted, ok := driver.(*settings.Hosted)
			if !ok {
				return errors.New("templates are E2B's, so this needs " + settings.E2BKey)
			} else if !hosted.HasTemplates() {
				return errors.New("with SANDBOX_DOMAIN set there is nothing to build: each run installs the lock")
			}
			plan := lock.Plan()
			template := e2b.Template{
				Name:  cmp.Or(name, strings.TrimSpace(os.Getenv(settings.ProxyTemplate)), "cofferdam-litellm-proxy"),
				Image: "python:" + plan.Python, Files: plan.Files, Programs: []string{proxylock.Program},
			}
			if err := template.Validate(); err != nil {
				return err
			}
			if template.Commands, err = plan.Commands(cmd.Context(), proxylock.Index{}); err == nil {
				err = hosted.Build(cmd.Context(), template)
			}
			if err != nil {
				return failure(cmd, err)
			}
			return show(cmd, fmt.Sprintf("Built from %s. To use it, set:\n%s=%s\n", file, settings.ProxyTemplate, template.Name))
		},
	}
	cmd.Flags().StringVar(&name, "name", "", "the template's `NAME` (default "+settings.ProxyTemplate+", or cofferdam-litellm-proxy)")
	return cmd
}
