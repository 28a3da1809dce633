package amqp091

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"
)

// PublishAndConfirm publishes messages as mandatory, and fails unless the broker routes and confirms them all.
// The channel must not have published before, and must not publish again. Use it under Guard or Call.
func PublishAndConfirm(ch *amqp.Channel, exchange, key string, messages ...amqp.Publishing) error {
	closed, returned := ch.NotifyClose(make(chan *amqp.Error, 1)), ch.NotifyReturn(make(chan amqp.Return, len(messages)))
	if err := ch.Confirm(false); err != nil {
		return err
	}
	var confirms []*amqp.DeferredConfirmation
	for _, message := range messages {
		confirm, err := ch.PublishWithDeferredConfirm(exchange, key, true, false, message)
		if err != nil {
			return err
		}
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		switch {
		case confirm.Wait() && len(returned) == 0:
		case ch.IsClosed():
			return CloseError(<-closed)
		default:
			return errors.New("the queue did not take it")
		}
	}
	return nil
}
