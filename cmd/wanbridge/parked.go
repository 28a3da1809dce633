package main

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/bridge/config"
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

func newParkedList(file *configFlags) *cobra.Command {
	var (
		limit  uint16
		asJSON bool
	)
	cmd := &cobra.Command{Use: "list LINK", Short: "Show the parked messages, oldest first, and leave them parked"}
	cmd.Flags().Uint16Var(&limit, "limit", parking.MaxPrefetch, "show at most this `many`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print each message whole, as a line of JSON")
	return file.onLink(cmd, func(cmd *cobra.Command, link config.Link, network amqp091.Network) error {
		rows, shown := [][]string{parked.Columns}, 0
		total, err := parked.List(cmd.Context(), link, network, int(limit), func(m *parking.Message) error {
			if shown++; asJSON {
				return terminal.JSONLine(cmd.OutOrStdout(), parked.NewRecord(m, link.ID))
			}
			rows = append(rows, parked.Row(m))
			return nil
		})
		if err == nil && len(rows) > 1 {
			err = terminal.Table(cmd.OutOrStdout(), rows)
		}
		switch {
		case err != nil:
		case shown < total:
			cmd.PrintErrf("%s: %s parked, of which these are the first %d\n", link.ID, messages(total), shown)
		default:
			cmd.PrintErrf("%s: %s parked\n", link.ID, messages(total))
		}
		return err
	})
}

func newParkedReplay(file *configFlags) *cobra.Command {
	return file.onLink(&cobra.Command{
		Use:   "replay LINK",
		Short: "Give the parked messages another try",
		Long: `Put the messages that are parked now back into the link's source queue, with their routing and a fresh hop trail.
Those of a stream go straight to the destination. It is safe to interrupt.`,
	}, func(cmd *cobra.Command, link config.Link, network amqp091.Network) error {
		result, err := parked.Replay(cmd.Context(), link, network, func(m *parking.Message, why string) {
			cmd.PrintErrf("%s: message %d stays parked: %s\n", link.ID, m.Position, terminal.Printable(why))
		})
		switch {
		case result.Messages > 0:
			cmd.Printf("%s: replayed %s into %s\n", link.ID, messages(result.Messages), result.Into)
		case err == nil:
			cmd.Printf("%s: nothing is parked\n", link.ID)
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
	return file.onLink(cmd, func(cmd *cobra.Command, link config.Link, network amqp091.Network) error {
		purged, err := parked.Purge(cmd.Context(), link, network, func(count int) error {
			switch {
			case yes:
			case !terminal.Is(cmd.InOrStdin()):
				return fault.With(fmt.Errorf("nothing was purged: there is no terminal to ask about %s", messages(count)), "Add --yes to discard them.")
			case !terminal.Confirm(cmd.Context(), cmd.InOrStdin(), cmd.ErrOrStderr(), fmt.Sprintf("Discard %s of %s for good?", messages(count), link.ID)):
				return errors.New("nothing was purged")
			}
			return nil
		})
		if err == nil || purged > 0 {
			cmd.Printf("%s: purged %s at %s\n", link.ID, messages(purged), link.From.Cluster.Name)
		}
		return err
	})
}

func messages(count int) string { return english.Plural(count, "message", "") }
