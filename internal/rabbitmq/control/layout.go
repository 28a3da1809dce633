package control

import "github.com/wanbridge/wanbridge/bridge/config"

// layout says which of the control queues a link has.
type layout struct {
	fromStream bool
	buffered   bool // the source is an exchange, so there are a buffer and its record of bindings
	origin     bool // the source is a stream, and the destination cannot record which one
	// active says that the link consumes its ActiveQueue, since nothing else would show that it runs: it does not
	// always show among its source's consumers, or it takes no lease.
	active bool
}

// layoutOf is the one place in this package that decides by a link's kind.
func layoutOf(link config.Link) layout {
	l := layout{fromStream: link.From.Kind == config.Stream, buffered: link.From.Kind == config.Exchange}
	l.origin = l.fromStream && link.To.Kind != config.Stream && link.To.Kind != config.SuperStream
	l.active = link.Ordered && (l.fromStream || link.OnDemand) || !link.Ordered && link.From.Kind == config.Queue
	return l
}

// SourceQueue is the queue that a queue or exchange link consumes.
func SourceQueue(link config.Link) string {
	if layoutOf(link).buffered {
		return BufferQueue(link.Name)
	}
	return link.From.Name
}

// OwnQueues are the queues that a link needs to declare for itself at its source, where it may.
func OwnQueues(link config.Link) []string {
	l, queues := layoutOf(link), []string{ParkedQueue(link.Name), PauseQueue(link.Name)}
	if l.buffered {
		queues = append(queues, BufferQueue(link.Name), BindingsQueue(link.Name))
	}
	if l.origin {
		queues = append(queues, OriginQueue(link.Name))
	}
	switch {
	case link.Ordered:
		queues = append(queues, LeaseQueue(link.Name), identityQueue(link))
	case l.buffered:
		queues = append(queues, BindingLeaseQueue(link.Name))
	}
	if link.Ordered && l.active {
		queues = append(queues, ActiveQueue(link.Name))
	}
	return queues
}
