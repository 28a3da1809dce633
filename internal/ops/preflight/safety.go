package preflight

import (
	"context"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// checkQueue reports a queue that could itself discard the messages that a link takes from it.
func (e *end) checkQueue(ctx context.Context, name string) {
	if probe.Find(ctx, e.conn, name) != nil {
		return
	}
	if delay := probe.QueueDelays(ctx, e.conn, e.network.Dialer, e.Endpoint, name).Retry; delay > 0 {
		e.warn(e.placed(fault.With(fmt.Errorf("queue %q hides a message that is given back for up to %v, and later ones overtake it", name, delay),
			"Keep policies with delayed-retry-type off the queue, if order matters.")))
	}
	queue := probe.Queue(ctx, e.conn, e.network.Dialer, e.Endpoint, name)
	if name == control.SourceQueue(e.link) {
		e.fail(e.placed(queue.Unfit(e.link.From)))
	}
	const (
		risk  = "quorum queue %q discards a message after %d redeliveries%s; each restart in an outage spends one, and the link parks a message that nears the limit"
		raise = "Raise delivery-limit, by a policy or x-delivery-limit, to 2147483647 to keep such messages in order."
	)
	switch limit := queue.DeliveryLimit; {
	case limit != nil && queue.Sight == probe.WithPolicies:
		e.warn(e.placed(fault.With(fmt.Errorf(risk, name, *limit, ""), raise)))
	case limit != nil && management.Available(e.Cluster):
		e.warn(e.placed(fault.With(fmt.Errorf(risk, name, *limit, ", unless a policy says otherwise"),
			raise+" The management API did not show the queue's policy, as before RabbitMQ 4.2.5 with statistics off.")))
	case limit != nil:
		e.warn(e.placed(fault.With(fmt.Errorf(risk, name, *limit, ", unless a policy says otherwise"),
			raise+" With management in the file, policies are checked too.")))
	case queue.Sight == probe.TypeOnly && queue.Type != amqp.QueueTypeQuorum && !strings.HasPrefix(name, control.Prefix):
		e.warn(e.placed(fault.With(fmt.Errorf("this user cannot see whether queue %q is auto-delete", name),
			"Check once with management in the file.")))
	}
}

// checkExchange reports what the link's bindings would change for others.
func (e *end) checkExchange(ctx context.Context) {
	exchange := probe.Exchange(ctx, e.conn, e.network.Dialer, e.Endpoint)
	e.checkBindings(ctx, exchange.Type)
	switch {
	case exchange.Missing:
		e.fail(e.absent("exchange", e.Name, "Correct its name or vhost, or create it."))
	case e.link.Draining:
	case exchange.Alternate != "":
		e.warn(e.placed(fault.With(
			fmt.Errorf("exchange %q has the alternate exchange %q, which gets nothing that the link is bound for", e.Name, exchange.Alternate),
			"Narrow the link's bindings, or use `bindings: follow`. By default the link parks what the destination does not route.")))
		fallthrough
	default:
		e.fail(e.placed(exchange.Unfit()))
	}
}
