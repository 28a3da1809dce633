// Package address is the AMQP 1.0 source and destination: an address at any broker, or a queue or an exchange at RabbitMQ.
//
// Link credit is the prefetch, and the outcome `accepted` is the confirm. All else that a link needs of RabbitMQ, such as
// its lease, its parked queue and a queue's depth, still goes over AMQP 0-9-1.
package address

import (
	"context"
	"fmt"
	"net/url"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
	"github.com/wanbridge/wanbridge/internal/wire/amqp10"
)

func connector(network amqp091.Network, at config.Endpoint, link, role string, resume dial.Resume) *amqp10.Connector {
	return &amqp10.Connector{
		Dialer: network.Dialer, Cluster: at.Cluster, VHost: at.VHost, Name: network.ConnectionName(link, role), Resume: network.Resume(resume),
	}
}

// terminus names an end as its broker does. Only an exchange has a key.
func terminus(at config.Endpoint, key *string) amqp10.Terminus {
	switch {
	case at.Kind == config.AMQP10Address:
		return amqp10.Terminus{Address: at.Name, Capabilities: at.Capabilities}
	case at.Kind != config.Exchange:
		return amqp10.Terminus{Address: "/queues/" + url.PathEscape(at.Name)}
	case key == nil || *key == "":
		return amqp10.Terminus{Address: "/exchanges/" + url.PathEscape(at.Name)}
	}
	return amqp10.Terminus{Address: "/exchanges/" + url.PathEscape(at.Name) + "/" + url.PathEscape(*key)}
}

// CheckVersion fails for a RabbitMQ that has AMQP 1.0 only as a plugin, which converts every message.
func CheckVersion(rabbitMQ wire.Version) error {
	if rabbitMQ.AtLeast(4) {
		return nil
	}
	return fault.With(fmt.Errorf("AMQP 1.0 needs RabbitMQ 4.0, and the broker is %s", rabbitMQ), "Remove `protocol: amqp10` from this end of the link.")
}

// TryLogin logs in to a cluster that has the protocol amqp10.
func TryLogin(ctx context.Context, network amqp091.Network, cluster config.Cluster, role string) error {
	conn, err := connector(network, config.Endpoint{Cluster: cluster}, "", role, dial.FailFast).Connect(ctx)
	if err == nil {
		conn.Close()
	}
	return err
}

// TrySource attaches to a link's source, and takes nothing from it.
func TrySource(ctx context.Context, network amqp091.Network, link config.Link) error {
	receiver, err := connector(network, link.From.Endpoint, link.ID, "check", dial.FailFast).Receiver(ctx, terminus(link.From.Endpoint, nil), nil)
	if err != nil {
		return err
	}
	return receiver.Detach(ctx)
}

// TryDestination attaches to a link's destination, and sends nothing.
func TryDestination(ctx context.Context, network amqp091.Network, link config.Link) error {
	sender, err := connector(network, link.To.Endpoint, link.ID, "check", dial.FailFast).Sender(ctx, terminus(link.To.Endpoint, link.To.RoutingKey))
	if err == nil {
		sender.Close()
	}
	return err
}
