package amqp091

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
)

// OpenCallChannel opens the channel that Call uses, which counts against the broker's channel limits.
func (c *Conn) OpenCallChannel(ctx context.Context) error {
	return c.Call(ctx, func(*amqp.Channel) error { return nil })
}

// DeleteQueue deletes a queue. Only a classic queue supports the two conditions.
func (c *Conn) DeleteQueue(ctx context.Context, name string, ifUnused, ifEmpty bool) error {
	return c.Call(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(name, ifUnused, ifEmpty, false)
		return err
	})
}
