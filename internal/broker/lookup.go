package broker

import (
	"context"
	"fmt"
	"strings"
	"unicode"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Queue returns the depth and the consumers of an existing queue.
func (c *Conn) Queue(ctx context.Context, name string) (queue amqp.Queue, err error) {
	err = c.lookUp(ctx, object{"queue", name}, func(ch *amqp.Channel) (err error) {
		queue, err = ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	})
	return queue, err
}

// Exchange returns an error unless an exchange exists.
func (c *Conn) Exchange(ctx context.Context, name string) error {
	return c.lookUp(ctx, object{"exchange", name}, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, amqp.ExchangeDirect, false, false, false, false, nil)
	})
}

type object struct{ kind, name string }

// lookUp returns NOT_FOUND for a missing object even if the broker chokes on its name. That ends the
// connection, so the next look is answered from memory, which leaves a connection to declare it on.
func (c *Conn) lookUp(ctx context.Context, o object, look func(*amqp.Channel) error) (err error) {
	_, missing := c.origin.missing.LoadAndDelete(o)
	if !missing {
		err = c.Call(ctx, look)
		if missing = c.chokedOn(o.name, err); missing {
			c.origin.missing.Store(o, true)
		}
	}
	if missing {
		err = &amqp.Error{Code: amqp.NotFound, Reason: fmt.Sprintf("NOT_FOUND - no %s '%s'", o.kind, o.name), Server: true}
	}
	if err != nil {
		return fmt.Errorf("look up %s %q: %w", o.kind, o.name, err)
	}
	return nil
}

// chokedOn reports whether an error stands for one that the broker could not put into words. From 3.11
// to early 4.0, it closes the connection instead of sending an error with a name outside Latin-1.
func (c *Conn) chokedOn(name string, err error) bool {
	return Code(err) == amqp.InternalError && c.client != nil &&
		(strings.HasPrefix(c.Version(), "3.") || strings.HasPrefix(c.Version(), "4.0.")) &&
		strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxLatin1 })
}
