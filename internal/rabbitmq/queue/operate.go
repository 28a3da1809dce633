package queue

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// Purge discards the waiting messages of a queue, which need not exist, and counts them.
func Purge(ctx context.Context, conn *amqp091.Conn, queue string) (purged int, err error) {
	err = conn.Call(ctx, func(ch *amqp.Channel) (err error) {
		purged, err = ch.QueuePurge(queue, false)
		return err
	})
	if err != nil && !isMissing(err) {
		return 0, advise(fmt.Errorf("purge queue %q: %w", queue, err), "read")
	}
	return purged, nil
}

// deleteQueues deletes queues, which need not exist, in the order given. Their markers go first, since this is no loss.
func deleteQueues(ctx context.Context, conn *amqp091.Conn, queues ...string) error {
	if err := ClearMarkers(ctx, conn, queues...); unlessRefused(err) != nil {
		return err
	}
	for _, queue := range queues {
		if err := conn.Call(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDelete(queue, false, false, false)
			return err
		}); err != nil {
			return advise(fmt.Errorf("delete queue %q: %w", queue, err), "configure")
		}
	}
	return nil
}

// RosterArguments are those of the RosterQueue.
func RosterArguments() amqp.Table { return markedAsOurs() }

func isRefused(err error) bool { return amqp091.Code(err) == amqp.AccessRefused }

// Running reports whether some replica, of whatever file, is running the link with this name.
func Running(ctx context.Context, conn *amqp091.Conn, link string) (bool, error) {
	// The spare comes first, as a stranded lease does not answer.
	for _, name := range []string{spareOf(leaseQueue(link)), leaseQueue(link), spareOf(bindingLeaseQueue(link)), bindingLeaseQueue(link)} {
		switch _, err := conn.Queue(ctx, name); {
		case amqp091.Code(err) == amqp.ResourceLocked:
			return true, nil
		case err != nil && !isMissing(err):
			return false, err
		}
	}
	active, err := conn.Queue(ctx, activeQueue(link)) // all that shows of a queue link with no lease
	if isMissing(err) || isRefused(err) {
		return false, nil
	}
	return active.Consumers > 0, err
}
