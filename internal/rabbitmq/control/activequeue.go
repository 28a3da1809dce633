package control

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// consumeActiveQueue shows standbys that the lease is held, which they could otherwise learn only by a try that
// the broker logs as an error, and shows prune a link that takes no lease. It fails only if the connection does.
func (c *ControlQueues) consumeActiveQueue(ctx context.Context, conn *amqp091.Conn) error {
	name := ActiveQueue(c.Link.Name)
	_, err := c.ConsumeAsMarker(ctx, conn, name, QueueArguments(c.Link))
	if !amqp091.IsChannelError(err) {
		return err
	}
	effect := "standby replicas will try the lease often"
	if !c.TakesLease() {
		effect = "`wanbridge prune` with another file will take the link for abandoned"
	}
	c.Reporter.Notice(fmt.Sprintf("%s, since this replica cannot declare and consume %q: %v", effect, name, err))
	return nil
}

// ConsumeAsMarker declares an empty queue, and is one of its consumers until the returned channel closes.
func (c *ControlQueues) ConsumeAsMarker(ctx context.Context, conn *amqp091.Conn, name string, arguments amqp.Table) (*amqp.Channel, error) {
	if err := Declare(ctx, conn, name, arguments); err != nil {
		return nil, err
	}
	return conn.ConsumeAsMarker(ctx, name, func() {
		c.Reporter.Notice(fmt.Sprintf("discarded a message that was published to %q", name))
	})
}
