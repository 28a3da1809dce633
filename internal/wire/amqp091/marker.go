package amqp091

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
)

// markerTag is the consumer tag by which the frameFilter knows a marker's deliveries, and leaves them uncounted.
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
