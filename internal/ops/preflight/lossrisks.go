package preflight

import (
	"context"
	"fmt"
	"strings"

	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/bindings"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// checkQueue reports a queue that could itself discard the messages that a link takes from it.
func (e *linkEnd) checkQueue(ctx context.Context, name string) {
	if probe.FindQueue(ctx, e.conn, name) != nil {
		return
	}
	if delay := probe.QueueDelays(ctx, e.conn, e.network.Dialer, e.at, name).Retry; delay > 0 {
		e.warn(e.inVHost(fault.With(fmt.Errorf("queue %q hides a message that is given back for up to %v, and later ones overtake it", name, delay),
			"Keep policies with delayed-retry-type off the queue, if order matters.")))
	}
	queue := probe.Queue(ctx, e.conn, e.network.Dialer, e.at, name)
	if name == plan.For(e.link).SourceQueue {
		e.fail(e.inVHost(queue.CheckAsSource(e.link.From)))
	}
	const (
		risk  = "quorum queue %q discards a message after %d redeliveries%s; each restart in an outage spends one, and the link parks a message that nears the limit"
		raise = "Raise delivery-limit, by a policy or x-delivery-limit, to 2147483647 to keep such messages in order."
	)
	switch limit := queue.DeliveryLimit; {
	case limit != nil && queue.Detail == probe.WithPolicies:
		e.warn(e.inVHost(fault.With(fmt.Errorf(risk, name, *limit, ""), raise)))
	case limit != nil && management.Available(e.at.Cluster):
		e.warn(e.inVHost(fault.With(fmt.Errorf(risk, name, *limit, ", unless a policy says otherwise"),
			raise+" The management API did not show the queue's policy, as before RabbitMQ 4.2.5 with statistics off.")))
	case limit != nil:
		e.warn(e.inVHost(fault.With(fmt.Errorf(risk, name, *limit, ", unless a policy says otherwise"),
			raise+" With management in the file, policies are checked too.")))
	case queue.Detail == probe.TypeOnly && queue.Type != amqp091.QuorumQueue && !strings.HasPrefix(name, control.Prefix):
		e.warn(e.inVHost(fault.With(fmt.Errorf("this user cannot see whether queue %q is auto-delete", name),
			"Check once with management in the file.")))
	}
}

// checkExchange reports what the link's bindings would change for others.
func (e *linkEnd) checkExchange(ctx context.Context) {
	exchange := probe.Exchange(ctx, e.conn, e.network.Dialer, e.at)
	e.checkBindings(ctx, exchange.Type)
	switch {
	case exchange.Missing:
		e.fail(e.notExistError("exchange", e.at.Name, "Correct its name or vhost, or create it."))
	case e.link.Draining:
	case exchange.Alternate != "":
		e.warn(e.inVHost(fault.With(
			fmt.Errorf("exchange %q has the alternate exchange %q, which gets nothing that the link is bound for", e.at.Name, exchange.Alternate),
			"Narrow the link's bindings, or use `bindings: follow`. By default the link parks what the destination does not route.")))
		fallthrough
	default:
		e.fail(e.inVHost(exchange.CheckAsSource()))
	}
}

// checkDeadLettering reports a buffer whose dead letters would reach no queue.
func (e *linkEnd) checkDeadLettering(ctx context.Context) {
	name, _ := control.BufferArguments(e.link)["x-dead-letter-exchange"].(string)
	if name == "" {
		return
	}
	if e.notFound(e.conn.Exchange(ctx, name)) {
		e.fail(e.notExistError("the buffer's dead-letter exchange", name, "Create and bind it; until then the buffer discards what it would dead-letter."))
		return
	}
	api := management.New(e.network.Dialer, e.at.Cluster)
	defer api.Close()
	bindings, err := api.ExchangeBindings(ctx, e.at.VHost, name)
	if err != nil || len(bindings) > 0 {
		return
	}
	at := e.at
	if at.Name = name; probe.Exchange(ctx, e.conn, e.network.Dialer, at).Alternate == "" {
		e.fail(e.inVHost(fault.With(fmt.Errorf("the buffer's dead-letter exchange %q has no binding", name),
			"Bind a queue to it; until then the buffer discards what it would dead-letter.")))
	}
}

// checkBindings reports bindings that cannot do what the file says.
func (e *linkEnd) checkBindings(ctx context.Context, sourceType string) {
	problem, _ := bindings.Mismatch(ctx, e.network.Dialer, e.link, sourceType) // an API that fails is a finding of its own
	e.fail(e.inVHost(problem))
}
