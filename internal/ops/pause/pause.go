// Package pause pauses and resumes a link in all its replicas.
package pause

import (
	"context"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Pause reports whether the link was running before.
func Pause(ctx context.Context, link config.Link, network amqp091.Network) (changed bool, err error) {
	return withSwitch(ctx, link, network, "pause", control.PauseSwitch.Pause)
}

// Resume reports whether the link was paused before.
func Resume(ctx context.Context, link config.Link, network amqp091.Network) (changed bool, err error) {
	return withSwitch(ctx, link, network, "resume", control.PauseSwitch.Resume)
}

func withSwitch(ctx context.Context, link config.Link, network amqp091.Network, role string,
	action func(control.PauseSwitch, context.Context) (bool, error),
) (changed bool, err error) {
	conn, err := network.Source(link, role).Connect(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	return action(control.NewPauseSwitch(link, network, conn), ctx)
}
