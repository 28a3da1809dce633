package preflight

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/bindings"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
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
		e.warn(fault.With(fmt.Errorf("queue %q hides a message that is given back for up to %v, and later ones overtake it", name, delay),
			"Keep policies with delayed-retry-type off the queue, if order matters."))
	}
	queue := probe.Queue(ctx, e.conn, e.network.Dialer, e.at, name)
	if name == e.plan.SourceQueue {
		e.fail(queue.CheckAsSource(e.plan.Link.From))
	}
	switch {
	case queue.DeliveryLimit != nil:
		unless, remedy := ", unless a policy says otherwise", " With management in the file, policies are checked too."
		if queue.Detail == probe.WithPolicies {
			unless, remedy = "", ""
		} else if management.Available(e.at.Cluster) {
			remedy = " The management API did not show the queue's policy, as before RabbitMQ 4.2.5 with statistics off."
		}
		const risk = "quorum queue %q discards a message after %d redeliveries%s; each restart in an outage spends one, and the link parks a message that nears the limit"
		e.warn(fault.With(fmt.Errorf(risk, name, *queue.DeliveryLimit, unless),
			"Raise delivery-limit, by a policy or x-delivery-limit, to 2147483647 to keep such messages in order."+remedy))
	case queue.Detail == probe.TypeOnly && queue.Type != amqp091.QuorumQueue && !strings.HasPrefix(name, control.Prefix):
		e.warn(fault.With(fmt.Errorf("this user cannot see whether queue %q is auto-delete", name),
			"Check once with management in the file."))
	}
}

// checkExchange reports what the link's bindings would change for others.
func (e *linkEnd) checkExchange(ctx context.Context) {
	exchange := probe.Exchange(ctx, e.conn, e.network.Dialer, e.at)
	e.checkBindings(ctx, exchange.Type)
	switch {
	case exchange.Missing:
		e.fail(notExistError("exchange", e.at.Name, "Correct its name or vhost, or create it."))
	case e.plan.Link.Draining:
	case exchange.Alternate != "":
		e.warn(fault.With(
			fmt.Errorf("exchange %q has the alternate exchange %q, which gets nothing that the link is bound for", e.at.Name, exchange.Alternate),
			"Narrow the link's bindings, or use `bindings: follow`. By default the link parks what the destination does not route."))
		fallthrough
	default:
		e.fail(exchange.CheckAsSource())
	}
}

// checkDeadLettering reports a buffer whose dead letters would reach no queue.
func (e *linkEnd) checkDeadLettering(ctx context.Context) {
	name, _ := control.BufferArguments(e.plan.Link)["x-dead-letter-exchange"].(string)
	if name == "" {
		return
	}
	if e.notFound(e.conn.Exchange(ctx, name)) {
		e.fail(notExistError("the buffer's dead-letter exchange", name, "Create and bind it; until then the buffer discards what it would dead-letter."))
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
		e.fail(fault.With(fmt.Errorf("the buffer's dead-letter exchange %q has no binding", name),
			"Bind a queue to it; until then the buffer discards what it would dead-letter."))
	}
}

// checkBindings reports bindings that cannot do what the file says.
func (e *linkEnd) checkBindings(ctx context.Context, sourceType string) {
	problem, _ := bindings.Mismatch(ctx, e.network.Dialer, e.plan.Link, sourceType) // an API that fails is a finding of its own
	e.fail(problem)
}

// vhostPolicies reads the policies of each source vhost once, when a link first asks.
type vhostPolicies map[vhostID]func() policy.Reading

func policiesOf(ctx context.Context, links []config.Link, network amqp091.Network) vhostPolicies {
	all := vhostPolicies{}
	for _, link := range links {
		if from := link.ControlEnd(); management.Available(from.Cluster) {
			all[vhostOf(from)] = sync.OnceValue(func() policy.Reading { return policy.Read(ctx, network.Dialer, from) })
		}
	}
	return all
}

// checkPolicies names the policies that could discard from the link's own queues, which need not exist yet.
func (e *linkEnd) checkPolicies(policies vhostPolicies) {
	read := policies[vhostOf(e.at)]
	if read == nil {
		return
	}
	reading := read()
	if reading.Set == nil {
		e.warn(fmt.Errorf("policies are not checked: %w", reading.Err))
		return
	}
	if reading.Hidden != nil {
		e.warn(fmt.Errorf("operator policies are checked only on the queues that exist: %w", reading.Hidden))
	}
	e.warn(control.AssessPolicies(e.plan.Link, e.plan.Layout, reading.Set, e.conn.Version()).Risk())
}
