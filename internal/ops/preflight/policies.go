package preflight

import (
	"context"
	"fmt"
	"sync"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/policy"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// vhostPolicies reads the policies of each source vhost once, when a link first asks.
type vhostPolicies map[vhostID]func() policy.Reading

func policiesOf(ctx context.Context, links []config.Link, network amqp091.Network) vhostPolicies {
	all := vhostPolicies{}
	for _, link := range links {
		if from := link.From.Endpoint; management.Available(from.Cluster) {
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
		e.warn(e.inVHost(fmt.Errorf("policies are not checked: %w", reading.Err)))
		return
	}
	if reading.Hidden != nil {
		e.warn(e.inVHost(fmt.Errorf("operator policies are checked only on the queues that exist: %w", reading.Hidden)))
	}
	e.warn(e.inVHost(control.AssessPolicies(e.link, plan.For(e.link).Layout, reading.Set, e.conn.Version()).Risk()))
}
