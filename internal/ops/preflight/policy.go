package preflight

import (
	"context"
	"fmt"
	"sync"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/probe"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/queue"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// vhostPolicies reads the policies of each source vhost once, when a link first asks.
type vhostPolicies map[place]func() policy.Reading

func policiesOf(ctx context.Context, links []config.Link, network amqp091.Network) vhostPolicies {
	all := vhostPolicies{}
	for _, link := range links {
		if from := link.From.Endpoint; management.Available(from.Cluster) {
			all[placeOf(from)] = sync.OnceValue(func() policy.Reading { return policy.Read(ctx, network.Dialer, from) })
		}
	}
	return all
}

// checkPolicies names the policies that could discard from the link's own queues, which need not exist yet.
func (e *end) checkPolicies(policies vhostPolicies) {
	read := policies[placeOf(e.Endpoint)]
	if read == nil {
		return
	}
	reading := read()
	if reading.Set == nil {
		e.warn(e.placed(fmt.Errorf("policies are not checked: %w", reading.Err)))
		return
	}
	if reading.Hidden != nil {
		e.warn(e.placed(fmt.Errorf("operator policies are checked only on the queues that exist: %w", reading.Hidden)))
	}
	e.warn(e.placed(control.AssessPolicies(e.link, reading.Set, e.conn.Version()).Risk()))
}

// checkDeadLettering reports a buffer whose dead letters would reach no queue.
func (e *end) checkDeadLettering(ctx context.Context) {
	name, _ := control.BufferArguments(e.link)["x-dead-letter-exchange"].(string)
	if name == "" {
		return
	}
	if e.notFound(e.conn.Exchange(ctx, name)) {
		e.fail(e.absent("the buffer's dead-letter exchange", name, "Create and bind it; until then the buffer discards what it would dead-letter."))
		return
	}
	api := management.New(e.network.Dialer, e.Cluster)
	defer api.Close()
	bindings, err := api.ExchangeBindings(ctx, e.VHost, name)
	if err != nil || len(bindings) > 0 {
		return
	}
	at := e.Endpoint
	if at.Name = name; probe.Exchange(ctx, e.conn, e.network.Dialer, at).Alternate == "" {
		e.fail(e.placed(fault.With(fmt.Errorf("the buffer's dead-letter exchange %q has no binding", name),
			"Bind a queue to it; until then the buffer discards what it would dead-letter.")))
	}
}

// checkBindings reports bindings that cannot do what the file says.
func (e *end) checkBindings(ctx context.Context, sourceType string) {
	misfit, _ := queue.BindingMisfit(ctx, e.network.Dialer, e.link, sourceType) // an API that fails is a finding of its own
	e.fail(e.placed(misfit))
}
