package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/internal/ops/setup"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
)

func newSetup() *cobra.Command {
	var (
		file   configFlags
		opts   setup.Options
		format string
	)
	formats := []string{"rabbitmqctl", "definitions"}
	cmd := &cobra.Command{
		Use:   "setup --site NAME",
		Short: "Print the permissions and policies that a site's broker needs",
		Long: `Print what the broker at a site needs for the file's links, wherever they run: the least permissions of each
user, and policies that keep all others off the links' own queues. It applies nothing, and needs no broker and no password.`,
		Example: `  wanbridge setup --site eu > eu.sh
  wanbridge setup --site eu --format definitions > eu.json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if opts.Site = file.Site; opts.Site == "" {
				return errors.New("--site is required: it names the cluster to set up")
			}
			if format != formats[0] && format != formats[1] {
				return fmt.Errorf("--format %q is neither %s nor %s", format, formats[0], formats[1])
			}
			plan, err := setup.New(file.path, opts)
			if err != nil {
				return err
			}
			if format == formats[1] {
				cmd.PrintErr(plan.DefinitionsScript())
				return plan.WriteDefinitions(cmd.OutOrStdout())
			}
			script, err := plan.Script()
			cmd.Print(script)
			return err
		},
	}
	file.register(cmd)
	cmd.PersistentFlags().Lookup("site").Usage = "the `cluster` to set up"
	flags := cmd.Flags()
	flags.StringVar(&format, "format", formats[0], "rabbitmqctl for a shell script, or definitions for JSON to import")
	flags.StringToStringVar(&opts.Users, "user", nil, "`SITE=USER`: as whom a site's sidecar logs in to this broker, where the file does not show it")
	flags.IntVar(&opts.Priority, "priority", policy.ShieldPriority, "of the policies, which must outrank all others that match")
	flags.StringArrayVar(&opts.OwnPolicy, "own-policy", nil, "a `link` whose buffer keeps the policies that it has")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}
