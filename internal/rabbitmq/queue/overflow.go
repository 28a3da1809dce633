package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// requeueTimeout bounds the wait for requeued messages to show in the queue; other consumers may take them.
	requeueTimeout = 2 * time.Second
	// A feed looks this often for room for the first requeued message, and then for room for more.
	roomPoll     = 100 * time.Millisecond
	reserveAgain = time.Second
)

// overflow is the deliveries that did not fit in the link's memory. They came empty, and are still unacked.
type overflow struct {
	count   int
	largest int // the cost of the largest, in bytes
}

// redelivery keeps the prefetch within memory that is set aside while an overflow is delivered again,
// so that no message overflows twice. The zero value is none.
type redelivery struct {
	largest    int
	until      uint64 // the tag of the last of those deliveries
	prefetch   int    // 0 until there is room for one of them
	reservedAt time.Time
}

// limit returns how much of a wanted prefetch the feed may use.
func (r *redelivery) limit(now time.Time, share *memory.Share, want int, latest uint64) int {
	switch {
	case r.until == 0:
		return want
	case latest >= r.until:
		*r = redelivery{}
		share.Unreserve()
		return want
	case want == 0:
		r.prefetch = 0
		share.Unreserve()
	case r.prefetch == 0 || now.Sub(r.reservedAt) > reserveAgain:
		r.reservedAt = now
		// Each change costs a new consumer, so a little more room is not worth one.
		if fit := share.Reserve(now, r.largest, int(r.until-latest)); fit >= 2*r.prefetch {
			r.prefetch = fit
		}
	}
	return min(want, r.prefetch)
}

// retry returns a timer if the feed is waiting for room.
func (r *redelivery) retry() <-chan time.Time {
	if r.until == 0 || r.prefetch > 0 {
		return nil
	}
	return time.After(roomPoll)
}

// requeue returns an overflow to the queue, once all deliveries before it are acked. Closing the
// channel puts its messages at the front; before 4.3, a nack would send them to the back of some quorum queues.
func (f *feed) requeue(ctx context.Context, excess overflow) error {
	link := f.source.link
	f.source.reporter.Notice(fmt.Sprintf(
		"%d prefetched messages did not fit in max_inflight_bytes or in the link's share of --max-memory, and are being delivered again", excess.count))
	f.redelivery = redelivery{largest: excess.largest, until: f.acks.latest() + uint64(excess.count)}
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
