package amqp091

import (
	"errors"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/fault"
)

// Explain returns the real cause of an error from the library, which reports every failure of the
// socket as a frame error or as "not open".
func (c *Conn) Explain(err error) error {
	if Code(err) == amqp.InternalError && c.failsOutsideLatin1(c.connector.vhost) {
		return fault.With(err, "Upgrade RabbitMQ to 4.1, or use another vhost: this version fails on any error that names one outside Latin-1.")
	}
	if err == nil || Code(err) != 0 {
		return nameLimit(err)
	}
	if cause := c.socket.cause(); cause != nil {
		return cause
	}
	return err
}

// Code returns the reply code of an error that a broker sent, or 0. A LimitError has RESOURCE_ERROR.
func Code(err error) int {
	if Limited(err) != 0 {
		return amqp.ResourceError
	}
	if reply, ok := errors.AsType[*amqp.Error](err); ok && reply.Server {
		return reply.Code
	}
	return 0
}

// Reason returns the text of an error that a broker sent, or "". Where the broker has cut the text in the
// middle of a character, the rest of that character is left out.
func Reason(err error) string {
	if reply, ok := errors.AsType[*amqp.Error](err); ok && reply.Server {
		return strings.ToValidUTF8(reply.Reason, "")
	}
	return ""
}
