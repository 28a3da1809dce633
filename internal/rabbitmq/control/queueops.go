package control

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// purge discards the waiting messages of a queue, which need not exist, and counts them.
func purge(ctx context.Context, conn *amqp091.Conn, queue string) (purged int, err error) {
	err = conn.Call(ctx, func(ch *amqp.Channel) (err error) {
		purged, err = ch.QueuePurge(queue, false)
		return err
	})
	if err != nil && !amqp091.IsNotFound(err) {
		return 0, amqp091.WithPermissionRemedy(fmt.Errorf("purge queue %q: %w", queue, err), "read")
	}
	return purged, nil
}

// DeleteQueues deletes queues, which need not exist, in the order given. Their markers go first, or the link would report a loss.
func DeleteQueues(ctx context.Context, conn *amqp091.Conn, queues ...string) error {
	if err := ClearMarkers(ctx, conn, queues...); amqp091.IgnoreChannelError(err) != nil {
		return err
	}
	for _, queue := range queues {
		if err := conn.DeleteQueue(ctx, queue, false, false); err != nil {
			return amqp091.WithPermissionRemedy(fmt.Errorf("delete queue %q: %w", queue, err), "configure")
		}
	}
	return nil
}

// Peek returns the first message of a queue, and leaves it there. Unlike a depth of 0, an empty answer
// is never that of a quorum queue without a leader.
func Peek(ctx context.Context, conn *amqp091.Conn, queue string) (message amqp.Delivery, ok bool, err error) {
	err = conn.Browse(ctx, func(ch *amqp.Channel) (err error) {
		message, ok, err = ch.Get(queue, false)
		return err
	})
	return message, ok, err
}
