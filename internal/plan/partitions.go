package plan

import (
	"context"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// partitionPeriod is how often a super stream is listed again. Its partitions change only when
// it is deleted and created again.
const partitionPeriod = 15 * time.Second

// partitions makes a link of each partition of a super stream, and creates nothing.
// It does without a destination that is missing or out of reach, which is when a link is most
// likely to be paused. The members then keep the whole super stream as their destination.
func (p Plan) partitions(ctx context.Context, network amqp091.Network) ([]config.Link, error) {
	probe := p.Stream()
	probe.Config.To.Declare = config.DeclareNothing
	members, err := stream.Partitions(ctx, probe, network, nil)
	if err != nil {
		probe.Mirrored = false
		members, err = stream.Partitions(ctx, probe, network, nil)
	}
	if !probe.Mirrored {
		for i := range members {
			members[i].To = p.Link.To
		}
	}
	return members, err
}

func (p Plan) watchPartitions(ctx context.Context, network amqp091.Network, host Host) {
	retry := backoff.Backoff{Ceiling: p.Link.ReconnectDelay}
	for wait := time.Duration(0); backoff.Sleep(ctx, wait); {
		members, err := stream.Partitions(ctx, p.Stream(), network, host.Notice)
		if ctx.Err() != nil {
			return
		}
		host.Report(members, err)
		if wait = retry.Next(); err == nil {
			retry.Reset()
			wait = partitionPeriod
		}
	}
}
