package control

import "github.com/wanbridge/wanbridge/bridge/config"

// Layout says which of the control queues a link has.
type Layout struct {
	FromStream bool // the source is a stream
	Buffered   bool // the source is an exchange, so there are a buffer and its record of bindings
	Origin     bool // the source is a stream, and the destination cannot record which one
	// Active says that the link consumes its ActiveQueue, since nothing else would show that it runs: it does not
	// always show among its source's consumers, or it takes no lease.
	Active bool
}

// OwnQueues are the queues that a link needs to declare for itself at its source, where it may.
func (l Layout) OwnQueues(link config.Link) []string {
	queues := []string{ParkedQueue(link.Name), PauseQueue(link.Name)}
	if l.Buffered {
		queues = append(queues, BufferQueue(link.Name), BindingsQueue(link.Name))
	}
	if l.Origin {
		queues = append(queues, OriginQueue(link.Name))
	}
	switch {
	case link.Ordered:
		queues = append(queues, LeaseQueue(link.Name), identityQueue(link))
	case l.Buffered:
		queues = append(queues, BindingLeaseQueue(link.Name))
	}
	if link.Ordered && l.Active {
		queues = append(queues, ActiveQueue(link.Name))
	}
	return queues
}
