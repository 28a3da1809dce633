// Package plan resolves a link of the file: which links it stands for, and which source, destination
// and policies each of them runs with. It decides what follows from a link's kind, so that the packages
// below it need not ask, and the running bridge and the one-off commands agree.
package plan

import (
	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
)

// Plan is a link with the decisions that follow from the kinds of its two ends.
type Plan struct {
	Link config.Link

	// Expands is set for a pattern or a super stream. Such a link does not run itself: its members do.
	Expands bool
	// Buffered is set where the source is an exchange, so that the link consumes a buffer of its own.
	Buffered bool
	// FromStream is set where the source is read over the stream protocol.
	FromStream bool
	// Mirror is set where the destination is written over the stream protocol as well.
	Mirror bool
	// FromAMQP10 and ToAMQP10 are set for an end that is read or written over AMQP 1.0.
	FromAMQP10, ToAMQP10 bool
	// FromAddress and ToAddress are set for an end that knows no other protocol. The control queues are then at the other end.
	FromAddress, ToAddress bool
	// ToExchange is set where the destination is an exchange, which routes by each message's key.
	ToExchange bool
	// SourceQueue is the queue that the link consumes. A link from a stream or an address has none.
	SourceQueue string
	// Layout says which control queues the link has.
	Layout control.Layout
}

// For resolves a link. It asks no broker.
func For(link config.Link) Plan {
	p := Plan{Link: link, ToExchange: link.To.Kind == config.Exchange, Expands: link.From.Pattern != "" || link.From.Kind == config.SuperStream}
	p.ToAddress = link.To.Kind == config.AMQP10Address
	p.ToAMQP10 = p.ToAddress || link.To.Protocol == config.AMQP10
	switch link.From.Kind {
	case config.AMQP10Address:
		p.FromAddress, p.FromAMQP10, p.Layout = true, true, control.Layout{Active: true}
	case config.Exchange:
		p.Layout = control.Layout{Buffered: true}
		p.Buffered, p.SourceQueue = true, control.BufferQueue(link.Name)
	case config.Stream, config.SuperStream:
		p.FromStream, p.Mirror = true, link.To.Kind == link.From.Kind
		if !p.Expands { // a super stream's control queues are those of its partitions
			p.Layout = control.Layout{FromStream: true, Origin: !p.Mirror, Active: link.Ordered}
		}
	default:
		p.Layout = control.Layout{Active: !link.Ordered || link.OnDemand}
		p.SourceQueue, p.FromAMQP10 = link.From.Name, link.From.Protocol == config.AMQP10
	}
	return p
}

// OwnQueues returns the queues that the link declares for itself at its source, where it may.
func (p Plan) OwnQueues() []string { return p.Layout.OwnQueues(p.Link) }

// Stream returns the link as the stream package takes it.
func (p Plan) Stream() stream.Link {
	return stream.Link{Config: p.Link, Partitioned: p.Link.From.Kind == config.SuperStream, Mirrored: p.Mirror}
}

// DeclaresDestination reports whether the link declares its destination queue or stream if that is missing.
func (p Plan) DeclaresDestination() bool {
	declare := p.Link.To.Declare
	return !p.ToExchange && !p.ToAddress && (declare == config.DeclareMissing || declare == config.DeclareDefault && !p.Link.OnDemand)
}

// NeedsRoute reports whether what becomes of a message may depend on the exchange and key that it was published with.
func (p Plan) NeedsRoute() bool { return p.ToExchange || p.Link.Filter != "" }

// HearsEvents reports whether the link listens to its destination's event exchange, where it may. That
// takes a queue, so a link that is to declare nothing there listens only if the file asks for the events.
func (p Plan) HearsEvents() bool {
	to, events := p.Link.To, p.Link.To.Cluster.Events
	return p.Link.From.FollowBindings && !p.Link.Draining && !events.Off && (events.VHost != "" || to.Declare != config.DeclareNothing)
}
