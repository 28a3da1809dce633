package engine

import (
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/qos"
)

// entry is a message that the link holds.
type entry struct {
	message  Message
	tag      uint64
	size     int // the payload
	cost     int // see Delivery.Cost
	arrived  time.Time
	ttl      *time.Duration
	onlyCopy bool // see Delivery.OnlyCopy
	budget   DeliveryBudget

	edit        *Edit
	forwardEdit *Edit  // the edit for the destination, kept while the entry waits to be parked for its delivery limit
	parkedAs    Reason // set once it is on its way to the parked queue
	resent      bool
	stamped     bool // its edit has ForwardedAtHeader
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

// ttlStep is what a wait is rounded down to. A healthy link so changes no expiration, and lets one of 0 cross.
const ttlStep = 100 * time.Millisecond

// remaining returns what is left of a message's time to live, or 0 if that is unchanged. Only the time
// in the link counts: a broker does not tell how long a message waited, and a guess could discard a live one.
func (e *entry) remaining(now time.Time) (ttl time.Duration, expired bool) {
	if e.ttl == nil || e.parkedAs != "" {
		return 0, false
	}
	waited := now.Sub(e.arrived).Truncate(ttlStep)
	if waited == 0 {
		return 0, false
	}
	return *e.ttl - waited, waited >= *e.ttl
}

// overdue reports whether a message's time to live has passed.
func (e *entry) overdue(now time.Time) bool {
	_, expired := e.remaining(now)
	return expired
}

// expire rejects a message, so that the source dead-letters it like those that expired in its queue.
func (p *pipeline) expire(now time.Time, e *entry) {
	p.log.logFirstDrop(ReasonExpired, "its expiration passed before it could be sent; `expiration: keep` sends such messages")
	p.divert(now, e, Verdict{Action: config.Reject, Reason: ReasonExpired})
}
