package config

import (
	"cmp"

	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// Protocol is what is spoken to a cluster or at one end of a link. The zero value is RabbitMQ's own choice:
// AMQP 0-9-1, or the stream protocol for a stream.
type Protocol string

// AMQP10 is AMQP 1.0. A cluster with this protocol need not be RabbitMQ, and is spoken to in no other.
const AMQP10 Protocol = "amqp10"

// ControlEnd returns the end whose vhost has the link's own queues: its lease, its pause and its parked messages.
// That is the source, unless the source is an AMQP 1.0 address.
func (l Link) ControlEnd() Endpoint {
	if l.From.Kind == AMQP10Address {
		return l.To.Endpoint
	}
	return l.From.Endpoint
}

// checkProtocol reports the keys of a cluster that its protocol has no use for.
func (c *clusterEntry) checkProtocol() {
	if c.public.protocol != AMQP10 {
		if at := c.at.Get("hostname"); at != nil && !c.at.Get("protocol").Failed() {
			at.Errorf("applies only to a cluster with protocol: amqp10; remove it")
		}
		return
	}
	for _, key := range []string{"management", "stream_uri", "reports"} {
		if at := cmp.Or(c.at.Get(key), c.at.Get("local").Get(key)); at != nil {
			at.Errorf("applies only to RabbitMQ, and this cluster has protocol: amqp10; remove one of the two")
		}
	}
	if c.public.vhost != "" {
		c.at.Get("uri").Errorf("AMQP 1.0 has no vhost; remove the path, and if the broker is RabbitMQ write hostname: vhost:NAME")
	}
}

// checkProtocols reports the ends of a link that do not go with their clusters' protocols.
func (l *parsedLink) checkProtocols() {
	from, to := l.at.Get("from"), l.at.Nearest("to")
	if l.From.Cluster.Protocol == AMQP10 && l.To.Cluster.Protocol == AMQP10 {
		to.Errorf("one end must be RabbitMQ, which keeps the link's lease and parked messages; remove protocol from that cluster, and write protocol: amqp10 in its end of the link")
		return
	}
	l.From.checkKind(from)
	l.To.checkKind(to)
	if at := from.Get("protocol"); at != nil && l.From.Kind != Queue && l.From.Kind != AMQP10Address {
		at.Errorf("only a queue can be read over AMQP 1.0; remove it")
	}
	switch at := to.Get("protocol"); {
	case at == nil:
	case l.To.Kind.isStream():
		at.Errorf("a stream is written over the stream protocol; remove it, or name the stream as a queue")
	case l.To.Kind == Exchange && (l.To.RoutingKey == nil || l.To.KeepExchange || l.To.Name == ""):
		at.Errorf("an AMQP 1.0 link leads to one named exchange with one key; give exchange and routing_key, or remove it")
	}
	if l.To.Protocol == AMQP10 && l.From.Kind == SuperStream {
		to.Errorf("a super stream cannot be sent over AMQP 1.0; link each partition as a stream")
	}
	if l.OnDemand && (l.From.Protocol == AMQP10 || l.To.Protocol == AMQP10) {
		l.at.Nearest("on_demand").Errorf("demand is known only over AMQP 0-9-1; remove on_demand or protocol")
	}
	if at := l.at.Get("renamed_from"); at != nil && l.From.Kind == AMQP10Address {
		at.Errorf("a link from an address takes nothing over; replay the former link's parked messages, and remove this key")
	}
}

func (e Endpoint) checkKind(at *yamldoc.Value) {
	switch onlyAMQP10 := e.Cluster.Protocol == AMQP10; {
	case onlyAMQP10 && e.Kind != AMQP10Address:
		at.Nearest(string(e.Kind)).Errorf("the cluster %s has protocol: amqp10, which knows only addresses; write address: NAME", e.Cluster.Name)
	case !onlyAMQP10 && e.Kind == AMQP10Address:
		at.Nearest("address").Errorf("the cluster %s has queues and exchanges; name one here, or give the cluster protocol: amqp10", e.Cluster.Name)
	}
}

// checkAMQP10Keys reports the keys that mean nothing at an AMQP 1.0 end, or nothing at any other.
func (e *linkEntry) checkAMQP10Keys() {
	from, to := e.at.Get("from"), e.at.Get("to")
	for at, end := range map[*yamldoc.Value]Endpoint{from: e.From.Endpoint, to: e.To.Endpoint} {
		if key := cmp.Or(at.Get("vhost"), at.Get("declare")); key != nil && end.Kind == AMQP10Address {
			key.Errorf("does not apply to an address; remove it")
		}
		if key := at.Get("capabilities"); key != nil && end.Kind != AMQP10Address {
			key.Errorf("applies only to an address; remove it")
		}
	}
	if at := from.Get("consumer_arguments"); at != nil && (e.From.Protocol == AMQP10 || e.From.Kind == AMQP10Address) {
		at.Errorf("does not apply to AMQP 1.0; remove it")
	}
	if at := to.Get("mandatory"); at != nil && e.To.Protocol == AMQP10 {
		at.Errorf("AMQP 1.0 always reports a message that is routed nowhere; remove it")
	}
}
