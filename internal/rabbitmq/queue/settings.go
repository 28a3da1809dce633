package queue

import (
	"cmp"
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// sourceSettings is what the settings of the source's queue and exchange mean for a link.
type sourceSettings struct {
	maxDeliveries int  // 0 if there is no limit
	alternate     bool // the source exchange has an alternate exchange, which the link's bindings silence
	// firstAlone starts with a prefetch of 1. That message's delivery count shows whether the others can bear another delivery.
	firstAlone bool

	// Each probe over AMQP is an error in the broker's log, so what was once seen is read again only by the management API.
	queueSeen, exchangeSeen bool
}

// checkExchange fails if binding the source exchange would lose or repeat messages.
func (s *Source) checkExchange(ctx context.Context, conn *amqp091.Conn) error {
	from := s.link.From
	if s.buffer == nil || s.settings.exchangeSeen && !management.Available(from.Cluster) {
		return nil
	}
	exchange := probe.Exchange(ctx, conn, s.network.Dialer, from.Endpoint)
	if err := exchange.CheckAsSource(); err != nil && s.binds() && !s.link.Draining {
		return err
	}
	s.buffer.binder.NoteExchangeType(exchange.Type)
	s.settings.alternate, s.settings.exchangeSeen = exchange.Alternate != "", !exchange.Missing
	return ctx.Err()
}

// checkQueue fails if consuming the source queue would lose messages.
func (s *Source) checkQueue(ctx context.Context, conn *amqp091.Conn) error {
	from, t := s.link.From, &s.settings
	// The link declares its buffer with no limit, and AMQP would show no policy.
	if (t.queueSeen || s.binds()) && !management.Available(from.Cluster) {
		return nil
	}
	queue := probe.Queue(ctx, conn, s.network.Dialer, from.Endpoint, s.queue)
	if err := cmp.Or(ctx.Err(), queue.CheckAsSource(from)); err != nil {
		return err
	}
	t.maxDeliveries, t.queueSeen = queue.MaxDeliveries(), queue.Type != ""
	s.control.ReportMissingLease(queue.Arguments["x-single-active-consumer"] == true)
	// Before 4.0, a single active consumer could never widen its prefetch again.
	t.firstAlone = t.maxDeliveries > 0 && queue.Type == amqp.QueueTypeQuorum && !conn.Version().Is(3)
	return nil
}
