package queue

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// traits are what a source's own settings mean for the messages that a link takes from it.
type traits struct {
	maxDeliveries int  // 0 if there is no limit
	alternate     bool // the source exchange has an alternate exchange, which the link's bindings silence
	// openSingly takes one message first, whose count shows whether the others can bear another delivery.
	openSingly bool

	// Each question over AMQP is an error in the broker's log, so only the management API is asked again.
	queueSeen, exchangeSeen bool
}

// examineExchange fails if binding the source exchange would lose or repeat messages.
func (s *Source) examineExchange(ctx context.Context, conn *amqp091.Conn) error {
	from := s.link.From
	if s.buffer == nil || s.traits.exchangeSeen && !management.Available(from.Cluster) {
		return nil
	}
	exchange := probe.Exchange(ctx, conn, s.network.Dialer, from.Endpoint)
	if err := exchange.Unfit(); err != nil && s.binds() && !s.link.Draining {
		return err
	}
	s.buffer.binder.NoteExchangeType(exchange.Type)
	s.traits.alternate, s.traits.exchangeSeen = exchange.Alternate != "", !exchange.Missing
	return ctx.Err()
}

// examineQueue fails if consuming the source queue would lose messages.
func (s *Source) examineQueue(ctx context.Context, conn *amqp091.Conn) error {
	from, t := s.link.From, &s.traits
	// The link declares its buffer with no limit, and AMQP would show no policy.
	if (t.queueSeen || s.binds()) && !management.Available(from.Cluster) {
		return nil
	}
	queue := probe.Queue(ctx, conn, s.network.Dialer, from.Endpoint, s.queue)
	if err := cmp.Or(ctx.Err(), queue.Unfit(from)); err != nil {
		return err
	}
	t.maxDeliveries, t.queueSeen = queue.MaxDeliveries(), queue.Type != ""
	s.control.ReportMissingLease(queue.Arguments["x-single-active-consumer"] == true)
	// Before 4.0, a single active consumer could never widen its prefetch again.
	t.openSingly = t.maxDeliveries > 0 && queue.Type == amqp.QueueTypeQuorum && !strings.HasPrefix(conn.Version(), "3.")
	return nil
}

// describe adds to a delivery what the engine needs to keep the source from discarding it.
func (t traits) describe(d *engine.Delivery, from *amqp.Delivery, link *config.Link) {
	d.MaxDeliveries, d.OnlyCopy = t.maxDeliveries, t.alternate
	if from.Redelivered { // on a first delivery, the header can only be a publisher's
		count, _ := from.Headers["x-delivery-count"].(int64)
		d.Count = int(count)
	}
	if from.Expiration == "" || link.Expiration == config.ExpirationKeep || link.SetProperties.Expiration != nil {
		return
	}
	if ms, err := strconv.ParseUint(from.Expiration, 10, 40); err == nil {
		d.TTL = new(time.Duration(ms) * time.Millisecond)
	}
}
