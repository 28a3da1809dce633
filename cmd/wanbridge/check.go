package main

import (
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
)

func newCheck() *cobra.Command {
	var file configFlags
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Report all that is wrong or risky in a configuration file",
		Long: `Report all that is wrong or risky in a configuration file, each as file:line:column with its remedy.
The exit status is 1 if there are errors, and 0 if there are only warnings.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := file.load()
			if err != nil {
				return err
			}
			for _, w := range cfg.Warnings {
				w.Key = "warning: " + w.Key
				cmd.PrintErrln(w)
			}
			cmd.Printf("%s is valid: %s, %s, %s\n", cfg.Path, english.Plural(len(cfg.Clusters), "cluster", ""),
				english.Plural(len(cfg.Links), "link", ""), english.Plural(len(cfg.Warnings), "warning", ""))
			return nil
		},
	}
	file.register(cmd)
	cmd.Flags().BoolVar(&file.WithoutSecrets, "without-secrets", false, "accept unset variables and missing files, as in CI")
	return cmd
}
