package engine

import (
	"cmp"
	"slices"
	"time"
)

// This file finds the message over which a destination ends the connection. A broker that fails for all
// messages looks the same, so a message is blamed only against evidence that the destination works.
// The suspect goes alone. After two such failures another message goes ahead of it, as a witness, and
// the suspect is blamed if it then ends the very connection on which the witness was confirmed.

// suspectAfter is more than one, so that a broker that fails once, as when it stops, reorders nothing.
const suspectAfter = 2

// trial is a lane's part in the search.
type trial struct {
	vouched     bool // the present connection has confirmed a message
	wantWitness bool // the next message to go is not the oldest
	prefetch    int  // what it takes to get a witness from the source, while all that the lane has are suspects
}

// failed handles a connection that may have ended over a message in flight. It reports whether to
// connect again without delay.
func (p *pipeline) failed(now time.Time, l *lane, s *Suspicion) (hurry bool) {
	if l.burst = 1; l.inflight.Len() != 1 {
		return l.inflight.Len() > 1
	}
	e, witness := l.inflight.At(0), l.hasOlder(l.inflight.At(0))
	if e.failures++; e.failures >= suspectAfter && s.Corroborated || e.failures > suspectAfter && l.vouched {
		e.resent = true // other queues on the exchange may have taken it
		p.answer(now, l, []Outcome{s.Outcome})
		return true
	}
	if e.failures < suspectAfter || witness {
		return false
	}
	if l.onlySuspects() {
		p.seekWitness(l)
	}
	// A destination that heals just before a witness is sent lets it overtake, so that moment is kept short.
	l.wantWitness = l.unsent() > 0
	return l.wantWitness
}

// seekWitness is for a lane that has only suspects. It asks the source for one more message. The wait for
// a binding does not go on while a lane has work, so it also lets go the kept message that was tried longest ago.
func (p *pipeline) seekWitness(l *lane) {
	l.prefetch = min(p.held+1, p.link.MaxPrefetch)
	u := &p.unrouted
	free := slices.DeleteFunc(slices.Clone(u.kept), func(e *entry) bool {
		own := p.laneOf(e.message)
		return own != l && own.len() > 0
	})
	if len(free) > 0 && l != p.parking {
		next := slices.MinFunc(free, byLastTry)
		u.kept = slices.DeleteFunc(u.kept, func(e *entry) bool { return e == next })
		p.laneOf(next.message).putBack(next)
	}
}

// onTrial reports whether a suspect is in flight, or is the next to go.
func (l *lane) onTrial() bool {
	if l.inflight.Len() > 0 && l.inflight.At(0).failures > 0 {
		return true
	}
	l.sort()
	return len(l.again) > 0 && l.again[0].failures > 0
}

// onlySuspects reports whether each of the unsent messages, if there are any, has failed.
func (l *lane) onlySuspects() bool {
	return l.waiting.Len() == 0 && !slices.ContainsFunc(l.again, func(e *entry) bool { return e.failures == 0 })
}

func (l *lane) hasOlder(e *entry) bool {
	l.sort()
	return len(l.again) > 0 && l.again[0].tag < e.tag
}

// takeWitness removes an unsent message, of which there must be one. It is the oldest with nothing against
// it, which overtakes only suspects. If there is none they take turns, so that no few keep the others back.
func (l *lane) takeWitness() *entry {
	l.wantWitness = false
	i := slices.IndexFunc(l.again, func(e *entry) bool { return e.failures == 0 && !e.returned })
	switch {
	case i < 0 && l.waiting.Len() > 0:
		return l.waiting.Pop()
	case i < 0:
		i = slices.Index(l.again, slices.MinFunc(l.again, byLastTry))
	}
	next := l.again[i]
	l.again = slices.Delete(l.again, i, i+1)
	return next
}

func byLastTry(a, b *entry) int {
	return cmp.Or(a.ticket.SentAt().Compare(b.ticket.SentAt()), a.failures-b.failures, byTag(a, b))
}

// vouch notes a confirm. That of a suspect shows that the fault was the destination's, and clears the others.
func (l *lane) vouch(confirmed *entry) {
	if l.vouched, l.prefetch = true, 0; confirmed.failures >= suspectAfter {
		for _, e := range l.again {
			e.failures = 0
		}
	}
}
