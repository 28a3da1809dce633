package engine

import (
	"context"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
)

// A stop takes at most the sum of these, well inside the 30 s that init systems allow.
const (
	drainTime   = 5 * time.Second // to send all that was prefetched, which then spends no redelivery
	rescueTime  = 3 * time.Second // to park what the source would discard if it went back
	confirmTime = 10 * time.Second
)

// stop ends the session so that nothing is duplicated: every message sent is confirmed and acked,
// and the rest go back to the source unsent. It does not wait for a destination that is not moving.
func (s *session) stop(ctx context.Context) {
	s.owner.update(func(time.Time) { s.stopping = true })
	s.await(ctx, drainTime, func() bool {
		if s.held == 0 {
			return !s.consuming
		}
		// What cannot be sent goes back in one piece with the channel. A quorum queue would put
		// whatever a cancel caught on its way ahead of it.
		return s.stuck()
	})
	s.await(ctx, rescueTime, s.rescued)
	s.owner.update(func(time.Time) { s.closing = true })
	s.await(ctx, confirmTime, func() bool {
		for _, l := range s.lanes {
			if l.awaitsAnswers() {
				return false
			}
		}
		return !s.parking.awaitsAnswers()
	})
	s.owner.update(func(time.Time) {
		s.ledger.ackStragglers()
		s.end(context.Canceled)
	})
}

// rescued parks what must not go back to the source, and reports whether that is done or cannot be.
func (s *session) rescued() bool {
	now, done := time.Now(), true
	s.guardLimit(now)
	for _, l := range s.lanes {
		s.rescue(now, l)
		done = done && (l.moving() || !l.sending(s.endangered))
	}
	return done && (s.parking.unsent() == 0 || !s.parkingMoves())
}

// parkingMoves reports whether what waits to be parked can be expected to go soon.
func (s *session) parkingMoves() bool {
	return s.parking.moving() || s.parking.publisher == nil && s.parking.dialError == nil
}

// stuck reports whether no lane with work is moving.
func (s *session) stuck() bool {
	for _, l := range s.lanes {
		if l.len() > 0 && l.moving() {
			return false
		}
	}
	return s.parking.len() == 0 || !s.parkingMoves()
}

func (l *lane) awaitsAnswers() bool {
	return l.inflight.Len() > 0 && l.publisher.Blocked() == "" && !l.progress.stalled
}

// await returns once done, which is called with the lock held, or after the limit.
func (s *session) await(ctx context.Context, limit time.Duration, done func() bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for finished := false; !finished && backoff.Sleep(ctx, 5*time.Millisecond); {
		s.owner.mu.Lock()
		finished = done()
		s.owner.mu.Unlock()
	}
}
