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

// The library takes priority 0 for none, as it reads and as it writes. They differ: from RabbitMQ 4.3,
// a quorum queue ranks a message that has none at 4. So the socket reads and writes the 0.

// Publish sends a message on the connection's one publishing channel. With zeroPriority, it has a priority of 0.
func (c *Conn) Publish(ch *amqp.Channel, exchange, key string, mandatory bool, m amqp.Publishing, zeroPriority bool) (*amqp.DeferredConfirmation, error) {
	if zeroPriority {
		m.Priority = 1 // so that the library writes one
		defer c.socket.erasePriority()()
	}
	return ch.PublishWithDeferredConfirm(exchange, key, mandatory, false, m)
}

// erasePriority zeroes the priority of the next message that is written.
func (s *socket) erasePriority() (stop func()) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.zeroing = &priorityEraser{}
	return func() {
		s.writeMu.Lock()
		defer s.writeMu.Unlock()
		s.write(s.zeroing.held)
		s.zeroing = nil
	}
}

// priorityEraser rewrites the next header frame. It relies on the library starting a message with a new write.
type priorityEraser struct {
	held []byte // a frame that is not whole yet
	done bool
}

// pass returns what to send in place of p.
func (z *priorityEraser) pass(p []byte) []byte {
	if z.done {
		return p
	}
	all, whole := append(z.held, p...), 0 //nolint:gocritic // held is cut from it below
	for !z.done && len(all)-whole >= framePrefix {
		end := whole + frameLength(all[whole:])
		if end > len(all) {
			break
		}
		if frame := all[whole:end]; frame[0] == frameHeader {
			if at, ok := findPriority(frame); ok {
				frame[at] = 0
			}
			z.done, end = true, len(all)
		}
		whole = end
	}
	z.held = all[whole:]
	return all[:whole]
}
