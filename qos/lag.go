package qos

import "time"

const (
	// sampleLife is how long the source counts as seen after a sample, which is due every second.
	sampleLife = 3 * time.Second
	// requeueSamples is how long a broker may take to notice a dead consumer and show its messages
	// as ready again: a few missed heartbeats.
	requeueSamples = 15
)

// A Lag tells the age of the oldest message that is not settled, wherever it waits. It needs no
// timestamps: whatever a sample of the source's depth shows beyond the messages already known must
// have arrived since the sample before.
type Lag struct {
	curve     arrivals
	unsettled int // delivered and not settled
	ready     int // at the source: the last sample, less the deliveries since

	seenAt time.Time
	unseen bool

	// A sample misses what is on its way to the consumer, or back from it.
	delivered   int // since the last sample
	requeued    int // given back and not delivered again
	requeueLeft int // samples until those are taken for gone
	missing     int // by how many the last sample fell short, beyond what those explain
}

// NewLag returns the lag of a source that has not been seen yet.
func NewLag(now time.Time) *Lag { return &Lag{seenAt: now, unseen: true} }

// OnSample reports how many messages are ready at the source. Call it about once a second.
func (l *Lag) OnSample(now time.Time, ready int) {
	l.ready = max(ready, 0)
	l.arrive(now)
	l.seenAt, l.unseen = now, false

	missing := l.curve.total - l.unsettled - l.ready - l.requeued
	if l.ready > 0 {
		missing -= l.delivered
	}
	// What two samples in a row lack was purged, expired, or taken by another consumer. All of
	// those take the oldest first.
	if gone := min(missing, l.missing); gone > 0 {
		l.curve.remove(l.unsettled+l.requeued, gone)
		missing -= gone
	}
	l.missing, l.delivered = missing, 0
	if l.requeueLeft--; l.requeueLeft <= 0 {
		l.requeued = 0
	}
}

// OnUnseen reports that a sample failed or cannot be believed, as when a quorum queue has no leader
// and reports neither messages nor consumers.
func (l *Lag) OnUnseen(now time.Time) {
	if l.unseen, l.missing = true, 0; l.seenAt.After(now) {
		l.seenAt = now
	}
}

// OnEmptyUntil follows a sample of an empty source that would deliver any message at once. The source then counts as
// seen until the next sample is due.
func (l *Lag) OnEmptyUntil(due time.Time) { l.seenAt = due }

// OnDelivery reports a message from the source.
func (l *Lag) OnDelivery(now time.Time) {
	l.unsettled++
	l.delivered++
	l.ready, l.requeued = max(l.ready-1, 0), max(l.requeued-1, 0)
	l.arrive(now)
}

// OnSettle reports that the oldest delivered message is settled.
func (l *Lag) OnSettle(time.Time) {
	if l.unsettled > 0 {
		l.unsettled--
		l.curve.settle()
	}
}

// OnRequeue reports that all unsettled messages went back to the source.
func (l *Lag) OnRequeue(time.Time) {
	l.ready += l.unsettled
	l.requeued += l.unsettled
	l.unsettled, l.requeueLeft = 0, requeueSamples
}

// Backlog returns how many messages are not settled, at the source and in the link.
func (l *Lag) Backlog() int { return l.unsettled + max(l.ready, l.requeued) }

// Seen reports whether the source is in sight. While it is not, Backlog is the last that was known.
func (l *Lag) Seen(now time.Time) bool { return !l.stale(now) }

// Read returns the lag. It is not known while the source is unseen, or while the oldest message is
// one that arrived unseen; the figure then counts from when the source was last seen.
func (l *Lag) Read(now time.Time) (lag time.Duration, known bool) {
	blind := l.stale(now)
	switch {
	case l.Backlog() > 0:
		arrived, guessed := l.curve.oldest()
		return now.Sub(arrived), !blind && !guessed
	case blind:
		return now.Sub(l.seenAt), false
	default:
		return 0, true
	}
}

func (l *Lag) stale(now time.Time) bool { return l.unseen || now.Sub(l.seenAt) > sampleLife }

// arrive puts on the curve the messages that are known to exist and are not on it.
func (l *Lag) arrive(now time.Time) {
	fresh := l.unsettled + l.ready - l.curve.total
	if fresh <= 0 {
		return
	}
	s := span{from: now, to: now, count: fresh}
	if l.stale(now) {
		s.from, s.guessed = l.seenAt, true
	}
	l.curve.add(s)
}
