package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/ops/pause"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

func newPause() *cobra.Command {
	return newPauseCommand(pause.Pause, "paused", "was paused already", &cobra.Command{
		Use:   "pause LINK",
		Short: "Stop a link in all its replicas, until it is resumed",
		Long: `Stop a link in all its replicas, until it is resumed. Within seconds it settles what is in flight and takes no more.
The pause is kept in the source broker, so it outlasts restarts. Messages wait at the source, and lag is still measured.`,
	})
}

func newResume() *cobra.Command {
	return newPauseCommand(pause.Resume, "resumed", "was not paused", &cobra.Command{
		Use:   "resume LINK",
		Short: "Let a paused link continue",
	})
}

func newPauseCommand(set func(context.Context, config.Link, amqp091.Network) (bool, error), changed, unchanged string, cmd *cobra.Command) *cobra.Command {
	var file configFlags
	file.register(cmd)
	return file.onLink(cmd, func(cmd *cobra.Command, link config.Link, network amqp091.Network) error {
		switch didChange, err := set(cmd.Context(), link, network); {
		case err != nil:
			return err
		case didChange:
			cmd.Println(link.ID, changed)
		default:
			cmd.Println(link.ID, unchanged)
		}
		return nil
	})
}
