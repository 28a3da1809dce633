package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

func newPause() *cobra.Command {
	return newPauseCommand(control.PauseSwitch.Pause, "paused", "was paused already", &cobra.Command{
		Use:   "pause LINK",
		Short: "Stop a link in all its replicas, until it is resumed",
		Long: `Stop a link in all its replicas, until it is resumed. Within seconds it settles what is in flight and takes no more.
The pause is kept in the source broker, so it outlasts restarts. Messages wait at the source, and lag is still measured.`,
	})
}

func newResume() *cobra.Command {
	return newPauseCommand(control.PauseSwitch.Resume, "resumed", "was not paused", &cobra.Command{
		Use:   "resume LINK",
		Short: "Let a paused link continue",
	})
}

func newPauseCommand(set func(control.PauseSwitch, context.Context) (bool, error), changed, unchanged string, cmd *cobra.Command) *cobra.Command {
	var file configFlags
	file.register(cmd)
	return file.onLink(cmd, func(cmd *cobra.Command, link config.Link, network amqp091.Network) error {
		conn, err := network.Source(link, cmd.Name()).Connect(cmd.Context())
		if err != nil {
			return err
		}
		defer conn.Close()
		switch didChange, err := set(control.NewPauseSwitch(link, network, conn), cmd.Context()); {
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
