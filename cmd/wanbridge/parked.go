package main

import (
	"errors"
	"fmt"
	"io"
	"os/signal"
	"syscall"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/ops/parked"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/parking"
	"github.com/wanbridge/wanbridge/internal/terminal"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

func newParked() *cobra.Command {
	var file configFlags
	cmd := &cobra.Command{
		Use:   "parked",
		Short: "List, replay or purge the messages that a link could not deliver",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	file.register(cmd)
	cmd.AddCommand(newParkedList(&file), newParkedReplay(&file), newParkedPurge(&file))
	return cmd
}

// selectionAction is what a command does to some of one link's parked messages.
type selectionAction func(cmd *cobra.Command, link config.Link, network amqp091.Network, selection parked.Selection) error

// onSelection is onLink for a command that takes --reason and --where.
func (f *configFlags) onSelection(cmd *cobra.Command, act selectionAction) *cobra.Command {
	var selection parked.Selection
	reasons := cmd.Flags().StringArray("reason", nil, "only the messages that were parked for this `reason`; repeat it for each")
	where := cmd.Flags().String("where", "", "only the messages for which this `expression`, in the language of a link's filter, is true")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("reason", cobra.FixedCompletions(engine.ParkingReasons(), cobra.ShellCompDirectiveNoFileComp)))
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		signal.Ignore(syscall.SIGPIPE) // `| head` must not end a command while the parked messages are out of order
		selection, err = parked.Select(*reasons, *where)
		return err
	}
	return f.onLink(cmd, func(cmd *cobra.Command, link config.Link, network amqp091.Network) error {
		undecided, first := 0, ""
		selection.Undecided = func(m *parking.Message, err error) {
			if undecided++; undecided == 1 {
				first = fmt.Sprintf("message %d: %.300s", m.Position, err)
			}
		}
		err := act(cmd, link, network, selection)
		if undecided > 0 {
			cmd.PrintErrf("%s: --where fails for %s, left out; the first is %s\n", link.ID, messages(undecided), terminal.Printable(first))
		}
		return err
	})
}

func newParkedList(file *configFlags) *cobra.Command {
	var (
		limit       uint16
		all, asJSON bool
	)
	cmd := &cobra.Command{Use: "list LINK", Short: "Show the parked messages, oldest first, and leave them parked"}
	cmd.Flags().Uint16Var(&limit, "limit", parking.MaxPrefetch, "show at most this `many`")
	cmd.Flags().BoolVar(&all, "all", false, "show them all, however many")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print each message whole, as a line of JSON")
	cmd.MarkFlagsMutuallyExclusive("limit", "all")
	return file.onSelection(cmd, func(cmd *cobra.Command, link config.Link, network amqp091.Network, selection parked.Selection) error {
		most := parked.FirstPage
		if all {
			most = parked.NoLimit
		} else if cmd.Flags().Changed("limit") {
			most = int(limit)
		}
		out := &pipe{Writer: cmd.OutOrStdout()}
		table := parkedTable{out: out}
		result, err := parked.List(cmd.Context(), link, network, selection, most, func(m *parking.Message) error {
			if asJSON {
				return terminal.JSONLine(out, parked.NewRecord(m, link.ID))
			}
			return table.add(m)
		})
		if err != nil {
			return err
		}
		err = table.flush()
		switch summary := fmt.Sprintf("%s: %s parked", link.ID, messages(result.Parked)); {
		case out.closed:
			return nil
		case err != nil:
		case result.Judged < result.Parked && selection.All():
			cmd.PrintErrf("%s, of which these are the first %d\n", summary, result.Shown)
		case result.Judged < result.Parked:
			cmd.PrintErrf("%s, of which these are the first %d that match\n", summary, result.Shown)
		case selection.All():
			cmd.PrintErrln(summary)
		default:
			cmd.PrintErrf("%s, of which %d %s\n", summary, result.Shown, english.PluralWord(result.Shown, "matches", "match"))
		}
		return err
	})
}

// pipe is an output whose reader may leave once it has seen enough, as `head` does.
type pipe struct {
	io.Writer
	closed bool
}

func (p *pipe) Write(text []byte) (int, error) {
	n, err := p.Writer.Write(text)
	if errors.Is(err, syscall.EPIPE) {
		p.closed, err = true, parked.ErrEnough
	}
	return n, err
}

// parkedTable prints a page at a time, since the rows of a page wait in memory to be aligned.
type parkedTable struct {
	out  io.Writer
	rows [][]string
}

func (t *parkedTable) add(m *parking.Message) (err error) {
	if len(t.rows) == parking.MaxPrefetch {
		err = t.flush()
	}
	t.rows = append(t.rows, parked.Row(m))
	return err
}

func (t *parkedTable) flush() error {
	rows := t.rows
	if t.rows = nil; len(rows) == 0 {
		return nil
	}
	return terminal.Table(t.out, append([][]string{parked.Columns}, rows...))
}

func newParkedReplay(file *configFlags) *cobra.Command {
	return file.onSelection(&cobra.Command{
		Use:   "replay LINK",
		Short: "Give the parked messages another try",
		Long: `Put the messages that are parked now back into the link's source queue, with their routing and a fresh hop trail.
Those of a stream go straight to the destination. It is safe to interrupt.`,
	}, func(cmd *cobra.Command, link config.Link, network amqp091.Network, selection parked.Selection) error {
		result, err := parked.Replay(cmd.Context(), link, network, selection, func(m *parking.Message, why string) {
			cmd.PrintErrf("%s: message %d stays parked: %s\n", link.ID, m.Position, terminal.Printable(why))
		})
		switch {
		case result.Messages > 0:
			cmd.Printf("%s: replayed %s into %s\n", link.ID, messages(result.Messages), result.Into)
		case err == nil && selection.All():
			cmd.Printf("%s: nothing is parked\n", link.ID)
		case err == nil:
			cmd.Printf("%s: no parked message matches\n", link.ID)
		}
		if result.Renamed > 0 {
			cmd.PrintErrf("%s: the user id of %s is now in x-wanbridge-user-id, because this user lacks the impersonator tag\n",
				link.ID, messages(result.Renamed))
		}
		return err
	})
}

func newParkedPurge(file *configFlags) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{Use: "purge LINK", Short: "Discard the parked messages, after asking"}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return file.onSelection(cmd, func(cmd *cobra.Command, link config.Link, network amqp091.Network, selection parked.Selection) error {
		ask := func(count int) error {
			switch {
			case !terminal.Is(cmd.InOrStdin()):
				return fault.With(fmt.Errorf("nothing was purged: there is no terminal to ask about %s", messages(count)), "Add --yes to discard them.")
			case !terminal.Confirm(cmd.Context(), cmd.InOrStdin(), cmd.ErrOrStderr(), fmt.Sprintf("Discard %s of %s for good?", messages(count), link.ID)):
				return errors.New("nothing was purged")
			}
			return nil
		}
		if yes {
			ask = nil
		}
		purged, err := parked.Purge(cmd.Context(), link, network, selection, ask)
		if err == nil || purged > 0 {
			cmd.Printf("%s: purged %s at %s\n", link.ID, messages(purged), link.ControlEnd().Cluster.Name)
		}
		return err
	})
}

func messages(count int) string { return english.Plural(count, "message", "") }
