package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
	"github.com/wanbridge/wanbridge/internal/terminal"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// liftTimeout keeps a destination that is out of reach, which is a common reason for a pause, from holding up `resume`.
const liftTimeout = 10 * time.Second

func newPromote() *cobra.Command {
	var file configFlags
	cmd := &cobra.Command{
		Use:   "promote LINK...",
		Short: "Make a mirror's destination the primary, so that the link writes no more to it",
		Long: `Make a mirror's destination the primary. This stores a fence in the destination stream, and needs only that cluster.
A link that is running, or that comes back, finds the fence and is paused until "wanbridge resume".`,
	}
	file.register(cmd)
	file.onCopies(cmd, func(link string, copied stream.Copy) error {
		changed, err := copied.Promote(cmd.Context(), time.Now())
		if changed {
			cmd.Printf("%s: %s is promoted\n", link, copied)
		} else if err == nil {
			cmd.Printf("%s: %s was promoted already\n", link, copied)
		}
		return err
	}).Args = cobra.MinimumNArgs(1)
	return cmd
}

// onCopies makes cmd take the names of mirrors, and act on each stream that they write to. In a fail-over, one that fails must not stop the others.
func (f *configFlags) onCopies(cmd *cobra.Command, act func(link string, copied stream.Copy) error) *cobra.Command {
	cmd.ValidArgsFunction = f.completeLink
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := f.load()
		if err != nil {
			return err
		}
		for _, name := range args {
			link, copies, failure := plan.Copies(cmd.Context(), cfg.Links, networkAt(cfg.Site), name)
			err = errors.Join(err, failure)
			for _, copied := range copies {
				if failure := act(link, copied); failure != nil {
					err = errors.Join(err, fmt.Errorf("link %s: %w", link, failure))
				}
			}
		}
		return err
	}
	return cmd
}

// liftFence ends a promotion. A destination that cannot be asked is only a warning, since most links have no fence.
func liftFence(cmd *cobra.Command, link config.Link, network amqp091.Network) bool {
	ctx, cancel := context.WithTimeout(cmd.Context(), liftTimeout)
	defer cancel()
	lifted, err := plan.For(link).LiftFence(ctx, network)
	if err != nil {
		cmd.PrintErrf("%s: if its destination was promoted, the link stays paused: %s\n", link.ID, terminal.Printable(err.Error()))
	}
	return lifted
}
