package bindings

import (
	"context"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const remedyNoExchange = "Correct the exchange's name or vhost, or create it."

// exchangeState is what a reconciler has learned of the source exchange.
type exchangeState struct {
	mayBeNew  bool // it may have been deleted and declared again since it was checked
	checkedAt time.Time
	unsafe    error // why binding it would lose or repeat messages
}

// checkExchange fails if binding the source exchange would lose or repeat messages. It checks an exchange that may
// be new before that is bound, and where the management API shows policies, once in each stall_timeout.
func (r *reconciler) checkExchange(ctx context.Context, conn *amqp091.Conn) error {
	x, from := &r.exchange, r.link.From
	due := r.canList() && time.Since(x.checkedAt) > r.link.StallTimeout
	if r.link.Draining || !x.mayBeNew && !due {
		return nil
	}
	if x.unsafe = nil; x.mayBeNew {
		if err := conn.Exchange(ctx, from.Name); amqp091.IsNotFound(err) {
			return fault.With(err, remedyNoExchange)
		} else if err != nil && amqp091.Code(err) == 0 {
			return err
		}
	}
	exchange := probe.Exchange(ctx, conn, r.control.Network.Dialer, from.Endpoint)
	if exchange.Alternate != "" {
		r.binder.hasAlternate.Store(true)
	}
	x.checkedAt, x.unsafe = time.Now(), exchange.CheckAsSource()
	x.mayBeNew = x.unsafe != nil
	return x.unsafe
}

// explainNotFound finds out whether a binding failed for lack of the exchange or of the buffer, and reports a
// deleted exchange as a gap.
func (r *reconciler) explainNotFound(ctx context.Context, conn *amqp091.Conn, err error) error {
	lookup := conn.Exchange(ctx, r.link.From.Name)
	if amqp091.IsAccessRefused(lookup) && probe.FindQueue(ctx, conn, r.buffer) == nil {
		lookup = err // one of the two is missing, and it is not the buffer
	}
	if !amqp091.IsNotFound(lookup) {
		return err // it is the buffer, which the source repairs and reports
	}
	if r.exchange.mayBeNew = true; r.binder.wasBound {
		r.binder.wasBound = false
		r.control.Reporter.Gap(fmt.Sprintf("the exchange %q was deleted, and the buffer's bindings with it; "+
			"what is published before they are bound again is not forwarded", r.link.From.Name), 0)
	}
	return fault.With(err, remedyNoExchange)
}
