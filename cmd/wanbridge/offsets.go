package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
	"github.com/wanbridge/wanbridge/internal/terminal"
)

func newOffsets() *cobra.Command {
	var file configFlags
	var takeOver, asJSON bool
	var only []string
	cmd := &cobra.Command{
		Use:   "offsets LINK",
		Short: "Show a mirror's last message, and where each consumer would resume at its destination",
		Long: `Show a mirror's last message, and where each consumer would resume at its destination. This needs only the destination's cluster.
The link leaves alone a consumer that has stored an offset of its own there. Once that consumer runs at the source, --take-over lets the link carry it again.`,
		Args: cobra.ExactArgs(1),
		PreRunE: func(*cobra.Command, []string) error {
			if len(only) > 0 && !takeOver {
				return errors.New("--consumer chooses whom to take over; add --take-over")
			}
			return nil
		},
	}
	file.register(cmd)
	cmd.Flags().BoolVar(&takeOver, "take-over", false, "let the link move on the offsets that consumers have left behind at the destination")
	cmd.Flags().StringArrayVar(&only, "consumer", nil, "take over only the consumer of this `name`; may be repeated")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each stream")
	seen := map[string]bool{}
	cmd.PostRunE = func(*cobra.Command, []string) (err error) {
		for _, name := range only {
			if !seen[name] {
				err = errors.Join(err, fmt.Errorf("the link carries no consumer %q; check its name, and the link's consumer_offsets", name))
			}
		}
		return err
	}
	return file.onCopies(cmd, func(link string, copied stream.Copy) error {
		var chosen func(name string) bool
		if takeOver {
			chosen = func(name string) bool { return len(only) == 0 || slices.Contains(only, name) }
		}
		state, err := copied.Read(cmd.Context(), chosen)
		if err != nil {
			return err
		}
		for _, consumer := range state.Consumers {
			seen[consumer.Name] = seen[consumer.Name] || consumer.State != stream.Unlisted
		}
		if asJSON {
			return terminal.JSONLine(cmd.OutOrStdout(), state)
		}
		cmd.Printf("%s: %s\n", link, copied)
		return printCopy(cmd.OutOrStdout(), state)
	})
}

func printCopy(out io.Writer, state stream.CopyState) error {
	switch last := state.LastCopied; {
	case last == nil:
		fmt.Fprintln(out, "The link has copied nothing.")
	case last.Time.IsZero():
		fmt.Fprintf(out, "The last message copied is offset %d of the source.\n", last.SourceOffset)
	default:
		fmt.Fprintf(out, "The last message copied is offset %d of the source. It arrived at %s.\n", last.SourceOffset, last.Time.UTC().Format(time.RFC3339))
	}
	if !state.Promoted.IsZero() {
		fmt.Fprintf(out, "The stream was promoted at %s.\n", state.Promoted.UTC().Format(time.RFC3339))
	}
	if state.Incomplete {
		fmt.Fprintln(out, "The stream may have more consumers than could be listed.")
	}
	if len(state.Consumers) == 0 {
		_, err := fmt.Fprintln(out, "No consumer has an offset here.")
		return err
	}
	rows := [][]string{{"CONSUMER", "OFFSET", "AT SOURCE", "LEFT", "STATE"}}
	for _, c := range state.Consumers {
		left := &c.Left
		if c.Offset == nil {
			left = nil
		}
		rows = append(rows, []string{c.Name, optional(c.Offset), optional(c.SourceOffset), optional(left), describeConsumer(c)})
	}
	return terminal.Table(out, rows)
}

func optional(n *uint64) string {
	if n == nil {
		return "-"
	}
	return strconv.FormatUint(*n, 10)
}

func describeConsumer(c stream.CopyConsumer) string {
	switch {
	case c.TakenOver:
		return "taken over"
	case c.State == stream.Moved:
		return "moved: it stored this offset itself"
	case c.State == stream.Unlisted:
		return "not in consumer_offsets"
	case c.State == stream.Behind:
		return "behind: not carried in full"
	}
	return string(c.State)
}
