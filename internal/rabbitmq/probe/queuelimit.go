package probe

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// CheckQueueLimit returns the limit that would refuse a missing queue or stream, or nil if it sees none. It asks for
// an auto-delete quorum queue, which a broker refuses only after it has counted its queues.
func CheckQueueLimit(ctx context.Context, conn *amqp091.Conn, queue string) error {
	err := conn.Call(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, true, true, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
		return err
	})
	if amqp091.Limited(err) != amqp091.Queues {
		return nil
	}
	return err
}
