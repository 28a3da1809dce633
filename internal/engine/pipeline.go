package engine

import (
	"fmt"
	"hash/maphash"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// parkWindow bounds the unconfirmed messages on the parking connection.
const parkWindow = 256

// pipeline is the path of the messages of one feed, from delivery to ack. It starts nothing and
// never blocks: the session's goroutines call it with the link's lock held, and pass the time.
type pipeline struct {
	*flow
	feed    Feed
	brokers Brokers
	ledger  ledger
	lanes   []*lane
	parking *lane
	seed    maphash.Seed

	limit    limitGuard
	unrouted unrouted

	held      int // messages in memory, wherever they are on the path
	heldBytes int64
	released  int  // bytes let go since the feed was last told
	finished  bool // some message has been let go
	parked    bool // some message has been parked
	stopping  bool // the link is shutting down
	closing   bool // nothing more is to be sent
}

func newPipeline(f *flow, feed Feed) *pipeline {
	p := &pipeline{
		flow:     f,
		feed:     feed,
		brokers:  Brokers{Source: feed.Broker()},
		ledger:   ledger{source: feed},
		parking:  newLane(f.link.ReconnectDelay),
		seed:     maphash.MakeSeed(),
		unrouted: unrouted{keys: map[string]bool{}},
	}
	for range f.link.Lanes {
		p.lanes = append(p.lanes, newLane(f.link.ReconnectDelay))
	}
	return p
}

// deliver takes a message from the source, and sends it down a lane unless the inspector objects.
func (p *pipeline) deliver(now time.Time, d Delivery) {
	e := &entry{
		message: d.Message, tag: d.Tag, size: d.Message.Size(), arrived: now, resent: d.Redelivered,
		ttl: d.TTL, onlyCopy: d.OnlyCopy, deliveries: deliveries{count: d.Count, most: d.MaxDeliveries},
	}
	if p.limit.worn = p.limit.worn || e.worn(); e.atRisk() {
		p.limit.atRisk++
	}
	p.ledger.add(e)
	p.held++
	p.heldBytes += int64(e.size)
	p.arrived(now, e.size)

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
	case e.critical() && !p.limit.confirmed && !p.limit.cannotPark:
		p.parkForLimit(now, e)
	case p.unrouted.waiting():
		p.keep(now, e)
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
	if p.link.LaneHeader != "" {
		key = fmt.Sprint(m.Header(p.link.LaneHeader))
	}
	return p.lanes[maphash.String(p.seed, key)%uint64(len(p.lanes))]
}

// share is the room that the window has for a lane. The lanes that have work divide it equally.
func (p *pipeline) share(l *lane) int {
	if l == p.parking {
		return parkWindow - l.inflight.Len()
	}
	busy, free := 1, p.window.Size()
	for _, other := range p.lanes {
		free -= other.inflight.Len()
		if other != l && other.len() > 0 {
			busy++
		}
	}
	return min(free, (p.window.Size()+busy-1)/busy-l.inflight.Len())
}

// take appends what a lane may publish now, and marks it in flight.
func (p *pipeline) take(now time.Time, l *lane, batch []*entry) []*entry {
	if p.closing {
		return batch
	}
	parking := l == p.parking
	for n := min(l.allowance(now, len(p.lanes)), p.share(l)); n > 0 && l.unsent() > 0 && (parking || p.throttle.allows(now)); {
		e := l.next()
		if _, expired := e.remaining(now); expired {
			p.expire(now, e)
			l.forgetHold()
			p.flush()
			continue
		}
		l.send(now, e)
		batch, n = append(batch, e), n-1
		if parking {
			continue
		}
		e.ticket, e.sentUnder = p.window.OnSend(now), p.unrouted.verdicts
		p.throttle.charge(now, e.size)
		if e.resent {
			p.meter.resent.Add(1)
		}
	}
	p.ackEarly(config.NoAck, l, batch)
	return batch
}

// outgoing is a message as it is to be published now.
func (e *entry) outgoing(now time.Time) Outgoing {
	ttl, _ := e.remaining(now)
	return Outgoing{Message: e.message, Edit: e.edit, Resent: e.resent, TTL: ttl}
}

// retryAt is when the clock alone will let a lane send, or zero if it waits for an event.
func (p *pipeline) retryAt(now time.Time, l *lane) time.Time {
	switch {
	case l.unsent() == 0:
	case l.holding && now.Before(l.retryAt):
		return l.retryAt
	case l != p.parking && !p.throttle.allows(now):
		return p.throttle.freeAt
	}
	return time.Time{}
}

// ackEarly acks a batch ahead of its confirms, if that is the link's mode.
func (p *pipeline) ackEarly(mode config.AckMode, l *lane, batch []*entry) {
	if p.link.AckMode != mode || l == p.parking {
		return
	}
	for _, e := range batch {
		p.ledger.settle(e)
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

func (p *pipeline) nudgeLanes() {
	for _, l := range p.lanes {
		if l.unsent() > 0 {
			l.wake.Send()
		}
		if l.room.size > 0 {
			l.look.Send()
		}
	}
	if p.parking.unsent() > 0 {
		p.parking.wake.Send()
	}
}
