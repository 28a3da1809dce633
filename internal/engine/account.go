package engine

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// Every message that a link takes is in flight until it is forwarded, dropped, parked or returned. Each of these
// counts changes under the link's lock, together with the number in flight, so every Snapshot adds up.

// abandon accounts for the messages that are still held when a feed has ended. The source takes them back,
// except those that an early ack_mode has told it to forget.
func (p *pipeline) abandon(now time.Time) {
	unacked := map[*entry]bool{}
	for e := p.acks.head; e != nil; e = e.next {
		if e.settled {
			unacked[e] = true
		}
	}
	for _, e := range p.heldEntries() {
		if e.settled && !unacked[e] {
			p.countDrop(now, e, ReasonUnconfirmed)
		} else {
			p.meter.returned.Add(1)
		}
	}
}

// heldEntries lists the messages in memory, wherever they are on the path.
func (p *pipeline) heldEntries() []*entry {
	held := slices.Clone(p.bindingWait.kept)
	for _, l := range append(slices.Clone(p.lanes), p.parking) {
		held = append(held, l.resend...)
		for i := range l.inflight.Len() {
			held = append(held, l.inflight.At(i))
		}
		for i := range l.waiting.Len() {
			held = append(held, l.waiting.At(i))
		}
	}
	return held
}

func (p *pipeline) countForward(now time.Time, e *entry) {
	p.meter.onForwarded(e.size, now.Sub(e.ticket.SentAt()))
	p.audit(now, e, Forwarded, "")
}

func (p *pipeline) countDrop(now time.Time, e *entry, reason Reason) {
	p.meter.dropped.add(reason)
	p.audit(now, e, Dropped, reason)
}

func (p *pipeline) countPark(now time.Time, e *entry) {
	p.meter.parked.add(e.parkedAs)
	p.meter.stillParked.add(e.parkedAs)
	p.audit(now, e, Parked, e.parkedAs)
}

// UnknownReason stands for the reasons of the parked messages that a link has not itself seen go into the queue and stay.
const UnknownReason = "unknown"

// staleSamples outlast the time by which the depth of the parked queue can trail the link's own count.
const staleSamples = 5

// parkedContents knows why the messages in the parked queue are there, without reading the queue, which would
// count as their delivery. It counts what the link parks, and forgets it all once any message has left.
type parkedContents struct {
	mu      sync.Mutex
	reasons map[string]int64
	known   int // the sum of reasons
	depth   int // at the last sample
	short   int // samples in a row at which the depth stood still below known
}

func (c *parkedContents) add(reason Reason) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reasons == nil {
		c.reasons = map[string]int64{}
	}
	c.reasons[string(reason)]++
	c.known++
}

func (c *parkedContents) onSample(depth int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.short++; depth != c.depth || depth >= c.known {
		c.short = 0
	}
	if depth < c.depth || c.short >= staleSamples {
		c.reasons, c.known = nil, 0
	}
	c.depth = depth
}

// read returns the counts by reason for a queue of some depth. They may be a moment ahead of it.
func (c *parkedContents) read(depth int) map[string]int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if depth == 0 {
		return nil
	}
	reasons := map[string]int64{}
	maps.Copy(reasons, c.reasons)
	if depth > c.known {
		reasons[UnknownReason] = int64(depth - c.known)
	}
	return reasons
}
