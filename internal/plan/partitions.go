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

// partitions makes a link of each partition of a super stream.
type partitions struct {
	link    config.Link
	network amqp091.Network
}

// list does without a destination that is missing or out of reach, which is when a link is most
// likely to be paused. The members then keep the whole super stream as their destination.
func (p partitions) list(ctx context.Context) ([]config.Link, error) {
	probe := For(p.link).Stream()
	probe.Config.To.Declare = config.DeclareNothing
	members, err := stream.Partitions(ctx, probe, p.network, nil)
	if err != nil {
		probe.Mirrored = false
		members, err = stream.Partitions(ctx, probe, p.network, nil)
	}
	if !probe.Mirrored {
		for i := range members {
			members[i].To = p.link.To
		}
	}
	return members, err
}

func (p partitions) watch(ctx context.Context, host Host) {
	retry := backoff.Backoff{Ceiling: p.link.ReconnectDelay}
	for wait := time.Duration(0); backoff.Sleep(ctx, wait); {
		members, err := stream.Partitions(ctx, For(p.link).Stream(), p.network, host.Notice)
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
