package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/configfile/render"
	"github.com/wanbridge/wanbridge/internal/ops/preflight"
)

func newCheck() *cobra.Command {
	var (
		file                  configFlags
		expand, graph, online bool
	)
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Report all that is wrong or risky in a configuration file",
		Long: `Report all that is wrong or risky in a configuration file, each as file:line:column with its remedy.
The exit status is 1 if there are errors, and 0 if there are only warnings.`,
		Example: `  wanbridge check --config wanbridge.yaml --site eu
  wanbridge check --config wanbridge.yaml --without-secrets --graph > links.mmd`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			variables := map[string]string{}
			file.LookupEnv = func(name string) (value string, set bool) {
				value, set = os.LookupEnv(name)
				variables[name] = value
				return value, set
			}
			cfg, err := file.load()
			if err != nil {
				return err
			}
			for _, warning := range cfg.Warnings {
				cmd.PrintErrln(warning)
			}
			switch {
			case expand:
				return render.Links(cmd.OutOrStdout(), render.Conceal(cfg.Runs(), variables))
			case graph:
				cmd.Print(render.Mermaid(cfg.Runs()))
			case online:
				return checkOnline(cmd, cfg)
			default:
				cmd.Println(summary(cfg, 0))
			}
			return nil
		},
	}
	file.register(cmd)
	allowEmpty(cmd.PersistentFlags(), "site") // the systemd unit runs check before a reload, with the same --site= as run
	flags := cmd.Flags()
	flags.BoolVar(&file.WithoutSecrets, "without-secrets", false, "accept unset variables and missing files, as in CI")
	flags.BoolVar(&expand, "expand", false, "print the links with meshes expanded and defaults applied")
	flags.BoolVar(&graph, "graph", false, "print the links as a Mermaid diagram")
	flags.BoolVar(&online, "online", false, "also ask the brokers about logins, permissions and objects, changing nothing")
	cmd.MarkFlagsMutuallyExclusive("expand", "graph", "online")
	cmd.MarkFlagsMutuallyExclusive("without-secrets", "online")
	return cmd
}

func checkOnline(cmd *cobra.Command, cfg *config.Config) error {
	findings := preflight.Check(cmd.Context(), cfg, networkAt(cfg.Site))
	findings = append(findings, preflight.CheckReports(cmd.Context(), cfg, networkAt(cfg.Site), findings)...)
	if cmd.Context().Err() != nil {
		return errors.New("interrupted")
	}
	var failures int
	for _, finding := range findings {
		if cmd.PrintErrln(finding); !finding.Warning {
			failures++
		}
	}
	if failures > 0 {
		return fmt.Errorf("%s is valid, but the brokers are not ready for it: %s", cfg.Path, english.Plural(failures, "error", ""))
	}
	cmd.Println(summary(cfg, len(findings)) + "; the brokers are ready")
	return nil
}

func summary(cfg *config.Config, moreWarnings int) string {
	links := english.Plural(len(cfg.Links), "link", "")
	if cfg.Site != "" {
		links += fmt.Sprintf(" (%d at %s)", len(cfg.Runs()), cfg.Site)
	}
	if n := len(cfg.Definitions); n > 0 {
		links += ", definitions for " + english.Plural(n, "vhost", "")
	}
	return fmt.Sprintf("%s is valid: %s, %s, %s", cfg.Path,
		english.Plural(len(cfg.Clusters), "cluster", ""), links, english.Plural(len(cfg.Warnings)+moreWarnings, "warning", ""))
}
