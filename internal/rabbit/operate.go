package rabbit

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/broker"
)

// Purge discards the waiting messages of a queue, which need not exist, and counts them.
func Purge(ctx context.Context, conn *broker.Conn, queue string) (purged int, err error) {
	err = conn.Call(ctx, func(ch *amqp.Channel) (err error) {
		purged, err = ch.QueuePurge(queue, false)
		return err
	})
	if err != nil && !isMissing(err) {
		return 0, advise(fmt.Errorf("purge queue %q: %w", queue, err), "read")
	}
	return purged, nil
}

// Leased reports whether some replica, of whatever file, is running the link with this name.
func Leased(ctx context.Context, conn *broker.Conn, link string) (bool, error) {
	// The spare comes first, as a stranded lease does not answer.
	for _, name := range []string{spareOf(leaseQueue(link)), leaseQueue(link)} {
		switch _, err := conn.Queue(ctx, name); {
		case broker.Code(err) == amqp.ResourceLocked:
			return true, nil
		case err != nil && !isMissing(err):
			return false, err
		}
	}
	return false, nil
}
