package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/internal/status/table"
	"github.com/wanbridge/wanbridge/internal/terminal"
)

type statusCommand struct {
	options     table.Options
	limits      table.Limits
	watch, json bool
	interval    time.Duration
}

func newStatus() *cobra.Command {
	var s statusCommand
	cmd := &cobra.Command{
		Use:   "status [ADDRESS...]",
		Short: "Show the links of running sidecars",
		Long: `Show the links of running sidecars, worst first, with what is wrong and what to do.

An address is host:port or a URL; the default is 127.0.0.1:9720. The exit status is 1 if a link is
failing (down, stalled, blocked or still connecting), if a sidecar has refused its config file, or
if a sidecar cannot be reached. With --strict it is also 1 if a link needs attention.

With --fleet, each sidecar also shows the links that other sidecars report to it: those of its site's
active replica, and those that lead to or from its site. A link of which nothing is heard is unknown,
which fails only with --strict.`,
		Example: `  wanbridge status --watch
  wanbridge status --fleet
  wanbridge status bridge.eu:9720 bridge.us:9720 --max-lag 30s
  wanbridge status https://bridge.eu:9720 --ca-file ca.pem --username ops --password-file ops.txt`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              s.run,
	}
	flags := cmd.Flags()
	flags.BoolVarP(&s.watch, "watch", "w", false, "repeat until interrupted")
	flags.DurationVar(&s.interval, "interval", 2*time.Second, "time between the reports of --watch")
	flags.BoolVar(&s.json, "json", false, "print an array with an object for each sidecar, on one line")
	flags.BoolVar(&s.options.Fleet, "fleet", false, "show every link that concerns the sidecar's site, wherever it runs")
	flags.DurationVar(&s.limits.MaxLag, "max-lag", 0, "also fail if a link lags by more than this")
	flags.BoolVar(&s.limits.Strict, "strict", false, "also fail if a link needs attention")
	flags.DurationVar(&s.options.Timeout, "timeout", 5*time.Second, "how long to wait for a sidecar")
	flags.StringVar(&s.options.TLS.CAFile, "ca-file", "", "authorities to trust for https, in place of the system's")
	flags.StringVar(&s.options.TLS.CertFile, "cert-file", "", "client certificate")
	flags.StringVar(&s.options.TLS.KeyFile, "key-file", "", "key of the client certificate")
	flags.StringVar(&s.options.Login.Username, "username", "", "user for basic authentication")
	flags.StringVar(&s.options.Login.PasswordFile, "password-file", "", "file that holds the user's password")
	cmd.MarkFlagsRequiredTogether("cert-file", "key-file")
	cmd.MarkFlagsRequiredTogether("username", "password-file")
	return cmd
}

func (s *statusCommand) run(cmd *cobra.Command, addresses []string) error {
	if s.interval <= 0 || s.options.Timeout <= 0 || s.limits.MaxLag < 0 {
		return errors.New("--interval, --timeout and --max-lag must be positive")
	}
	if len(addresses) == 0 {
		addresses = []string{"127.0.0.1:9720"}
	}
	sidecars, err := table.NewClient(addresses, s.options)
	if err != nil {
		return err
	}

	ctx := cmd.Context()
	for tick := time.Tick(s.interval); ; {
		answers := sidecars.Ask(ctx)
		if s.watch && ctx.Err() != nil {
			return nil
		}
		if err := s.print(cmd.OutOrStdout(), answers); err != nil {
			return err
		}
		if !s.watch {
			return table.Check(answers, s.limits)
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *statusCommand) print(out io.Writer, answers []table.Answer) error {
	if s.json {
		return json.NewEncoder(out).Encode(answers)
	}
	report := table.Render(answers)
	if s.watch {
		verdict := "healthy"
		if err := table.Check(answers, table.Limits{MaxLag: s.limits.MaxLag, Strict: true}); err != nil {
			verdict = err.Error()
		}
		report = terminal.InPlace(out, fmt.Sprintf("%s  %s\n%s\n", time.Now().Format(time.TimeOnly), verdict, report))
	}
	_, err := io.WriteString(out, report)
	return err
}
