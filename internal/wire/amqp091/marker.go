package amqp091

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/backoff"
)

// markerTag is a marker's consumer tag. The library takes its deliveries, so they count against no limiter.
const markerTag = "wanbridge-bystander"

// ConsumeAsMarker consumes a queue that should stay empty, so that its consumer count tells others that this
// connection is there. It lasts until the returned channel closes. It discards any message, and calls stray.
func (c *Conn) ConsumeAsMarker(ctx context.Context, queue string, stray func()) (*amqp.Channel, error) {
	ch, strays, err := c.consumeMarker(ctx, queue)
	if err != nil {
		return nil, err
	}
	c.workers.Go(func() {
		for range strays {
			stray()
		}
	})
	return ch, nil
}

func (c *Conn) consumeMarker(ctx context.Context, queue string) (ch *amqp.Channel, strays <-chan amqp.Delivery, err error) {
	err = c.Guard(ctx, func() (err error) {
		if ch, err = c.Channel(); err == nil {
			strays, err = ch.Consume(queue, markerTag, true, false, false, false, nil)
		}
		return err
	})
	return ch, strays, err
}

// keepAlivePeriod is the time between passive declares, for a user who may not consume the queue.
const keepAlivePeriod = 500 * time.Millisecond

// KeepAlive keeps an empty classic queue from expiring, and ends the connection with lost if the queue is
// deleted anyway. It does so until the connection ends or release returns.
func (c *Conn) KeepAlive(ctx context.Context, queue string, lost error) (release func(context.Context) error, err error) {
	ch, strays, err := c.consumeMarker(ctx, queue)
	if Code(err) == amqp.AccessRefused {
		return c.keepAliveByDeclaring(queue, lost), nil
	} else if err != nil {
		return nil, err
	}
	released, stop := context.WithCancel(context.Background())
	c.keptAlive.Store(queue, true)
	c.workers.Go(func() {
		defer c.keptAlive.Delete(queue)
		for range strays {
			if nudged := c.nudged.Load(); nudged != nil {
				(*nudged)()
			}
		}
		// The library closes channels only after it has marked a failed connection as closed.
		if released.Err() == nil && !c.Ended() {
			c.Abort(lost)
		}
	})
	return func(ctx context.Context) error {
		stop()
		return c.Guard(ctx, ch.Close)
	}, nil
}

// OnNudge has nudged called for each message in a queue that KeepAlive consumes. The message is discarded.
func (c *Conn) OnNudge(nudged func()) { c.nudged.Store(&nudged) }

// HearsNudges reports whether KeepAlive consumes a queue.
func (c *Conn) HearsNudges(queue string) bool {
	_, consumed := c.keptAlive.Load(queue)
	return consumed
}

// keepAliveByDeclaring repeats a passive declare, which restarts a classic queue's expiry timer.
func (c *Conn) keepAliveByDeclaring(queue string, lost error) (release func(context.Context) error) {
	released, stop := context.WithCancel(c.socket.life)
	c.workers.Go(func() {
		for backoff.Sleep(released, keepAlivePeriod) {
			_, err := c.Queue(context.Background(), queue)
			if code := Code(err); released.Err() == nil && (code == amqp.NotFound || code == amqp.ResourceLocked) {
				c.Abort(lost)
			}
		}
	})
	return func(context.Context) error {
		stop()
		return nil
	}
}
