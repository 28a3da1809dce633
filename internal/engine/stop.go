package engine

import (
	"context"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
)

// A stop takes at most the sum of these, well inside the 30 s that init systems allow.
const (
	drainTime   = 5 * time.Second // to send all that was prefetched, so that none of it is redelivered
	parkTime    = 3 * time.Second // to park what the source would discard if it went back
	confirmTime = 10 * time.Second
)

// stop ends the session so that nothing is duplicated: every message sent is confirmed and acked,
// and the rest go back to the source unsent. It does not wait for a destination that is not moving.
func (s *session) stop(ctx context.Context) {
	s.link.update(func(time.Time) { s.pipe.stopping = true })
	s.await(ctx, drainTime, func() bool {
		if s.pipe.held == 0 {
			return !s.consuming
		}
		// Do not wait for the consumer's cancel. Closing the channel returns the unsent messages together and
		// in order, whereas a quorum queue would put the deliveries that a cancel caught in transit ahead of them.
		return s.pipe.stuck()
	})
	s.await(ctx, parkTime, s.pipe.parkLastDeliveries)
	s.link.update(func(time.Time) { s.pipe.closing = true })
	s.await(ctx, confirmTime, func() bool {
		return !slices.ContainsFunc(s.pipe.lanes, (*lane).awaitsAnswers) && !s.pipe.parking.awaitsAnswers()
	})
	s.link.update(func(time.Time) {
		s.pipe.acks.ackOutOfOrder()
		s.end(context.Canceled)
	})
}

// parkLastDeliveries parks what must not go back to the source, and reports whether that is done or cannot be.
func (p *pipeline) parkLastDeliveries() bool {
	now, done := time.Now(), true
	p.guardDeliveryLimit(now)
	for _, l := range p.lanes {
		p.parkAtRisk(now, l)
		done = done && (l.moving() || !l.hasInflight(p.mustPark))
	}
	return done && (p.parking.unsent() == 0 || !p.parkingMoves())
}

// parkingMoves reports whether what waits to be parked can be expected to go soon.
func (p *pipeline) parkingMoves() bool {
	return p.parking.moving() || p.parking.publisher == nil && p.parking.dialError == nil
}

// stuck reports whether no lane with work is moving.
func (p *pipeline) stuck() bool {
	working := slices.ContainsFunc(p.lanes, func(l *lane) bool { return l.len() > 0 && l.moving() })
	return !working && (p.parking.len() == 0 || !p.parkingMoves())
}

func (l *lane) awaitsAnswers() bool {
	return l.inflight.Len() > 0 && !l.suspended() && !l.stall.stalled
}

// await returns once done, which is called with the lock held, or after the limit.
func (s *session) await(ctx context.Context, limit time.Duration, done func() bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for finished := false; !finished && backoff.Sleep(ctx, 5*time.Millisecond); {
		s.link.mu.Lock()
		finished = done()
		s.link.mu.Unlock()
	}
}
