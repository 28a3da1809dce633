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
	// ToExchange is set where the destination is an exchange, which routes by each message's key.
	ToExchange bool
	// SourceQueue is the queue that the link consumes. A link from a stream has none.
	SourceQueue string
	// Layout says which control queues the link has.
	Layout control.Layout
}

// For resolves a link. It asks no broker.
func For(link config.Link) Plan {
	p := Plan{Link: link, ToExchange: link.To.Kind == config.Exchange, Expands: link.From.Pattern != "" || link.From.Kind == config.SuperStream}
	switch link.From.Kind {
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
		p.SourceQueue = link.From.Name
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
	return !p.ToExchange && (declare == config.DeclareMissing || declare == config.DeclareDefault && !p.Link.OnDemand)
}

// NeedsRoute reports whether what becomes of a message may depend on the exchange and key that it was published with.
func (p Plan) NeedsRoute() bool { return p.ToExchange || p.Link.Filter != "" }
