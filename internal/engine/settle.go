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

// answer applies a publisher's outcomes to the oldest messages in flight.
func (p *pipeline) answer(now time.Time, l *lane, outcomes []Outcome) {
	if len(outcomes) == 0 {
		return
	}
	for _, outcome := range outcomes {
		p.resolve(now, l, l.inflight.Pop(), outcome)
	}
	l.dialError = nil
	l.progress.advance(now, l.publisher.Sent())
	if l != p.parking && l.heldFor != nil {
		p.rescue(now, l) // now, since a crash may come before the next tick
	}
	p.retryUnrouted(now)
	p.flush()
	p.nudgeLanes()
}

func (p *pipeline) resolve(now time.Time, l *lane, e *entry, outcome Outcome) {
	e.resent = e.resent || outcome.InDoubt
	if outcome.Result == Confirmed {
		l.vouch(e)
	}
	switch {
	case outcome.Result == Nacked:
		e.resent = true // other queues on the exchange may have taken it
		if !l.holding {
			l.room.full(now)
		}
		l.hold(now, e, errNacked)
		return
	case outcome.Result == Confirmed && l == p.parking:
		p.meter.parked[e.parkedAs].Add(1)
		p.parked = true
		p.finish(now, e)
	case outcome.Result == Confirmed:
		if l.holding && errors.Is(l.heldFor, errNacked) {
			l.room.overtaken(now)
		}
		if p.link.OnUnroutable == config.Auto {
			p.routed(e.edit.Route.Key)
		}
		p.limit.confirmed = true
		p.confirmed(now, e)
		p.finish(now, e)
	case l == p.parking:
		l.hold(now, e, fault.With(fmt.Errorf("a message cannot be parked: %s", outcome.Detail),
			"Raise the source's limit or the user's permissions; the message stays unacked until then."))
		return
	case outcome.Result == Refused:
		p.divert(now, e, Verdict{Action: p.link.OnRefused, Reason: ReasonRefused, Detail: outcome.Detail})
	case p.link.OnUnroutable == config.Hold:
		l.hold(now, e, fault.With(errors.New(cmp.Or(outcome.Detail, unroutable(e.edit.Route))),
			"Bind a queue for it at the destination, or change on_unroutable."))
		return
	case p.link.OnUnroutable == config.Auto:
		p.notRouted(now, l, e)
	default:
		detail := cmp.Or(outcome.Detail, unroutable(e.edit.Route))
		p.divert(now, e, Verdict{Action: p.link.OnUnroutable, Reason: ReasonUnroutable, Detail: detail})
	}
	l.succeeded()
}

func unroutable(r Route) string {
	return fmt.Sprintf("exchange %q routes key %q nowhere", r.Exchange, r.Key)
}

// refused handles a destination that gave up on some message in flight. One that was alone is the culprit.
func (p *pipeline) refused(now time.Time, l *lane, refusal *Refusal) {
	if l.inflight.Len() == 1 {
		p.answer(now, l, []Outcome{refusal.Outcome()})
		return
	}
	l.recall()
	l.burst = 1
}

// disconnected keeps what was in flight for the next connection. The source is left alone.
func (p *pipeline) disconnected(now time.Time, l *lane) {
	l.recall()
	l.publisher, l.vouched = nil, false
	if l != p.parking {
		p.window.OnReconnect(now)
		p.unrouted.reconnected(now)
		p.rescue(now, l)
	}
	p.nudgeLanes()
}

// divert takes a message off the path to the destination.
func (p *pipeline) divert(now time.Time, e *entry, v Verdict) {
	switch v.Action {
	case config.Drop:
		p.meter.dropped[v.Reason].Add(1)
		p.finish(now, e)
	case config.Reject:
		if v.Reason == ReasonRefused {
			v.Reason = ReasonRejected
		}
		p.meter.dropped[v.Reason].Add(1)
		p.ledger.dispose(e, RejectOne)
		p.finish(now, e)
	default:
		e.parkedAs = v.Reason
		e.edit = &Edit{Headers: []Header{
			{ParkedReasonHeader, string(v.Reason)}, {ParkedDetailHeader, v.Detail}, {ParkedAtHeader, now},
		}}
		p.journal.parking(now, v.Reason, v.Detail)
		p.parking.waiting.Push(e)
		p.parking.wake.Send()
	}
}

// finish lets go of a message that is confirmed and routed, safely parked, or dropped and counted.
// Ack only then: a crash before it duplicates, but never loses.
func (p *pipeline) finish(now time.Time, e *entry) {
	p.ledger.settle(e)
	p.lag.OnSettle(now)
	p.finished = true
	if e.atRisk() {
		p.limit.atRisk--
	}
	p.held--
	p.heldBytes -= int64(e.size)
	p.released += e.size
	e.message = nil // the ledger may keep the entry for a while
}

// flush tells the feed what has been settled and released.
func (p *pipeline) flush() {
	p.ledger.ackPrefix()
	if p.released > 0 {
		p.feed.Release(p.released)
		p.released = 0
	}
}
