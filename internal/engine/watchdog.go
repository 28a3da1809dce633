package engine

import (
	"errors"
	"math"
	"time"

	"github.com/wanbridge/wanbridge/internal/fault"
)

// Each reconnect redelivers what waits to be parked. Stop after 10, or sooner if that nears a delivery limit.
const maxDetours = 10

var errBehindParking = errors.New("consuming again, to get past messages that cannot be parked yet")

var errSourceStalled = fault.With(
	errors.New("it has messages waiting but delivers none"),
	"Look for another consumer that is the queue's single active one, or for a queue that has lost its quorum.")

// watchLane hangs up on a destination that has stopped answering.
func (s *session) watchLane(now time.Time, l *lane) {
	switch {
	case l.publisher == nil || l.inflight.Len() == 0:
	case l.publisher.Blocked() != "":
		l.progress.advance(now, l.publisher.Sent())
	case l.progress.expired(now, l.publisher.Sent(), l.inflight.At(0).size, s.link.StallTimeout):
		l.hangUp()
	}
}

// watchSource gives up on a source that delivers nothing. That spends a delivery of each message that
// the link holds, so it waits until there is none, or none but some that cannot be parked.
func (s *session) watchSource(now time.Time) {
	l, received := s.owner, s.feed.Received()
	if s.parking.len() == 0 && s.parked {
		l.detours = 0
	}
	expecting := (s.want > 0 || s.revoked != nil && !l.sample.Paused) && l.sampleError == nil
	switch {
	case s.delivered || l.sample.Ready == 0:
		l.source.advance(now, received)
	case !expecting || s.held > 0 && !s.mayDetour():
		l.source.restart(now, received)
	case !l.source.expired(now, received, math.MaxInt, s.link.StallTimeout):
	case s.held > 0:
		l.detours++
		l.source.advance(now, received)
		s.end(errBehindParking)
	default:
		l.source.strikes = 0 // every byte received is counted, so none can be hiding
		s.end(errSourceStalled)
	}
}

// mayDetour reports whether a new feed could get past messages that wait to be parked. A feed that
// has timed out or shed waits for them, while the alarm that holds them up waits for the source to drain.
func (s *session) mayDetour() bool {
	return s.held == s.parking.len() && !s.parking.moving() && s.finished && s.owner.detours < maxDetours &&
		s.limit.atRisk == 0 && !s.ledger.head.last()
}
