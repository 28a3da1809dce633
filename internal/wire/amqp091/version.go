package amqp091

import (
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// AtLeast compares the broker's version with a major, a minor and perhaps a patch number.
func (c *Conn) AtLeast(version ...int) bool {
	have := make([]int, 3)
	_, _ = fmt.Sscanf(c.Version(), "%d.%d.%d", &have[0], &have[1], &have[2]) // an unreadable version is an old one
	return slices.Compare(have, version) >= 0
}

// NacksAreFree reports whether a quorum queue takes a message back by a nack without counting that toward its
// delivery limit. It counts a closed channel on every version, and before 4.3 a nack can also change the order.
func (c *Conn) NacksAreFree() bool { return c.AtLeast(4, 3) }

// GiveBack closes a channel that has no consumer left, and so returns what is unacked, for free where it can.
func (c *Conn) GiveBack(ch *amqp.Channel) error {
	if c.NacksAreFree() {
		_ = ch.Nack(0, true, true) // a failure is Close's too
	}
	return ch.Close()
}
