package catalog

import (
	"context"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/pattern"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// Members returns the links that a link of the file stands for now, which for most is that link.
// It creates nothing.
func Members(ctx context.Context, link config.Link, network amqp091.Network) (members []config.Link, err error) {
	switch {
	case link.From.Kind == config.SuperStream:
		members, err = partitions(ctx, link, network)
	case link.From.Pattern != "":
		api := management.New(network.Dialer, link.From.Cluster)
		defer api.Close()
		members, err = pattern.Members(ctx, api, link)
	default:
		members = []config.Link{link}
	}
	if err != nil {
		return nil, fmt.Errorf("list the links that %q stands for: %w", link.ID, err)
	}
	return members, nil
}

// partitions does without a destination that is missing or out of reach, which is when a link is most
// likely to be paused. The members then keep the whole super stream as their destination.
func partitions(ctx context.Context, link config.Link, network amqp091.Network) ([]config.Link, error) {
	probe := link
	probe.To.Declare = config.DeclareNothing
	members, err := stream.Partitions(ctx, probe, network, nil)
	if err != nil {
		probe.To.Kind = config.Queue
		members, err = stream.Partitions(ctx, probe, network, nil)
	}
	for i := range members {
		if members[i].To.Kind != config.Stream {
			members[i].To = link.To
		}
	}
	return members, err
}
