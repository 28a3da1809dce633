package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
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

// linkAction is what a command does to one link.
type linkAction func(cmd *cobra.Command, link config.Link, network amqp091.Network) error

// onLink makes cmd take the name of a link, and act on each link that the name stands for.
func (f *configFlags) onLink(cmd *cobra.Command, act linkAction) *cobra.Command {
	cmd.Args = cobra.ExactArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := f.load()
		if err != nil {
			return err
		}
		network := networkAt(cfg.Site)
		var links []config.Link
		if len(args) == 0 {
			links, err = plan.AllMembers(cmd.Context(), cfg.Links, cfg.Runs(), network)
		} else {
			links, err = plan.Find(cmd.Context(), cfg.Links, network, args[0])
		}
		for _, link := range links {
			if failure := act(cmd, link, network); failure != nil {
				err = errors.Join(err, fmt.Errorf("link %s: %w", link.ID, failure))
			}
			if cmd.Context().Err() != nil {
				return errors.Join(err, errors.New("interrupted"))
			}
		}
		return err
	}
	cmd.ValidArgsFunction = f.completeLink
	return cmd
}

func (f *configFlags) completeLink(_ *cobra.Command, args []string, _ string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
	f.WithoutSecrets = true
	if cfg, err := f.load(); err == nil && len(args) == 0 {
		for _, link := range cfg.Links {
			ids = append(ids, link.ID)
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}

// onLinkOrAll is onLink for a command that takes --all in place of a name.
func (f *configFlags) onLinkOrAll(cmd *cobra.Command, act linkAction) *cobra.Command {
	all := cmd.Flags().Bool("all", false, "every link that --site runs, or without a site every link in the file")
	f.onLink(cmd, act).Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case !*all:
			return cobra.ExactArgs(1)(cmd, args)
		case len(args) > 0:
			return errors.New("give either the name of a link or --all")
		}
		return nil
	}
	return cmd
}

func networkAt(site string) amqp091.Network {
	return amqp091.Network{Dialer: dial.New(nil), Site: site}
}
