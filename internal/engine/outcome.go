package engine

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
)

// The headers that say why a message was parked. They are part of the parked queue's format.
const (
	ParkedReasonHeader = "x-wanbridge-parked-reason"
	ParkedDetailHeader = "x-wanbridge-parked-detail"
	ParkedAtHeader     = "x-wanbridge-parked-at"
)

var errNacked = fault.With(
	errors.New("a queue is full or unavailable, and refuses messages"),
	"Drain the queue, raise its length limit or restore its nodes; the link retries by itself.")

// onOutcomes applies a publisher's outcomes to the oldest messages in flight.
func (p *pipeline) onOutcomes(now time.Time, l *lane, outcomes []Outcome) {
	if len(outcomes) == 0 {
		return
	}
	for _, outcome := range outcomes {
		p.applyOutcome(now, l, l.inflight.Pop(), outcome)
	}
	l.dialError = nil
	l.stall.advance(now, l.publisher.Sent())
	if l != p.parking && l.backoffCause != nil {
		p.parkAtRisk(now, l) // now, since a crash may come before the next tick
	}
	p.probeBindings(now)
	p.flush()
	p.wakeLanes()
}

func (p *pipeline) applyOutcome(now time.Time, l *lane, e *entry, outcome Outcome) {
	e.resent = e.resent || outcome.InDoubt
	if outcome.Result == Confirmed {
		l.clearSuspects(e)
	}
	switch {
	case outcome.Result == Nacked:
		e.resent = true // other queues on the exchange may have taken it
		if !l.backingOff {
			l.capacity.onNack(now)
		}
		l.retryLater(now, e, errNacked)
		return
	case outcome.Result == Confirmed && l == p.parking:
		p.countPark(now, e)
		p.parked = true
		p.finish(now, e)
	case outcome.Result == Confirmed:
		if l.backingOff && errors.Is(l.backoffCause, errNacked) {
			l.capacity.onReorder(now)
		}
		if p.config.OnUnroutable == config.Auto {
			p.onRouted(e.edit.Route.Key)
		}
		p.limit.confirmed = true
		p.traffic.window.OnConfirm(now, e.ticket, e.size)
		p.countForward(now, e)
		p.finish(now, e)
	case l == p.parking:
		l.retryLater(now, e, fault.With(fmt.Errorf("a message cannot be parked: %s", outcome.Detail),
			"Raise the source's limit or the user's permissions; the message stays unacked until then."))
		return
	case outcome.Result == Refused:
		p.divert(now, e, Verdict{Action: p.config.OnRefused, Reason: ReasonRefused, Detail: outcome.Detail})
	case p.config.OnUnroutable == config.Hold:
		l.retryLater(now, e, fault.With(errors.New(cmp.Or(outcome.Detail, unroutable(e.edit.Route))),
			"Bind a queue for it at the destination, or change on_unroutable."))
		return
	case p.config.OnUnroutable == config.Auto:
		p.onReturned(now, l, e)
	default:
		detail := cmp.Or(outcome.Detail, unroutable(e.edit.Route))
		p.divert(now, e, Verdict{Action: p.config.OnUnroutable, Reason: ReasonUnroutable, Detail: detail})
	}
	l.succeeded()
}

func unroutable(r Route) string {
	return fmt.Sprintf("exchange %q routes key %q nowhere", r.Exchange, r.Key)
}

// onRefusal handles a destination that gave up on some message in flight. One that was alone is the culprit.
func (p *pipeline) onRefusal(now time.Time, l *lane, refusal *Refusal) {
	if l.inflight.Len() == 1 {
		p.onOutcomes(now, l, []Outcome{refusal.Outcome()})
		return
	}
	l.resendInflight()
	l.burst = 1
}

// onDisconnect keeps what was in flight for the next connection. The source is left alone.
func (p *pipeline) onDisconnect(now time.Time, l *lane) {
	l.resendInflight()
	l.publisher, l.poison.confirmed = nil, false
	if l != p.parking {
		p.traffic.window.OnReconnect(now)
		p.bindingWait.reconnected(now)
		p.parkAtRisk(now, l)
	}
	p.wakeLanes()
}

// divert drops, rejects or parks a message instead of forwarding it.
func (p *pipeline) divert(now time.Time, e *entry, v Verdict) {
	switch v.Action {
	case config.Drop:
		p.countDrop(now, e, v.Reason)
		p.finish(now, e)
	case config.Reject:
		if v.Reason == ReasonRefused {
			v.Reason = ReasonRejected
		}
		p.countDrop(now, e, v.Reason)
		p.acks.settleAlone(e, RejectOne)
		p.finish(now, e)
	default:
		e.parkedAs = v.Reason
		e.edit = &Edit{Headers: []Header{
			{ParkedReasonHeader, string(v.Reason)}, {ParkedDetailHeader, v.Detail}, {ParkedAtHeader, now},
		}}
		p.log.logPark(now, v.Reason, v.Detail)
		p.parking.waiting.Push(e)
		p.parking.wake.Send()
	}
}

// finish lets go of a message that is confirmed and routed, safely parked, or dropped and counted.
// Ack only then: a crash before it duplicates, but never loses.
func (p *pipeline) finish(now time.Time, e *entry) {
	p.acks.settle(e)
	p.traffic.lag.OnSettle(now)
	p.finished, p.progressed = true, true
	if e.budget.parkOnFailure() {
		p.limit.atRisk--
	}
	p.held--
	p.heldBytes -= int64(e.size)
	p.released += e.cost
	e.message = nil // the ack tracker may keep the entry for a while
}

// flush tells the feed what has been settled and released.
func (p *pipeline) flush() {
	p.acks.ackPrefix()
	if p.released > 0 {
		p.feed.Release(p.released)
		p.released = 0
	}
}
