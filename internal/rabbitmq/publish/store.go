package publish

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// StoreTimeout bounds how long a record that cannot be written holds up what it announces.
const StoreTimeout = 10 * time.Second

// Store puts messages in a queue, and waits for their confirms. It uses a connection of its
// own, because an alarm freezes the one that publishes.
func Store(ctx context.Context, connector *amqp091.Connector, queue string, messages ...amqp.Publishing) error {
	ctx, cancel := context.WithTimeoutCause(ctx, StoreTimeout, errors.New("the broker does not confirm it"))
	defer cancel()
	conn, err := connector.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	alarm := make(chan struct{})
	defer func() { cancel(); <-alarm }()
	go func() {
		defer close(alarm)
		for backoff.Sleep(ctx, 50*time.Millisecond) {
			if reason := conn.Blocked(); reason != "" {
				conn.Abort(fmt.Errorf("the broker has an alarm: %s", reason))
			}
		}
	}()
	err = conn.Call(ctx, func(ch *amqp.Channel) error { return PublishAndConfirm(ch, queue, messages) })
	return amqp091.WithPermissionRemedy(err, "write (amq.default)")
}

// PublishAndConfirm puts messages in a queue, on a channel that has not published before.
func PublishAndConfirm(ch *amqp.Channel, queue string, messages []amqp.Publishing) error {
	closed, returned := ch.NotifyClose(make(chan *amqp.Error, 1)), ch.NotifyReturn(make(chan amqp.Return, len(messages)))
	if err := ch.Confirm(false); err != nil {
		return err
	}
	var confirms []*amqp.DeferredConfirmation
	for _, message := range messages {
		confirm, err := ch.PublishWithDeferredConfirm("", queue, true, false, message)
		if err != nil {
			return err
		}
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		switch {
		case confirm.Wait() && len(returned) == 0:
		case ch.IsClosed():
			return amqp091.CloseError(<-closed)
		default:
			return errors.New("the queue did not take it")
		}
	}
	return nil
}
