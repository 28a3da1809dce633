package main

import (
	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func newSchema() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of the configuration file",
		Long: `Print the JSON Schema of the configuration file, with which editors complete keys and explain them.
Save it beside the file, and start the file with:

  # yaml-language-server: $schema=wanbridge.schema.json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			schema, err := config.Schema()
			if err != nil {
				return err
			}
			cmd.Println(string(schema))
			return nil
		},
	}
}
