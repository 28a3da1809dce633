package engine

import (
	"cmp"
	"slices"
	"time"
)

// This file finds a poison message: one that makes the destination end the connection. A broker that
// fails for all messages looks the same, so a message is blamed only once the destination is seen to work.
// The suspect is sent alone. After two such failures another message is sent ahead of it, as a canary, and
// the suspect is blamed if it then ends the very connection on which the canary was confirmed.

// suspectAfter is more than one, so that a broker that fails once, as when it stops, reorders nothing.
const suspectAfter = 2

// poisonSearch is a lane's state in the search for a poison message.
type poisonSearch struct {
	confirmed  bool // the present connection has confirmed a message
	wantCanary bool // the next message to go is not the oldest
	prefetch   int  // enough to get a canary from the source while the lane holds only suspects; otherwise 0
}

// onSuspectedPoison handles a connection that may have ended over a message in flight. It reports whether to
// connect again without delay.
func (p *pipeline) onSuspectedPoison(now time.Time, l *lane, s *SuspectedPoison) (retryNow bool) {
	if l.burst = 1; l.inflight.Len() != 1 {
		return l.inflight.Len() > 1
	}
	e, isCanary := l.inflight.At(0), l.hasOlder(l.inflight.At(0))
	if e.crashes++; e.crashes >= suspectAfter && s.Corroborated || e.crashes > suspectAfter && l.poison.confirmed {
		e.resent = true // other queues on the exchange may have taken it
		p.onOutcomes(now, l, []Outcome{s.Outcome})
		return true
	}
	if e.crashes < suspectAfter || isCanary {
		return false
	}
	if l.onlySuspects() {
		p.requestCanary(l)
	}
	// Reconnect at once: if the destination recovers before the canary is sent, the canary overtakes a good message.
	l.poison.wantCanary = l.unsent() > 0
	return l.poison.wantCanary
}

// requestCanary asks the source for one more message, for a lane that has only suspects. The wait for a
// binding stands still while a lane has work, so the message that waits there and was tried longest ago is sent too.
func (p *pipeline) requestCanary(l *lane) {
	l.poison.prefetch = min(p.held+1, p.config.MaxPrefetch)
	w := &p.bindingWait
	free := slices.DeleteFunc(slices.Clone(w.kept), func(e *entry) bool {
		own := p.laneOf(e.message)
		return own != l && own.len() > 0
	})
	if len(free) > 0 && l != p.parking {
		next := slices.MinFunc(free, byLastTry)
		w.kept = slices.DeleteFunc(w.kept, func(e *entry) bool { return e == next })
		p.laneOf(next.message).putBack(next)
	}
}

// isolatingSuspect reports whether a suspect is in flight, or is the next to go.
func (l *lane) isolatingSuspect() bool {
	if l.inflight.Len() > 0 && l.inflight.At(0).crashes > 0 {
		return true
	}
	l.sort()
	return len(l.resend) > 0 && l.resend[0].crashes > 0
}

// onlySuspects reports whether each of the unsent messages, if there are any, has failed.
func (l *lane) onlySuspects() bool {
	return l.waiting.Len() == 0 && !slices.ContainsFunc(l.resend, func(e *entry) bool { return e.crashes == 0 })
}

func (l *lane) hasOlder(e *entry) bool {
	l.sort()
	return len(l.resend) > 0 && l.resend[0].tag < e.tag
}

// takeCanary removes an unsent message, of which there must be one. It picks the oldest that was never
// suspected or returned, which overtakes only suspects. Failing that the messages take turns, so that a
// few poison ones cannot block the rest.
func (l *lane) takeCanary() *entry {
	l.poison.wantCanary = false
	i := slices.IndexFunc(l.resend, func(e *entry) bool { return e.crashes == 0 && !e.routing.returned })
	switch {
	case i < 0 && l.waiting.Len() > 0:
		return l.waiting.Pop()
	case i < 0:
		i = slices.Index(l.resend, slices.MinFunc(l.resend, byLastTry))
	}
	next := l.resend[i]
	l.resend = slices.Delete(l.resend, i, i+1)
	return next
}

func byLastTry(a, b *entry) int {
	return cmp.Or(a.ticket.SentAt().Compare(b.ticket.SentAt()), a.crashes-b.crashes, byTag(a, b))
}

// clearSuspects notes a confirm. A confirmed suspect shows that the destination was at fault, and clears the others.
func (l *lane) clearSuspects(confirmed *entry) {
	if l.poison.confirmed, l.poison.prefetch = true, 0; confirmed.crashes >= suspectAfter {
		for _, e := range l.resend {
			e.crashes = 0
		}
	}
}
