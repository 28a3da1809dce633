package amqp091

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The types of queue.
const (
	ClassicQueue = amqp.QueueTypeClassic
	QuorumQueue  = amqp.QueueTypeQuorum
	StreamQueue  = amqp.QueueTypeStream
)

// Queue returns the depth and the consumers of an existing queue.
func (c *Conn) Queue(ctx context.Context, name string) (queue amqp.Queue, err error) {
	err = c.lookUp(ctx, "queue", name, func(ch *amqp.Channel) (err error) {
		queue, err = ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	})
	return queue, err
}

// Exchange returns an error unless an exchange exists.
func (c *Conn) Exchange(ctx context.Context, name string) error {
	return c.lookUp(ctx, "exchange", name, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, amqp.ExchangeDirect, false, false, false, false, nil)
	})
}

// lookUp makes a passive declare. Its usual refusal is NOT_FOUND, so that is returned in place of a refusal that the
// broker failed to encode. Otherwise a missing object with such a name could never be declared, on 4.2 as on 3.x.
func (c *Conn) lookUp(ctx context.Context, kind, name string, look func(*amqp.Channel) error) error {
	err := c.Ask(ctx, name, look)
	if errors.Is(err, ErrRefusalNotEncoded) {
		err = &amqp.Error{Code: amqp.NotFound, Reason: fmt.Sprintf("NOT_FOUND - no %s '%s'", kind, name), Server: true}
	}
	if err != nil {
		return fmt.Errorf("look up %s %q: %w", kind, name, err)
	}
	return nil
}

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

// DeleteExchange deletes an exchange, which need not exist.
func (c *Conn) DeleteExchange(ctx context.Context, name string) error {
	return c.Call(ctx, func(ch *amqp.Channel) error { return ch.ExchangeDelete(name, false, false) })
}

// OpenChannel is Channel under Guard.
func (c *Conn) OpenChannel(ctx context.Context) (ch *amqp.Channel, err error) {
	err = c.Guard(ctx, func() (err error) {
		ch, err = c.Channel()
		return err
	})
	return ch, err
}

// Get fetches a message under Guard, and leaves it unacked.
func (c *Conn) Get(ctx context.Context, ch *amqp.Channel, queue string) (message amqp.Delivery, found bool, err error) {
	err = c.Guard(ctx, func() (err error) {
		message, found, err = ch.Get(queue, false)
		return err
	})
	return message, found, err
}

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
