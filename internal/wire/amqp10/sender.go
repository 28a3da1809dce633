package amqp10

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/Azure/go-amqp"
)

// Terminus is the far end of a link.
type Terminus struct {
	Address      string
	Capabilities []string
}

// Sender is a connection with a link on which it sends. One goroutine calls Send.
type Sender struct {
	*Conn
	link    *amqp.Sender
	sending atomic.Int64 // since when, in nanoseconds; 0 between calls of Send
}

// Sender connects, and attaches a link to a target.
func (c *Connector) Sender(ctx context.Context, to Terminus) (*Sender, error) {
	conn, err := c.Connect(ctx)
	if err != nil {
		return nil, err
	}
	s := &Sender{Conn: conn}
	if err := conn.call(ctx, func(ctx context.Context) (err error) {
		s.link, err = conn.session.NewSender(ctx, to.Address, &amqp.SenderOptions{TargetCapabilities: to.Capabilities})
		return err
	}); err != nil {
		return nil, fmt.Errorf("send to %q: %w", to.Address, err)
	}
	return s, nil
}

// MaxMessageSize is the most that the broker takes in one encoded message, or 0 if it states no limit.
func (s *Sender) MaxMessageSize() uint64 { return s.link.MaxMessageSize() }

// Send waits for credit, and sends an encoded message as it is. It keeps no reference to raw. After an error the connection is ending.
func (s *Sender) Send(raw []byte) (Receipt, error) {
	s.sending.Store(time.Now().UnixNano())
	defer s.sending.Store(0)
	// Send would take a released message for a delivered one.
	receipt, err := s.link.SendWithReceipt(s.socket.life, &amqp.Message{Value: verbatim((*amqp.Message).Marshal, raw)}, nil)
	if err != nil {
		s.socket.failSoon(err)
	}
	return Receipt{s.Conn, receipt}, s.explain(err)
}

// Starved is the time for which Send has waited with nothing to write, and so for link credit or the session's window.
func (s *Sender) Starved() time.Duration {
	since := s.sending.Load()
	if since == 0 {
		return 0
	}
	return min(time.Since(time.Unix(0, since)), s.socket.idleFor())
}

// encodeBuffer is the library's buffer, whose type is internal.
type encodeBuffer interface {
	Reset()
	Append([]byte)
}

// rawMessage is a message's value that writes a whole message in place of the one that holds it.
type rawMessage[B encodeBuffer] []byte

func (m rawMessage[B]) Marshal(buffer B) error {
	buffer.Reset()
	buffer.Append(m)
	return nil
}

// verbatim takes a method of the library only to infer the buffer's type from it.
func verbatim[B encodeBuffer](_ func(*amqp.Message, B) error, raw []byte) rawMessage[B] { return raw }

// Outcome is how a broker has settled a message.
type Outcome int

// The outcomes (AMQP 1.0, section 3.4). Modified also stands for a message that is settled with none.
const (
	Accepted Outcome = iota
	Rejected
	Released
	Modified
)

// Receipt stands for a message that has been sent.
type Receipt struct {
	conn    *Conn
	receipt amqp.SendReceipt
}

// Wait returns the message's outcome, and the reason for a rejection, if the broker gave one. If ctx times out first, it may be called again.
func (r Receipt) Wait(ctx context.Context) (outcome Outcome, reason *Error, err error) {
	state, err := r.receipt.Wait(ctx)
	if err != nil {
		if errors.Is(err, context.DeadlineExceeded) {
			return 0, nil, err
		}
		return 0, nil, r.conn.explain(err)
	}
	switch state := state.(type) {
	case *amqp.StateAccepted:
		return Accepted, nil, nil
	case *amqp.StateReleased:
		return Released, nil, nil
	case *amqp.StateRejected:
		if state.Error != nil {
			reason = &Error{Transfer, string(state.Error.Condition), state.Error.Description}
		}
		return Rejected, reason, nil
	}
	return Modified, nil, nil
}
