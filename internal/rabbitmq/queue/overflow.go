package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// requeueTimeout bounds the wait for requeued messages to show in the queue; other consumers may take them.
const requeueTimeout = 2 * time.Second

// overflow is the deliveries that did not fit in max_inflight_bytes. They came empty, and are still unacked.
type overflow struct {
	count   int
	largest int // in bytes
}

// prefetchCap keeps the prefetch low while an overflow is delivered again, so that no message overflows twice.
type prefetchCap struct {
	prefetch int
	until    uint64 // the tag of the last of those deliveries
}

func (c prefetchCap) apply(want int, latest uint64) int {
	if latest < c.until {
		return min(want, c.prefetch)
	}
	return want
}

// requeue returns an overflow to the queue, once all deliveries before it are acked. Closing the
// channel puts its messages at the front; before 4.3, a nack would send them to the back of some quorum queues.
func (f *feed) requeue(ctx context.Context, excess overflow) error {
	link := f.source.link
	f.source.reporter.Notice(fmt.Sprintf(
		"%d prefetched messages did not fit in max_inflight_bytes, and are being delivered again", excess.count))
	f.prefetchCap = prefetchCap{
		prefetch: max(1, int(link.MaxInflightBytes/int64(max(1, excess.largest)))),
		until:    f.acks.latest() + uint64(excess.count),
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
	f.limiter.EndOverflow()
	if err := f.call(f.openChannel); err != nil {
		return err
	}
	// A consumer that started before they are back would take later messages first.
	patience := requeueTimeout + min(delay, link.StallTimeout/2)
	for began := time.Now(); time.Since(began) < patience && backoff.Sleep(ctx, 20*time.Millisecond); {
		if !measured {
			continue
		}
		if queue, err := f.conn.Queue(ctx, f.source.queue); err != nil || queue.Messages >= before.Messages+excess.count {
			return err
		}
	}
	return nil
}
