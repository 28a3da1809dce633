package amqp091

import (
	"errors"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/fault"
)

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
