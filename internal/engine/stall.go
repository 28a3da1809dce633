package engine

import (
	"errors"
	"math"
	"time"

	"github.com/wanbridge/wanbridge/internal/fault"
)

const (
	// idleBytes is more bytes than heartbeats and calls amount to in idlePeriod.
	idleBytes  = 512
	idlePeriod = 8 * time.Second
	// largeMessage is a message size that can hide in buffers along the path, where no count shows it moving.
	largeMessage = 64 << 10
)

// StillMoving reports whether a connection that has carried so many bytes in a period is transferring a
// message, rather than heartbeats and calls alone. Such a connection is slow, and not stalled.
func StillMoving(bytes int64, period time.Duration) bool {
	return bytes >= idleBytes*int64(1+period/idlePeriod)
}

// stallDetector tells a connection that is stalled from one that is slow.
type stallDetector struct {
	movedAt    time.Time // the last sign of life
	checkedAt  time.Time // the last call of any method
	startBytes int64     // the byte count when the present wait began
	movedBytes int64     // the byte count at the last sign of life
	stalled    bool      // until the next message gets through, reconnects notwithstanding
	stalls     int       // since a message last got through
}

// restart begins a wait.
func (d *stallDetector) restart(now time.Time, bytes int64) {
	d.movedAt, d.checkedAt, d.startBytes, d.movedBytes = now, now, bytes, bytes
}

// advance notes that a message got through.
func (d *stallDetector) advance(now time.Time, bytes int64) {
	d.restart(now, bytes)
	d.stalled, d.stalls = false, 0
}

// pause leaves the time since the last check out of the wait.
func (d *stallDetector) pause(now time.Time) {
	d.movedAt, d.checkedAt = d.movedAt.Add(now.Sub(d.checkedAt)), now
}

// expired reports whether the wait for a message of the given size has become a stall. Moving bytes
// are progress only while they can still be that message's.
func (d *stallDetector) expired(now time.Time, bytes int64, size int, timeout time.Duration) bool {
	d.checkedAt = now
	if StillMoving(bytes-d.movedBytes, now.Sub(d.movedAt)) && d.movedBytes-d.startBytes < int64(size) {
		d.movedAt, d.movedBytes = now, bytes
	}
	if size >= largeMessage {
		timeout *= time.Duration(1 + d.stalls) // so that it gets through in the end, however slow the line
	}
	if now.Sub(d.movedAt) < timeout {
		return false
	}
	d.movedAt, d.stalled = now, true
	d.stalls++
	return true
}

// Each reconnect redelivers what waits to be parked. Stop after 10, or sooner if that nears a delivery limit.
const maxParkingRestarts = 10

var errBehindParking = errors.New("consuming again, to get past messages that cannot be parked yet")

var errSourceStalled = fault.With(
	errors.New("it has messages waiting but delivers none"),
	"Look for another consumer that is the queue's single active one, or for a queue that has lost its quorum.")

// watchLane hangs up on a destination that has stopped answering.
func (p *pipeline) watchLane(now time.Time, l *lane) {
	switch {
	case l.publisher == nil || l.inflight.Len() == 0:
	case l.cut() != nil && l.hasInflight(func(e *entry) bool { return e.overdue(now) }):
		l.hangUp() // resuming would deliver the message as alive
	case l.cut() != nil:
		l.stall.pause(now) // to restart the wait would hide a connection that keeps resuming and carries nothing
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
	expecting := (s.want > 0 || s.revoked != nil && !l.sample.Paused) && l.sampleError == nil && (!s.memory.short || s.pipe.held > 0)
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
