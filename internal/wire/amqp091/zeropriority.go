package amqp091

import (
	amqp "github.com/rabbitmq/amqp091-go"
)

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
