package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// limitGuard is the state with which a pipeline keeps messages short of the source's delivery limit.
type limitGuard struct {
	sendAlone  bool // a delivered message's budget has asked for that
	confirmed  bool // the destination has taken a message
	atRisk     int  // held messages that are to be parked on failure
	cannotPark bool // parking has failed, so the destination is the only way out
}

func (g limitGuard) oneAtATime() bool { return g.sendAlone && !g.confirmed }

// guardDeliveryLimit parks the messages at risk that are waiting for the destination.
func (p *pipeline) guardDeliveryLimit(now time.Time) {
	if p.limit.atRisk == 0 && !p.stopping {
		return
	}
	if p.parking.dialError != nil || p.parking.backoffCause != nil {
		p.giveUpParking()
		return
	}
	p.bindingWait.kept = slices.DeleteFunc(p.bindingWait.kept, func(e *entry) bool {
		park := p.mustPark(e)
		if park {
			p.parkForLimit(now, e)
		}
		return park
	})
	for _, l := range p.lanes {
		if l.moving() {
			continue
		}
		p.parkAtRisk(now, l)
		if l.publisher != nil && l.hasInflight(p.mustPark) && (l.suspended() || l.stall.stalled) {
			l.hangUp() // no answer will come, and the disconnect puts them back in the lane
		}
	}
}

// mustPark reports whether a message is to be parked rather than left waiting for the destination.
func (p *pipeline) mustPark(e *entry) bool {
	return !p.limit.cannotPark && (e.budget.parkOnFailure() || p.stopping && e.budget.Last())
}

// parkAtRisk parks those of a lane's unsent messages for which mustPark holds.
func (p *pipeline) parkAtRisk(now time.Time, l *lane) {
	if p.limit.atRisk > 0 || p.stopping {
		for _, e := range l.withdraw(p.mustPark) {
			p.parkForLimit(now, e)
		}
	}
}

func (p *pipeline) parkForLimit(now time.Time, e *entry) {
	e.forwardEdit = e.edit
	p.divert(now, e, Verdict{Action: config.Park, Reason: ReasonDeliveryLimit, Detail: fmt.Sprintf(
		"it had gone back to its queue %d times without crossing, and the queue may discard it after %d", e.budget.Used, e.budget.Max-1)})
}

// giveUpParking leads messages back to the destination, which is their only way out if they cannot be parked.
func (p *pipeline) giveUpParking() {
	for _, e := range p.parking.withdraw(func(e *entry) bool { return e.parkedAs == ReasonDeliveryLimit }) {
		p.limit.cannotPark = true
		e.edit, e.parkedAs = e.forwardEdit, ""
		p.laneOf(e.message).putBack(e)
	}
}
