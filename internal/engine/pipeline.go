package engine

import (
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// parkWindow bounds the unconfirmed messages on the parking connection.
const parkWindow = 256

// pipeline is the path of the messages of one feed, from delivery to ack. It starts nothing and
// never blocks: the session's goroutines call it with the link's lock held, and pass the time.
type pipeline struct {
	config    config.Link
	inspector Inspector
	log       *Log
	meter     *Meter
	auditor   Auditor
	traffic   *traffic

	feed    Feed
	brokers Brokers
	acks    ackTracker
	lanes   []*lane
	parking *lane
	seed    maphash.Seed

	limit       limitGuard
	bindingWait bindingWait
	stamper     stamper

	held       int // messages in memory, wherever they are on the path
	heldBytes  int64
	released   int  // the cost of what was finished since the last Feed.Release
	progressed bool // a message has been finished since the last tick
	finished   bool // some message has been forwarded, parked or dropped
	parked     bool // some message has been parked
	stopping   bool // the link is shutting down
	closing    bool // nothing more is to be sent
}

func newPipeline(spec Spec, traffic *traffic, feed Feed) *pipeline {
	p := &pipeline{
		config:      spec.Link,
		inspector:   spec.Inspector,
		log:         spec.Log,
		meter:       spec.Log.meter,
		auditor:     spec.Auditor,
		traffic:     traffic,
		feed:        feed,
		brokers:     Brokers{Source: feed.Broker()},
		acks:        ackTracker{source: feed},
		parking:     newLane(spec.Link.ReconnectDelay),
		seed:        maphash.MakeSeed(),
		bindingWait: bindingWait{keys: map[string]bool{}},
	}
	for range spec.Link.Lanes {
		p.lanes = append(p.lanes, newLane(spec.Link.ReconnectDelay))
	}
	return p
}

// deliver takes a message from the source, and sends it down a lane unless the inspector objects.
func (p *pipeline) deliver(now time.Time, d Delivery) {
	e := &entry{
		message: d.Message, tag: d.Tag, size: d.Message.Size(), cost: d.Cost(), arrived: now, resent: d.Redelivered,
		ttl: d.TTL, onlyCopy: d.OnlyCopy, budget: d.Budget(),
	}
	if p.limit.sendAlone = p.limit.sendAlone || e.budget.sendAlone(); e.budget.parkOnFailure() {
		p.limit.atRisk++
	}
	p.acks.add(e)
	p.meter.taken.Add(1)
	p.held++
	p.heldBytes += int64(e.size)
	p.traffic.onDelivery(now, e.size, e.cost)

	verdict := Verdict{Action: config.Park, Reason: ReasonUndecodable}
	if d.Undecodable == nil {
		verdict = p.inspector.Inspect(e.message, p.brokers)
	} else {
		verdict.Detail = d.Undecodable.Error()
	}
	if verdict.Edit == nil {
		p.divert(now, e, verdict)
		p.flush()
		return
	}
	e.edit = verdict.Edit
	switch l := p.laneOf(e.message); {
	case e.budget.parkUntried() && !p.limit.confirmed && !p.limit.cannotPark:
		p.parkForLimit(now, e)
	case p.bindingWait.waiting():
		p.awaitBinding(now, e)
	default:
		if l.waiting.Push(e); p.share(l) > 0 {
			l.wake.Send()
		}
	}
}

// laneOf keeps the messages with one routing key, or one value of lane_header, in one lane.
func (p *pipeline) laneOf(m Message) *lane {
	if len(p.lanes) == 1 {
		return p.lanes[0]
	}
	key := m.Route().Key
	if p.config.LaneHeader != "" {
		key = fmt.Sprint(m.Header(p.config.LaneHeader))
	}
	return p.lanes[maphash.String(p.seed, key)%uint64(len(p.lanes))]
}

// share is how many more messages the window lets a lane send. The lanes that have work divide it equally.
func (p *pipeline) share(l *lane) int {
	if l == p.parking {
		return parkWindow - l.inflight.Len()
	}
	busy, free := 1, p.traffic.window.Size()
	for _, other := range p.lanes {
		free -= other.inflight.Len()
		if other != l && other.len() > 0 {
			busy++
		}
	}
	return min(free, (p.traffic.window.Size()+busy-1)/busy-l.inflight.Len())
}

// sourceCut returns why the feed's connection waits to resume, or nil. The broker may have lost that connection
// already, and given the lease and the held messages to another replica. To send them meanwhile would repeat
// that replica's copies with no flag.
func (p *pipeline) sourceCut() error {
	if resumer, ok := p.feed.(Resumer); ok {
		return resumer.Cut()
	}
	return nil
}

// take appends what a lane may publish now, and marks it in flight.
func (p *pipeline) take(now time.Time, l *lane, batch []*entry) []*entry {
	if p.closing || p.sourceCut() != nil {
		return batch
	}
	parking := l == p.parking
	for n := min(l.allowance(now, len(p.lanes)), p.share(l)); n > 0 && l.unsent() > 0 && (parking || p.traffic.throttle.allows(now)); {
		e := l.next()
		if _, expired := e.remaining(now); expired {
			p.expire(now, e)
			l.clearBackoffCause()
			p.flush()
			continue
		}
		l.send(now, e)
		batch, n = append(batch, e), n-1
		if parking {
			continue
		}
		e.ticket, e.routing.sentUnder = p.traffic.window.OnSend(now), p.bindingWait.verdicts
		p.traffic.throttle.charge(now, e.size)
		if p.config.ForwardedAt {
			p.stamper.stamp(now, e)
		}
		if e.resent {
			p.meter.resent.Add(1)
		}
	}
	p.ackEarly(config.NoAck, l, batch)
	return batch
}

// retryAt is when the clock alone will let a lane send, or zero if it waits for an event.
func (p *pipeline) retryAt(now time.Time, l *lane) time.Time {
	switch {
	case l.unsent() == 0:
	case l.backingOff && now.Before(l.retryAt):
		return l.retryAt
	case l != p.parking && !p.traffic.throttle.allows(now):
		return p.traffic.throttle.freeAt
	}
	return time.Time{}
}

// ackEarly acks a batch ahead of its confirms, if that is the link's mode.
func (p *pipeline) ackEarly(mode config.AckMode, l *lane, batch []*entry) {
	if p.config.AckMode != mode || l == p.parking {
		return
	}
	for _, e := range batch {
		p.acks.settle(e)
	}
	p.flush()
}

// load counts the messages in the destination's lanes.
func (p *pipeline) load() (inflight, unsent int) {
	for _, l := range p.lanes {
		inflight += l.inflight.Len()
		unsent += l.unsent()
	}
	return inflight, unsent
}

// wakeLanes has every lane with unsent messages check whether it may send.
func (p *pipeline) wakeLanes() {
	for _, l := range p.lanes {
		if l.unsent() > 0 {
			l.wake.Send()
		}
		if l.capacity.size > 0 {
			l.depthWanted.Send()
		}
	}
	if p.parking.unsent() > 0 {
		p.parking.wake.Send()
	}
}

// flowing reports whether every lane that has work is getting it done.
func (p *pipeline) flowing() bool {
	return !slices.ContainsFunc(p.lanes, (*lane).heldUp) && !p.bindingWait.waiting() && !p.parking.heldUp()
}
