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

// DeleteQueues deletes queues, which need not exist, in the order given. Their markers go first, since this is no loss.
func DeleteQueues(ctx context.Context, conn *amqp091.Conn, queues ...string) error {
	if err := ClearMarkers(ctx, conn, queues...); amqp091.IgnoreChannelError(err) != nil {
		return err
	}
	for _, queue := range queues {
		if err := conn.Call(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDelete(queue, false, false, false)
			return err
		}); err != nil {
			return amqp091.WithPermissionRemedy(fmt.Errorf("delete queue %q: %w", queue, err), "configure")
		}
	}
	return nil
}

// IsRunning reports whether some replica, of whatever file, is running the link with this name.
func IsRunning(ctx context.Context, conn *amqp091.Conn, link string) (bool, error) {
	// The spare comes first, as a stranded lease does not answer.
	for _, name := range []string{SpareOf(LeaseQueue(link)), LeaseQueue(link), SpareOf(BindingLeaseQueue(link)), BindingLeaseQueue(link)} {
		switch _, err := conn.Queue(ctx, name); {
		case amqp091.Code(err) == amqp.ResourceLocked:
			return true, nil
		case err != nil && !amqp091.IsNotFound(err):
			return false, err
		}
	}
	active, err := conn.Queue(ctx, ActiveQueue(link)) // all that shows of a queue link with no lease
	if amqp091.IsNotFound(err) || amqp091.IsAccessRefused(err) {
		return false, nil
	}
	return active.Consumers > 0, err
}
