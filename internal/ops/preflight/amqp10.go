package preflight

import (
	"context"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/address"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// checkAddress attaches to the end of a link that is an address, if it has one. Only that shows whether
// the address exists and is open to the user.
func checkAddress(ctx context.Context, r *report, p plan.Plan, network amqp091.Network, reached map[vhostID]bool) {
	at, try := p.Link.To.Endpoint, address.TryDestination
	if p.FromAddress {
		at, try = p.Link.From.Endpoint, address.TrySource
	}
	if at.Kind != config.AMQP10Address || !reached[vhostOf(at)] {
		return
	}
	if err := try(ctx, network, p.Link); err != nil {
		r.fail(fmt.Errorf("%s: %w", at.Cluster.Name, err))
	}
}

// checkProtocol reports a RabbitMQ that is too old for the protocol of this end. Its permissions are the same in both.
func (e *linkEnd) checkProtocol() {
	if e.at.Protocol == config.AMQP10 {
		e.fail(address.CheckVersion(e.conn.Version()))
	}
}
