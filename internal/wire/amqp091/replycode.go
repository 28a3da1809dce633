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
		return c.connector.announceLimit(nameLimit(err))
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

// IsNotFound reports whether the broker found no such queue or exchange, or found a classic queue's node down.
func IsNotFound(err error) bool { return Code(err) == amqp.NotFound }

// IsQueueAbsent tells a queue that does not exist from a classic one whose node is down, which has the same code.
func IsQueueAbsent(err error) bool {
	return IsNotFound(err) && strings.Contains(Reason(err), "no queue")
}

// IsAccessRefused reports whether the user lacks a permission.
func IsAccessRefused(err error) bool { return Code(err) == amqp.AccessRefused }

// IsResourceLocked reports whether a queue is exclusive to another connection.
func IsResourceLocked(err error) bool { return Code(err) == amqp.ResourceLocked }

// IsNotAllowed reports whether the broker refused the connection, as it does for a vhost that the user cannot enter.
func IsNotAllowed(err error) bool { return Code(err) == amqp.NotAllowed }

// IsChannelError reports whether the broker refused a call by closing its channel, and left the connection open.
func IsChannelError(err error) bool {
	reply, ok := errors.AsType[*amqp.Error](err)
	return ok && reply.Server && reply.Recover
}

// IgnoreChannelError passes over a broker's refusal, for what a link can do without, and keeps a connection's failure.
func IgnoreChannelError(err error) error {
	if IsChannelError(err) {
		return nil
	}
	return err
}

// WithPermissionRemedy adds the remedy to a broker's refusal of the named permission.
func WithPermissionRemedy(err error, permission string) error {
	if IsAccessRefused(err) {
		return fault.With(err, "Grant the user "+permission+" permission on it; `wanbridge check --online` lists all that is missing.")
	}
	return err
}

// CloseError turns what NotifyClose sends into an error. It sends nil where the client closed the channel.
func CloseError(closed *amqp.Error) error {
	if closed == nil {
		return amqp.ErrClosed
	}
	return closed
}
