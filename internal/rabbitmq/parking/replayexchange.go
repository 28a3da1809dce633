package parking

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// DeclareReplayExchange declares an auto-delete fanout exchange that leads to a queue.
func DeclareReplayExchange(ctx context.Context, conn *amqp091.Conn, exchange, queue string) error {
	return conn.Call(ctx, func(ch *amqp.Channel) error {
		if err := ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, true, false, false, amqp.Table{"x-internal-purpose": "wanbridge"}); err != nil {
			return err
		}
		return ch.QueueBind(queue, "", exchange, false, nil)
	})
}

// DeleteReplayExchange deletes the exchange if it can. One that is left does no harm.
func DeleteReplayExchange(conn *amqp091.Conn, exchange string) {
	_ = conn.Call(context.Background(), func(ch *amqp.Channel) error { return ch.ExchangeDelete(exchange, false, false) })
}
