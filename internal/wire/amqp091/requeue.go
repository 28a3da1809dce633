package amqp091

import amqp "github.com/rabbitmq/amqp091-go"

// NacksAreFree reports whether a quorum queue takes a message back by a nack without counting that toward its
// delivery limit. It counts a closed channel on every version, and before 4.3 a nack can also change the order.
func (c *Conn) NacksAreFree() bool { return c.AtLeast(4, 3) }

// GiveBack requeues all that is unacked by closing a channel, which must have no consumer left.
// Where NacksAreFree it nacks first, so that no delivery is counted.
func (c *Conn) GiveBack(ch *amqp.Channel) error {
	if c.NacksAreFree() {
		_ = ch.Nack(0, true, true) // a failure is Close's too
	}
	return ch.Close()
}
