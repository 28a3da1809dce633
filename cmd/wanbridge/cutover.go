package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/internal/ops/cutover"
	"github.com/wanbridge/wanbridge/internal/terminal"
)

func newCutover() *cobra.Command {
	var (
		file         configFlags
		vhost        string
		wait, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "cutover CLUSTER",
		Short: "Say whether a cluster can be switched off with nothing lost",
		Long: `Say whether a cluster can be switched off with nothing lost, and otherwise list what is in the way, each with its
next step. It changes nothing. The exit status is 0 only if it has seen that nothing would be lost.`,
		Example: `  wanbridge cutover blue
  wanbridge cutover blue --vhost shop --wait`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := file.load()
			if err != nil {
				return err
			}
			check, err := cutover.New(cfg, networkAt(cfg.Site), args[0], vhost)
			if err != nil {
				return err
			}
			check.Confirming = func() {
				cmd.PrintErrf("nothing is in the way so far; confirming that in %v, with newer figures\n", check.FigureAge)
			}
			if wait {
				return writeVerdict(cmd, check.Wait(cmd.Context(), showWaiting(cmd)), asJSON)
			}
			return writeVerdict(cmd, check.Run(cmd.Context()), asJSON)
		},
	}
	file.register(cmd)
	file.ForDefinitions = true
	flags := cmd.Flags()
	flags.StringVar(&vhost, "vhost", "", "ask only about this `vhost` (default: all)")
	flags.BoolVar(&wait, "wait", false, "show progress until it is safe")
	flags.BoolVar(&asJSON, "json", false, "print the answer as JSON, with every finding")
	return cmd
}

func writeVerdict(cmd *cobra.Command, report cutover.Report, asJSON bool) (err error) {
	switch {
	case asJSON:
		err = terminal.JSONLine(cmd.OutOrStdout(), report)
	case report.Safe:
		cmd.Println(report.Verdict())
	default:
		cmd.Print(report.List())
	}
	if !report.Safe {
		return errors.Join(err, errors.New(report.Verdict()))
	}
	return err
}

// showWaiting redraws a terminal. A log gets the list when there is another step to take, and the verdict when that changes.
func showWaiting(cmd *cobra.Command) func(cutover.Report) {
	var last cutover.Report
	remedies := func(r cutover.Report) (all []string) {
		for _, f := range r.Findings {
			all = append(all, f.Remedy)
		}
		return slices.Compact(all)
	}
	return func(report cutover.Report) {
		switch out := cmd.ErrOrStderr(); {
		case terminal.Is(out):
			cmd.PrintErr(terminal.InPlace(out, report.Verdict()+"\n"+report.List()))
		case !slices.Equal(remedies(last), remedies(report)):
			cmd.PrintErrln(report.List() + report.Verdict())
		case last.Verdict() != report.Verdict():
			cmd.PrintErrln(report.Verdict())
		}
		last = report
	}
}
