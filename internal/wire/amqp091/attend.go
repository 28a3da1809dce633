package amqp091

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
)

// bystanderTag is the tag of a consumer whose deliveries, if any, are no business of the intake's.
const bystanderTag = "wanbridge-bystander"

// Attend consumes a queue that should stay empty, so that others can count this connection among its
// consumers, until the returned channel or the connection closes. It discards each message, and calls stray.
func (c *Conn) Attend(ctx context.Context, queue string, stray func()) (*amqp.Channel, error) {
	ch, strays, err := c.consumeAsBystander(ctx, queue)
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

func (c *Conn) consumeAsBystander(ctx context.Context, queue string) (ch *amqp.Channel, strays <-chan amqp.Delivery, err error) {
	err = c.Guard(ctx, func() (err error) {
		if ch, err = c.Channel(); err == nil {
			strays, err = ch.Consume(queue, bystanderTag, true, false, false, false, nil)
		}
		return err
	})
	return ch, strays, err
}
