package amqp091

import (
	"context"
	"errors"
	"strings"
	"unicode"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A broker's refusal quotes the object's name. If the broker cannot encode that text, it closes the whole connection
// with INTERNAL_ERROR (541) instead. RabbitMQ 3.11 to early 4.0 do so for any name outside Latin-1. Later versions,
// 4.2 included, do so for a long non-ASCII name: they shorten the text to 255 characters, where only 255 bytes fit.

// safeNameBytes leaves a broker's longest refusal within the 255 bytes of a reply text.
const safeNameBytes = 100

// ErrRefusalNotEncoded says that the broker refused a call but failed to encode the refusal, so its code is unknown.
var ErrRefusalNotEncoded = errors.New("the broker refused, and failed on the name while saying why")

// Ask is Call for a request that the broker is expected to refuse at times, such as a passive declare.
// If the object's name could make the refusal close the connection, the request goes over a second one.
func (c *Conn) Ask(ctx context.Context, name string, question func(*amqp.Channel) error) error {
	if !c.mayFailOnName(name) {
		return c.Call(ctx, question)
	}
	c.sideMu.Lock()
	defer c.sideMu.Unlock()
	if cause := c.socket.cause(); cause != nil {
		return cause
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.socket.life, cancel)()
	side, err := c.side.Conn(ctx)
	if err != nil {
		return err
	}
	err = side.Call(ctx, question)
	if Code(err) == amqp.InternalError {
		return ErrRefusalNotEncoded
	}
	return err
}

// mayFailOnName reports whether the broker may fail to encode a refusal that quotes a name.
func (c *Conn) mayFailOnName(name string) bool {
	long := len(name)+len(c.connector.vhost) > safeNameBytes
	return c.failsOutsideLatin1(name) || long && strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII })
}

// failsOutsideLatin1 reports whether a name is outside Latin-1, on a version that may fail on every such name.
func (c *Conn) failsOutsideLatin1(name string) bool {
	return strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxLatin1 }) &&
		c.client != nil && (c.Version().Is(3) || c.Version().Is(4, 0))
}
