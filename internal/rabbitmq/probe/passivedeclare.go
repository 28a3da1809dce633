package probe

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// A passive declare takes no permission up to RabbitMQ 4.2.5, configure on 4.2.6 and 4.3.0, and any one of the
// three on later versions. It is refused whether or not the object exists.

// PassiveDeclareRemedy is the advice for a passive declare that was refused.
func PassiveDeclareRemedy(conn *amqp091.Conn) string {
	if version := conn.Version(); version.Is(4, 2, 6) || version.Is(4, 3, 0) {
		return "Grant the user configure permission on it, or upgrade RabbitMQ: on " + string(version) + " it takes that to look at a queue."
	}
	return "Grant the user read permission on it, which it takes to look at a queue."
}

// FindQueue returns nil if a queue exists, NOT_FOUND if it does not, and ACCESS_REFUSED if the user may neither look at it nor read it.
func FindQueue(ctx context.Context, conn *amqp091.Conn, queue string) error {
	_, err := conn.Queue(ctx, queue)
	if amqp091.Code(err) != amqp.AccessRefused {
		return err
	}
	err = conn.Call(ctx, consumeWith(queue, amqp.Table{"x-priority": invalid}))
	if amqp091.Code(err) == amqp.PreconditionFailed {
		return nil
	}
	return err
}

// QueueListed says whether a queue exists, by the management API, which takes no permission on it. Known is false without an answer.
func QueueListed(ctx context.Context, dialer *dial.Dialer, at config.Endpoint) (exists, known bool) {
	return askAPI(ctx, dialer, at.Cluster, func(ctx context.Context, api *management.Client) (bool, error) {
		_, err := api.Queue(ctx, at.VHost, at.Name)
		if errors.Is(err, management.ErrNotFound) {
			return false, nil
		}
		return err == nil, err
	})
}
