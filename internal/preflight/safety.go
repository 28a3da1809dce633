package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/management"
	"github.com/wanbridge/wanbridge/internal/probe"
	"github.com/wanbridge/wanbridge/internal/rabbit"
)

const (
	defaultDeliveryLimit = 20 // from RabbitMQ 4.0
	// safeDeliveryLimit is more reconnects than a message could sit through.
	safeDeliveryLimit = 100_000
)

// checkSafety warns of a queue that could itself discard the messages that a link takes from it.
func (e *end) checkSafety(ctx context.Context, name string) {
	if _, err := e.conn.Queue(ctx, name); err != nil {
		return
	}
	queue, complete := e.describe(ctx, name)
	if queue.AutoDelete {
		e.warn(e.placed(fault.With(fmt.Errorf("queue %q is auto-delete: it goes, with its messages, when the link pauses or loses its connection", name),
			"Declare it without auto-delete.")))
	}
	const raise = "Raise delivery-limit, by a policy or x-delivery-limit, to 2147483647, or give the queue a dead-letter exchange."
	limit, risky := deliveryLimit(queue, !strings.HasPrefix(e.conn.Version(), "3."))
	switch {
	case risky && complete:
		e.warn(e.placed(fault.With(fmt.Errorf("quorum queue %q discards a message after %d redeliveries, and each reconnect spends one", name, limit), raise)))
	case risky:
		e.warn(e.placed(fault.With(fmt.Errorf("quorum queue %q discards a message after %d redeliveries, unless a policy says otherwise", name, limit),
			raise+" With management in the file, policies are checked too.")))
	case queue.Type == "" && !strings.HasPrefix(name, rabbit.Prefix):
		e.warn(e.placed(fault.With(fmt.Errorf("this user cannot see whether queue %q is auto-delete or has a delivery limit", name),
			"Check once with management in the file.")))
	}
}

// describe asks the management API, or else makes do with what AMQP shows.
func (e *end) describe(ctx context.Context, name string) (queue management.Queue, complete bool) {
	if management.Available(e.Cluster) {
		api := management.New(e.network.Dialer, e.Cluster)
		defer api.Close()
		if queue, err := api.Queue(ctx, e.VHost, name); err == nil {
			return queue, true
		}
	}
	if probe.Configure(ctx, e.conn, name) != nil {
		return queue, false
	}
	traits := probe.Describe(ctx, e.conn, name)
	queue = management.Queue{Type: amqp.QueueTypeClassic, AutoDelete: traits.AutoDelete, Arguments: management.Table{}}
	if traits.Quorum {
		queue.Type = amqp.QueueTypeQuorum
	}
	if traits.DeliveryLimit != nil {
		queue.Arguments["x-delivery-limit"] = *traits.DeliveryLimit
	}
	return queue, false
}

// deliveryLimit returns the redeliveries after which a queue discards a message, if it could come to that.
func deliveryLimit(queue management.Queue, modern bool) (limit int64, risky bool) {
	if queue.Type != amqp.QueueTypeQuorum || queue.Arguments["x-dead-letter-exchange"] != nil || queue.EffectivePolicy["dead-letter-exchange"] != nil {
		return 0, false
	}
	var limits []int64
	for _, setting := range []any{queue.Arguments["x-delivery-limit"], queue.EffectivePolicy["delivery-limit"]} {
		switch n, set := setting.(int64); {
		case set && n < 0 && modern: // none; before 4.0 it means that no redelivery is allowed
			limits = append(limits, safeDeliveryLimit)
		case set:
			limits = append(limits, max(n, 0))
		}
	}
	if limits == nil {
		return defaultDeliveryLimit, modern
	}
	return slices.Min(limits), slices.Min(limits) < safeDeliveryLimit
}
