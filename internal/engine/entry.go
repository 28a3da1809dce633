package engine

import (
	"time"

	"github.com/wanbridge/wanbridge/qos"
)

// entry is a message that the link holds.
type entry struct {
	message  Message
	tag      uint64
	size     int
	arrived  time.Time
	ttl      *time.Duration
	onlyCopy bool // see Delivery.OnlyCopy
	budget   DeliveryBudget

	edit        *Edit
	forwardEdit *Edit  // the edit for the destination, kept while the entry waits to be parked for its delivery limit
	parkedAs    Reason // set once it is on its way to the parked queue
	resent      bool
	ticket      qos.Ticket
	crashes     int // connections that ended while it alone was in flight
	routing     routingState

	settled    bool   // the source may forget it
	prev, next *entry // its place in the ackTracker, until the source is told
}

// outgoing returns the message as it is to be published now.
func (e *entry) outgoing(now time.Time) Outgoing {
	ttl, _ := e.remaining(now)
	return Outgoing{Message: e.message, Edit: e.edit, Resent: e.resent, TTL: ttl}
}
