package amqp091

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode"

	amqp "github.com/rabbitmq/amqp091-go"
)

// safeNameBytes leaves a broker's longest refusal within the 255 bytes of a reply text.
const safeNameBytes = 100

// ErrUnworded stands for a refusal that the broker could not put into words. Which one is not known.
var ErrUnworded = errors.New("the broker refused, and failed on the name while saying why")

// Queue returns the depth and the consumers of an existing queue.
func (c *Conn) Queue(ctx context.Context, name string) (queue amqp.Queue, err error) {
	err = c.lookUp(ctx, "queue", name, func(ch *amqp.Channel) (err error) {
		queue, err = ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	})
	return queue, err
}

// Exchange returns an error unless an exchange exists.
func (c *Conn) Exchange(ctx context.Context, name string) error {
	return c.lookUp(ctx, "exchange", name, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, amqp.ExchangeDirect, false, false, false, false, nil)
	})
}

// lookUp returns NOT_FOUND for a missing object even if the broker chokes on its name.
func (c *Conn) lookUp(ctx context.Context, kind, name string, look func(*amqp.Channel) error) error {
	err := c.Ask(ctx, name, look)
	if errors.Is(err, ErrUnworded) {
		err = &amqp.Error{Code: amqp.NotFound, Reason: fmt.Sprintf("NOT_FOUND - no %s '%s'", kind, name), Server: true}
	}
	if err != nil {
		return fmt.Errorf("look up %s %q: %w", kind, name, err)
	}
	return nil
}

// standIn is a second connection, for the calls that could cost the first.
type standIn struct {
	mu   sync.Mutex
	conn *Conn
}

// Ask is Call for a question about an object, to which a refusal is an answer. A broker closes the
// connection over a refusal that it cannot encode, so for a name that risks this it asks on another.
func (c *Conn) Ask(ctx context.Context, name string, question func(*amqp.Channel) error) error {
	if !c.chokesOn(name) {
		return c.Call(ctx, question)
	}
	s := &c.standIn
	s.mu.Lock()
	defer s.mu.Unlock()
	if cause := c.socket.cause(); cause != nil {
		return cause
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-c.socket.failed:
			cancel()
		case <-ctx.Done():
		}
	}()
	if s.conn == nil || s.conn.client.IsClosed() {
		s.drop()
		var err error
		if s.conn, err = c.origin.Connect(ctx); err != nil {
			return err
		}
	}
	err := s.conn.Call(ctx, question)
	if Code(err) == amqp.InternalError {
		return ErrUnworded
	}
	return err
}

// drop is called with the lock held.
func (s *standIn) drop() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
}

func (s *standIn) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop()
}

// chokesOn reports whether the broker may fail to encode a refusal that has a name in it. Later
// versions shorten the text to 255 characters, where only 255 bytes fit.
func (c *Conn) chokesOn(name string) bool {
	long := len(name)+len(c.origin.vhost) > safeNameBytes
	return c.needsLatin1(name) || long && strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII })
}

// needsLatin1 reports whether a name is outside Latin-1, on a version that may fail on any such: 3.11 to early 4.0.
func (c *Conn) needsLatin1(name string) bool {
	return c.client != nil && (strings.HasPrefix(c.Version(), "3.") || strings.HasPrefix(c.Version(), "4.0.")) &&
		strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxLatin1 })
}

// Reason returns the text of an error that a broker sent, or "". Where the broker has cut the text in the
// middle of a character, the rest of that character is left out.
func Reason(err error) string {
	if reply, ok := errors.AsType[*amqp.Error](err); ok && reply.Server {
		return strings.ToValidUTF8(reply.Reason, "")
	}
	return ""
}
