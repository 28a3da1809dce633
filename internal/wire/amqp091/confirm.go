package amqp091

import (
	"errors"
	"time"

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

// returnsPerRead is more returned messages than fit in the 4 KiB that the library reads at a time.
const returnsPerRead = 128

// PublishingChannel opens the connection's one publishing channel, in place of any that has closed, and
// subscribes to its returned messages. Use it under Guard.
//
// The library discards a return that it cannot hand over within 5 s, and then reports the message
// as confirmed. To rule that out even in a process that was frozen, the socket is read only while
// there is room for all the returns that the read could bring.
func (c *Conn) PublishingChannel() (*amqp.Channel, <-chan amqp.Return, error) {
	c.socket.returns.Store(nil) // nobody reads the previous channel's returns any more
	ch, err := c.Channel()
	if err != nil {
		return nil, nil, err
	}
	returns := ch.NotifyReturn(make(chan amqp.Return, 2*returnsPerRead))
	c.socket.returns.Store(&returns)
	return ch, returns, nil
}

func (s *socket) awaitRoomForReturns() {
	for s.cause() == nil {
		if returns := s.returns.Load(); returns == nil || len(*returns) <= returnsPerRead {
			return
		}
		time.Sleep(100 * time.Microsecond)
	}
}
