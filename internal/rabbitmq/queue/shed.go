package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// requeueTimeout bounds the wait for shed messages to show in the queue; other consumers may take them.
const requeueTimeout = 2 * time.Second

// caution keeps the prefetch low while shed messages come again, so that none is shed twice.
type caution struct {
	prefetch int
	until    uint64 // a tag
}

func (c caution) limit(want int, latest uint64) int {
	if latest < c.until {
		return min(want, c.prefetch)
	}
	return want
}

// requeue gives back the deliveries that were shed, once all before them are acked. Closing the
// channel returns them to the front of the queue; before 4.3, a nack would send them to the back of some quorum queues.
func (f *feed) requeue(ctx context.Context, shed excess) error {
	link := f.source.link
	f.source.journal.Notice(fmt.Sprintf(
		"%d prefetched messages did not fit in max_inflight_bytes, and are being delivered again", shed.count))
	f.caution = caution{
		prefetch: max(1, int(link.MaxInflightBytes/int64(max(1, shed.largest)))),
		until:    f.tags.latest() + uint64(shed.count),
	}
	before, err := f.conn.Queue(ctx, f.source.queue)
	measured := err == nil
	if !measured && !amqp091.IsAccessRefused(err) {
		return err
	}
	delay := probe.QueueDelays(ctx, f.conn, f.source.network.Dialer, link.From.Endpoint, f.source.queue).Retry
	if err := f.call(f.closeChannel); err != nil {
		return fmt.Errorf("close the channel: %w", err)
	}
	f.intake.Reopen()
	if err := f.call(f.openChannel); err != nil {
		return err
	}
	patience := requeueTimeout + min(delay, link.StallTimeout/2)
	for began := time.Now(); time.Since(began) < patience && backoff.Sleep(ctx, 20*time.Millisecond); {
		if !measured {
			continue
		}
		if queue, err := f.conn.Queue(ctx, f.source.queue); err != nil || queue.Messages >= before.Messages+shed.count {
			return err
		}
	}
	return nil
}
