package engine

import (
	"context"
	"errors"
	"time"

	"github.com/wanbridge/wanbridge/internal/balance"
)

const (
	// handOverDrain is how long a link may take to deliver what it holds before its hand-over is called off.
	handOverDrain = 10 * time.Second
	// takeoverGrace is how long a standby that has taken the lease may connect before that counts as failing.
	takeoverGrace = 10 * time.Second
	// strandedShown is how long a link stays down in a replica that has given it up for that. It outlasts a scrape
	// interval, or an alert could find every replica on standby, and resolve.
	strandedShown = time.Minute
)

var errHandedOver = errors.New("the link was handed over")

// handOver is what a link knows of giving its lease to another replica.
type handOver struct {
	offered    bool      // the lease is given up, and the source has not said who has it now
	stranded   Condition // why it was given up, if the destination was out of reach
	strandedAt time.Time
}

// Standing says whether this replica holds the link's lease, and could hand it over.
func (l *Link) Standing() balance.Standing {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.standing(time.Now())
}

func (l *Link) standing(now time.Time) balance.Standing {
	s := l.session
	switch {
	case l.handOver.offered:
		return balance.Offered
	case s == nil:
		return balance.Elsewhere
	case s.leaving:
		return balance.Leaving
	case s.pipe.closing || s.pipe.stopping || s.pipe.config.Draining || l.sample.Paused:
		return balance.Fixed
	case !s.destinationSeen && s.pipe.lanes[0].dialError != nil:
		return balance.Stranded
	}
	if feed, ok := s.pipe.feed.(Pinner); ok && feed.Pinned() {
		return balance.Fixed
	}
	if state := l.assess(now).State; state == Running || state == Throttled {
		return balance.Movable
	}
	return balance.Fixed
}

// HandOver has the link give up its lease, if its standing allows that. It does not block.
func (l *Link) HandOver() {
	l.update(func(now time.Time) {
		if standing := l.standing(now); standing == balance.Movable || standing == balance.Stranded {
			l.session.leaving = true
			l.session.leave.Send()
		}
	})
}

// handOver ends the session once it holds nothing. Unlike a stop, it never gives a message back, which would count
// as a delivery, and never leaves one unconfirmed, which would repeat it: the link rather goes on consuming.
func (s *session) handOver(ctx context.Context) {
	empty := func() bool { return s.pipe.held == 0 && !s.consuming }
	s.await(ctx, handOverDrain, func() bool { return empty() || s.pipe.closing })
	s.link.update(func(time.Time) {
		switch {
		case ctx.Err() != nil: // a stop follows
		case empty():
			s.pipe.acks.ackOutOfOrder()
			s.end(errHandedOver)
		default:
			s.leaving = false
		}
	})
}

// offer notes that a session has ended in a hand-over. The lock is held.
func (l *Link) offer(now time.Time, s *session) {
	l.handOver.offered = true
	l.spec.Log.meter.handOvers.Add(1)
	if !s.destinationSeen {
		l.handOver.stranded, l.handOver.strandedAt = l.condition, now
	}
}

// standbyCondition describes a link whose lease this replica does not hold.
func (h handOver) standbyCondition(now time.Time) Condition {
	switch {
	case now.Sub(h.strandedAt) < strandedShown:
		return h.stranded
	case h.offered:
		return Condition{State: Standby, Reason: "handing the link over to another replica"}
	}
	return Condition{State: Standby, Reason: ErrStandby.Error()}
}

// takingOver reports whether a former standby is still getting ready: connecting to the destination, or checking its bindings.
func (s *session) takingOver(now time.Time, c Condition) bool {
	return s.wasStandby && c.State == Connecting && now.Sub(s.opened) < takeoverGrace
}
