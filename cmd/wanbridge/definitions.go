package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/ops/definitions"
	"github.com/wanbridge/wanbridge/internal/ops/move"
	"github.com/wanbridge/wanbridge/internal/terminal"
)

type definitionsCommand struct {
	file    configFlags
	options definitions.Options
}

func newDefinitions() *cobra.Command {
	var d definitionsCommand
	cmd := &cobra.Command{
		Use:   "definitions",
		Short: "Copy exchanges, queues, bindings and policies to another cluster",
		Example: `  wanbridge definitions diff
  wanbridge definitions apply shop
  wanbridge definitions apply shop --discarding-policies`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return errors.New("give diff or apply") },
	}
	d.file.register(cmd)
	d.file.ForDefinitions = true
	cmd.PersistentFlags().BoolVar(&d.options.DiscardingPolicies, "discarding-policies", false,
		"also copy the expiries, TTLs and lengths of policies, which discard from queues that have no consumers")
	cmd.AddCommand(d.onEach(&cobra.Command{
		Use:   "diff [NAME]",
		Short: "List what apply would do, and what else differs",
		Long:  "List what apply would do, and what else differs. The exit status is 1 if anything is missing, held back or has drifted.",
	}, d.diff), d.onEach(&cobra.Command{
		Use:   "apply [NAME]",
		Short: "Create what the destination lacks, and update its policies",
		Long:  "Create what the destination lacks, and update its policies. It never deletes, and never replaces a queue or an exchange.",
	}, d.apply))
	return cmd
}

// onEach makes cmd compare the named item of the file's definitions, or all of them, and act on each difference.
func (d *definitionsCommand) onEach(cmd *cobra.Command, act func(*cobra.Command, *definitions.Diff) error) *cobra.Command {
	cmd.Args = cobra.MaximumNArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		specs, err := d.selected(args)
		for _, spec := range specs {
			diff, failure := definitions.Compare(cmd.Context(), networkAt(d.file.Site).Dialer, spec, d.options)
			if failure == nil {
				failure = act(cmd, diff)
			}
			if cmd.Context().Err() != nil {
				return errors.Join(err, errors.New("interrupted"))
			}
			if failure != nil {
				err = errors.Join(err, fmt.Errorf("definitions %s: %w", spec.Name, failure))
			}
		}
		return err
	}
	cmd.ValidArgsFunction = func(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
		d.file.WithoutSecrets = true
		specs, _ := d.selected(nil) // a file with mistakes offers nothing
		return namesOf(specs), cobra.ShellCompDirectiveNoFileComp
	}
	return cmd
}

func (d *definitionsCommand) selected(args []string) ([]config.Definitions, error) {
	cfg, err := d.file.load()
	switch {
	case err != nil:
		return nil, err
	case len(cfg.Definitions) == 0:
		return nil, fault.With(fmt.Errorf("%s has no definitions", cfg.Path),
			"Add them, such as definitions: [{name: shop, from: {cluster: blue}, to: {cluster: green}}].")
	case len(args) == 0:
		return cfg.Definitions, nil
	}
	names := namesOf(cfg.Definitions)
	if i := slices.Index(names, args[0]); i >= 0 {
		return cfg.Definitions[i : i+1], nil
	}
	return nil, fmt.Errorf("no definitions %q (defined: %.400s)", args[0], strings.Join(names, ", "))
}

func namesOf(specs []config.Definitions) (names []string) {
	for _, spec := range specs {
		names = append(names, spec.Name)
	}
	return names
}

func (d *definitionsCommand) diff(cmd *cobra.Command, diff *definitions.Diff) error {
	diff.WriteDiff(cmd.OutOrStdout())
	if len(diff.With(definitions.Extra)) < len(diff.Changes) {
		return errors.New("the destination differs")
	}
	return nil
}

func (d *definitionsCommand) apply(cmd *cobra.Command, diff *definitions.Diff) error {
	display, began := move.Display{Out: cmd.ErrOrStderr(), Bar: terminal.Is(cmd.ErrOrStderr())}, time.Now()
	err := diff.Apply(cmd.Context(), networkAt(d.file.Site), func(done, total int) {
		if now := time.Now(); now.Sub(began) > time.Second {
			display.Show(now, move.Progress{Moved: done, Total: total})
		}
	})
	display.Clear()
	diff.WriteApplied(cmd.OutOrStdout())
	if failed := diff.Failed(); err == nil && len(failed) > 0 {
		return fault.With(fmt.Errorf("%s could not be copied", definitions.Tally(failed)), "Remove the cause, or list the names under `except`, and apply again.")
	}
	return err
}
