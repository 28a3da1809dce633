package address

import (
	"math"
	"time"
)

// lockedUntilAnnotation is where Service Bus says when it will offer a message again.
const lockedUntilAnnotation = "x-opt-locked-until"

// lock is the time for which a source keeps a message for the link. The zero value never expires.
type lock struct {
	taken time.Time
	lasts time.Duration
	ahead int // the messages that the link held already
}

// newLock ignores a lock that seems to have expired on its way, as clocks that differ make it.
func newLock(now, until time.Time, ahead int) lock {
	if !until.After(now) {
		return lock{}
	}
	return lock{now, until.Sub(now), ahead}
}

// used is the part of the lock's time that has passed.
func (l lock) used(now time.Time) float64 {
	if l.lasts == 0 {
		return 0
	}
	return float64(now.Sub(l.taken)) / float64(l.lasts)
}

// lockMargin is the part of its lock within which a message should cross. The rest is for a slower spell, and for the ack's way back.
const lockMargin = 0.5

// locks keeps a link from taking more than it can deliver before the source offers it again. Each such offer
// is a duplicate, and brings the message nearer to the source's dead-letter queue.
type locks struct {
	fits int // messages that cross within the margin; 0 until a locked one has been settled
}

// onSettle learns from the time that a message took, behind those ahead of it. It reports whether the lock had expired.
func (l *locks) onSettle(now time.Time, settled lock) (expired bool) {
	used := settled.used(now)
	if used > 0 {
		l.fits = int(max(1, min(float64(settled.ahead+1)*lockMargin/used, math.MaxInt32)))
	}
	return used >= 1
}

// limit returns how many of the wanted messages the link may hold. That is none while its oldest is late, since
// any credit would bring that message a second time.
func (l *locks) limit(now time.Time, want int, oldest lock) int {
	switch {
	case oldest.used(now) > (1+lockMargin)/2:
		return 0
	case l.fits > 0:
		return min(want, l.fits)
	}
	return want
}
