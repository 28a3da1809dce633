package engine

import (
	"errors"
	"math"
	"time"

	"github.com/wanbridge/wanbridge/internal/fault"
)

// Each reconnect redelivers what waits to be parked. Stop after 10, or sooner if that nears a delivery limit.
const maxParkingRestarts = 10

var errBehindParking = errors.New("consuming again, to get past messages that cannot be parked yet")

var errSourceStalled = fault.With(
	errors.New("it has messages waiting but delivers none"),
	"Poll for another consumer that is the queue's single active one, or for a queue that has lost its quorum.")

// watchLane hangs up on a destination that has stopped answering.
func (p *pipeline) watchLane(now time.Time, l *lane) {
	switch {
	case l.publisher == nil || l.inflight.Len() == 0:
	case l.publisher.Blocked() != "":
		l.stall.advance(now, l.publisher.Sent())
	case l.stall.expired(now, l.publisher.Sent(), l.inflight.At(0).size, p.config.StallTimeout):
		l.hangUp()
	}
}

// watchSource gives up on a source that delivers nothing. Reconnecting redelivers every held message,
// so it waits until the link holds none, or only messages that cannot be parked.
func (s *session) watchSource(now time.Time) {
	l, received := s.link, s.pipe.feed.Received()
	if s.pipe.parking.len() == 0 && s.pipe.parked {
		l.parkingRestarts = 0
	}
	expecting := (s.want > 0 || s.revoked != nil && !l.sample.Paused) && l.sampleError == nil
	switch {
	case s.delivered || l.sample.Ready == 0:
		l.sourceStall.advance(now, received)
	case !expecting || s.pipe.held > 0 && !s.mayRestartPastParking():
		l.sourceStall.restart(now, received)
	case !l.sourceStall.expired(now, received, math.MaxInt, s.pipe.config.StallTimeout):
	case s.pipe.held > 0:
		l.parkingRestarts++
		l.sourceStall.advance(now, received)
		s.end(errBehindParking)
	default:
		l.sourceStall.stalls = 0 // the timeout need not grow: unlike a send, a receive is counted in full
		s.end(errSourceStalled)
	}
}

// mayRestartPastParking reports whether a new feed could get past messages that wait to be parked.
// Without it the link can deadlock: a feed that has lost its consumer or set messages aside waits for them
// to be parked, while the alarm that prevents parking lasts until the source is drained.
func (s *session) mayRestartPastParking() bool {
	return s.pipe.held == s.pipe.parking.len() && !s.pipe.parking.moving() && s.pipe.finished && s.link.parkingRestarts < maxParkingRestarts &&
		s.pipe.limit.atRisk == 0 && !s.pipe.acks.head.budget.Last()
}
