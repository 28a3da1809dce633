package queue

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const remedyNoExchange = "Correct the exchange's name or vhost, or create it."

// exchangeWatch is what a binder has learned of the source exchange since its feed was opened.
type exchangeWatch struct {
	alternate atomic.Bool // it has been seen with an alternate exchange

	// Only the binder's goroutine uses the rest.
	replaced bool // it may no longer be the exchange that was last examined
	examined time.Time
	unfit    error
}

// reexamine fails if binding the exchange would lose or repeat messages. It looks at an exchange that may
// be new before that is bound, and where the management API shows policies, once in each stall_timeout.
func (b *binder) reexamine(ctx context.Context, conn *amqp091.Conn) error {
	w, from := &b.exchange, b.link.From
	due := b.audits() && time.Since(w.examined) > b.link.StallTimeout
	if b.link.Draining || !w.replaced && !due {
		return nil
	}
	if w.unfit = nil; w.replaced {
		if err := conn.Exchange(ctx, from.Name); amqp091.IsNotFound(err) {
			return fault.With(err, remedyNoExchange)
		} else if err != nil && amqp091.Code(err) == 0 {
			return err
		}
	}
	exchange := probe.Exchange(ctx, conn, b.network.Dialer, from.Endpoint)
	if exchange.Alternate != "" {
		w.alternate.Store(true)
	}
	w.examined, w.unfit = time.Now(), exchange.Unfit()
	w.replaced = w.unfit != nil
	return w.unfit
}

// gainedAlternate reports whether the running binder has seen an alternate exchange. There may be no buffer.
func (b *buffer) gainedAlternate() bool {
	if b == nil {
		return false
	}
	binder := b.binder.Load()
	return binder != nil && binder.exchange.alternate.Load()
}
