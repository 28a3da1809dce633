package amqp091

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// NacksAreFree reports whether a quorum queue takes a message back by a nack without counting that toward its
// delivery limit. It counts a closed channel on every version, and before 4.3 a nack can also change the order.
func (c *Conn) NacksAreFree() bool { return c.Version().AtLeast(4, 3) }

// giveBack requeues all that is unacked by closing a channel, which must have no consumer left.
// Where NacksAreFree it nacks first, so that no delivery is counted.
func (c *Conn) giveBack(ch *amqp.Channel) error {
	if c.NacksAreFree() {
		_ = ch.Nack(0, true, true) // a failure is Close's too
	}
	return ch.Close()
}

// Browse runs gets under Guard on a new channel, and then gives back the messages that they have not acked.
func (c *Conn) Browse(ctx context.Context, gets func(*amqp.Channel) error) error {
	return c.Guard(ctx, func() error {
		ch, err := c.Channel()
		if err != nil {
			return err
		}
		defer func() { _ = c.giveBack(ch) }()
		return gets(ch)
	})
}

// CloseAfterAcks is giveBack for a consumer's channel, once the queue has applied every ack. While a quorum queue has
// 32 of a channel's commands to apply, the channel holds further acks back, and it forgets them when it closes.
//
// An ack has no reply, so the proof depends on what the caller knows of the queue: applied is polled until it has one.
// Where NacksAreFree, stopConsumer then reports whether the consumer is gone, without which nothing is nacked.
func (c *Conn) CloseAfterAcks(ch *amqp.Channel, applied func() (bool, error), stopConsumer func() bool) error {
	const poll = 20 * time.Millisecond
	done, err := applied()
	for ; !done && err == nil; done, err = applied() {
		time.Sleep(poll)
	}
	switch {
	case err != nil:
		return err
	case c.NacksAreFree() && !stopConsumer():
		return ch.Close()
	}
	return c.giveBack(ch)
}
