package catalog

import (
	"context"
	"fmt"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/broker"
	"github.com/wanbridge/wanbridge/internal/management"
	"github.com/wanbridge/wanbridge/internal/rabbit"
	"github.com/wanbridge/wanbridge/internal/stream"
)

// Members returns the links that a link of the file stands for now, which for most is that link.
// It creates nothing.
func Members(ctx context.Context, link config.Link, network broker.Network) (members []config.Link, err error) {
	switch {
	case link.From.Kind == config.SuperStream:
		members, err = partitions(ctx, link, network)
	case link.From.Pattern != "":
		members, err = matches(ctx, link, network)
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
func partitions(ctx context.Context, link config.Link, network broker.Network) ([]config.Link, error) {
	probe := link
	probe.To.Declare = config.DeclareNothing
	members, err := stream.Partitions(ctx, probe, network)
	if err != nil {
		probe.To.Kind = config.Queue
		members, err = stream.Partitions(ctx, probe, network)
	}
	for i := range members {
		if members[i].To.Kind != config.Stream {
			members[i].To = link.To
		}
	}
	return members, err
}

func matches(ctx context.Context, link config.Link, network broker.Network) (members []config.Link, err error) {
	api := management.New(network.Dialer, link.From.Cluster)
	defer api.Close()
	matcher := link.From.Matcher()
	add := func(name string, arguments management.Table) {
		if name != "" && matcher(name) && !strings.HasPrefix(name, rabbit.Prefix) && arguments["x-internal-purpose"] == nil {
			members = append(members, link.For(name))
		}
	}
	if link.From.Kind == config.Exchange {
		exchanges, err := api.Exchanges(ctx, link.From.VHost)
		for _, exchange := range exchanges {
			add(exchange.Name, exchange.Arguments)
		}
		return members, err
	}
	queues, err := api.DeclaredQueues(ctx, link.From.VHost)
	for _, queue := range queues {
		add(queue.Name, queue.Arguments)
	}
	return members, err
}
