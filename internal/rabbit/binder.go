package rabbit

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/broker"
	"github.com/wanbridge/wanbridge/internal/fault"
)

// rebindPeriod bounds how long a deleted binding stays deleted. AMQP cannot list bindings, but
// binding again is harmless.
const rebindPeriod = 3 * time.Second

// binder keeps a buffer bound to its exchange. Its callers take turns.
type binder struct {
	*Home
	appliedAt time.Time
}

// apply binds the buffer as the file says or, for a link that is draining, unbinds it.
func (b *binder) apply(ctx context.Context, conn *broker.Conn) error {
	b.appliedAt = time.Now()
	queue, exchange, bindings := BufferQueue(b.link.Name), b.link.From.Name, b.link.From.Bindings
	err := conn.Call(ctx, func(ch *amqp.Channel) (err error) {
		for i := 0; i < len(bindings) && err == nil; i++ {
			key, arguments := bindings[i].Key, broker.Table(bindings[i].Arguments)
			if b.link.Draining {
				err = ch.QueueUnbind(queue, key, exchange, arguments)
			} else {
				err = ch.QueueBind(queue, key, exchange, false, arguments)
			}
		}
		return err
	})
	if err == nil || b.link.Draining && isMissing(err) {
		return nil
	}
	err = fmt.Errorf("bind %q to exchange %q: %w", queue, exchange, err)
	if isMissing(err) {
		return fault.With(err, "Correct the exchange's name or vhost, or create it.")
	}
	return advise(err, "read (exchange) and write (queue)")
}

// maintain is called about once a second while the link is active, and keeps the bindings in place.
func (b *binder) maintain(ctx context.Context, conn *broker.Conn) error {
	if b.link.Draining || time.Since(b.appliedAt) < rebindPeriod {
		return nil
	}
	err := b.apply(ctx, conn)
	if isMissing(err) {
		b.journal.Gap("the buffer has lost its bindings, and what is published meanwhile is not forwarded: "+err.Error(), 0)
	}
	return err
}
