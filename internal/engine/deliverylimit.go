package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// Each stop, crash or lost source gives back all that the link holds, and a quorum queue discards a
// message that comes back too often. The link keeps every message well short of that, in three steps.
// With RabbitMQ's default limit of 20, they begin after 4, 8 and 15 deliveries.

// deliveries is how much of the source's delivery limit a message has used.
type deliveries struct {
	count, most int
	onward      *Edit // its way to the destination, while it waits to be parked
}

// worn says to take one message at a time until the destination confirms one, which spares the others.
// Not sooner, since a quorum queue puts a message that comes back alone behind those that came back before.
func (d deliveries) worn() bool { return d.most > 0 && d.count >= max(1, d.most/5) }

// atRisk says to park the message as soon as the destination fails to take it.
func (d deliveries) atRisk() bool { return d.most > 0 && d.count >= max(1, d.most*2/5) }

// critical says to park the message untried: crash after crash has come before the destination's answer.
func (d deliveries) critical() bool { return d.most > 0 && d.count >= max(3, d.most*3/4) }

// last says that the source will discard the message if it is given back even once.
func (d deliveries) last() bool { return d.most > 0 && d.count+1 >= d.most }

// limitGuard is what a pipeline knows of the delivery limit.
type limitGuard struct {
	worn       bool // a worn message has been delivered
	confirmed  bool // the destination has taken a message
	atRisk     int  // messages held
	cannotPark bool
}

func (g limitGuard) oneAtATime() bool { return g.worn && !g.confirmed }

// guardLimit parks the messages at risk that are waiting for the destination.
func (p *pipeline) guardLimit(now time.Time) {
	if p.limit.atRisk == 0 && !p.stopping {
		return
	}
	if p.parking.dialError != nil || p.parking.heldFor != nil {
		p.giveUpParking()
		return
	}
	p.unrouted.kept = slices.DeleteFunc(p.unrouted.kept, func(e *entry) bool {
		endangered := p.endangered(e)
		if endangered {
			p.parkForLimit(now, e)
		}
		return endangered
	})
	for _, l := range p.lanes {
		if l.moving() {
			continue
		}
		p.rescue(now, l)
		if l.publisher != nil && l.sending(p.endangered) && (l.publisher.Blocked() != "" || l.progress.stalled) {
			l.hangUp() // no answer will come, and the disconnect puts them back in the lane
		}
	}
}

func (p *pipeline) endangered(e *entry) bool {
	return !p.limit.cannotPark && (e.atRisk() || p.stopping && e.last())
}

// rescue parks the endangered messages of a lane that are not in flight.
func (p *pipeline) rescue(now time.Time, l *lane) {
	if p.limit.atRisk > 0 || p.stopping {
		for _, e := range l.withdraw(p.endangered) {
			p.parkForLimit(now, e)
		}
	}
}

func (p *pipeline) parkForLimit(now time.Time, e *entry) {
	e.onward = e.edit
	p.divert(now, e, Verdict{Action: config.Park, Reason: ReasonDeliveryLimit, Detail: fmt.Sprintf(
		"it had gone back to its queue %d times without crossing, and the queue may discard it after %d", e.count, e.most-1)})
}

// giveUpParking leads messages back to the destination, which is their only way out if they cannot be parked.
func (p *pipeline) giveUpParking() {
	for _, e := range p.parking.withdraw(func(e *entry) bool { return e.parkedAs == ReasonDeliveryLimit }) {
		p.limit.cannotPark = true
		e.edit, e.parkedAs = e.onward, ""
		p.laneOf(e.message).putBack(e)
	}
}
