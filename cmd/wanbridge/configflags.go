package main

import (
	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// configFlags are the flags of every command that reads the file.
type configFlags struct {
	path string
	config.Options
}

func (f *configFlags) register(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringVarP(&f.path, "config", "c", "wanbridge.yaml", "the YAML `file` of clusters and links")
	flags.StringVar(&f.Site, "site", "", "the `cluster` beside which this runs (default: every link)")
	cobra.CheckErr(cmd.MarkPersistentFlagFilename("config", "yaml", "yml", "json"))
}

func (f *configFlags) load() (*config.Config, error) { return config.Load(f.path, f.Options) }
