package engine

import (
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/health"
)

const (
	// routedLately is how long one routed message shows that the destination has subscribers.
	routedLately = 5 * time.Minute
	// nearlyFull allows for a buffer's bytes being only an estimate, from the sizes of recent messages.
	nearlyFull = 0.95
	noRoute    = "no route" // the topic under which the concern is raised
)

// SourceLimit is the size at which a source is full. A field of 0 is no limit.
type SourceLimit struct {
	Messages, Bytes int64
}

// lossDetector tells the loss of messages from the routine drops of echoes, retries, filtered and expired
// messages, and of those that nobody subscribes to. It reads the meter at each tick, and so costs a message nothing.
type lossDetector struct {
	spec Spec

	counted    Counts // at the last check
	routedAt   time.Time
	unroutedAt time.Time // of the first drop while nothing is being routed; zero if there is none
	unsized    int       // the most that waited in the buffer before any message's size was known
}

func newLossDetector(spec Spec) *lossDetector {
	return &lossDetector{spec: spec, counted: spec.Log.meter.Counts()}
}

func (d *lossDetector) record(now time.Time, concern health.Concern) {
	d.spec.Log.Record(health.Event{Concern: concern, Time: now})
}

func discarding(reason, remedy string) health.Concern {
	return health.Concern{Cause: health.Discarding, Reason: reason, Remedy: remedy}
}

// lastCopyDrops are the drops that are routine only while the source keeps a copy, as a queue does not.
// An echo is routine from any source: the destination has had it.
var lastCopyDrops = map[Reason]health.Concern{
	ReasonHopLimit: discarding("dropped the only copy of a message that had crossed max_hops links",
		"Raise `max_hops` if such messages should arrive."),
	ReasonUnroutable: discarding("dropped the only copy of a message that the destination routes nowhere",
		"Bind a queue at the destination, and set `on_unroutable: park` to keep such messages."),
}

// check looks at the drops since the last check.
func (d *lossDetector) check(now time.Time) {
	before := d.counted
	d.counted = d.spec.Log.meter.Counts()
	dropped := func(reason Reason) bool { return d.counted.Dropped[string(reason)] > before.Dropped[string(reason)] }
	if dropped(ReasonRejected) {
		d.record(now, discarding("rejected a message that the destination refused; only a dead-letter exchange at the source would have kept it",
			"Set `on_refused: park` to keep such messages, each with the destination's reason."))
	}
	switch {
	case d.spec.SourceKeepsNoCopy:
		for reason, concern := range lastCopyDrops {
			if dropped(reason) {
				d.record(now, concern)
			}
		}
	case d.spec.Link.OnUnroutable == config.Drop: // auto drops only while others are routed
		d.checkRouting(now, d.counted.Forwarded > before.Forwarded, dropped(ReasonUnroutable))
	}
}

// checkRouting asks for attention at the first drop, but takes that back if a routed message soon
// follows: where only some messages have subscribers, the first may well have none.
func (d *lossDetector) checkRouting(now time.Time, routed, dropped bool) {
	concern := discarding("the destination routes none of the link's messages, and they are dropped",
		"Bind a queue at the destination, or remove `on_unroutable: drop` to keep such messages.")
	if routed {
		d.routedAt, d.unroutedAt = now, time.Time{}
	}
	if dropped && now.Sub(d.routedAt) > routedLately && d.unroutedAt.IsZero() {
		d.unroutedAt = now
	}
	switch {
	case d.unroutedAt.IsZero():
		d.spec.Log.Clear(noRoute)
	case now.Sub(d.unroutedAt) < d.spec.Link.StallTimeout:
		d.spec.Log.Raise(noRoute, concern)
	default:
		d.record(now, concern)
		d.unroutedAt = time.Time{}
		d.spec.Log.Clear(noRoute)
	}
}

// onSample reports a buffer at its limit as a loss, since a broker does not tell what it has discarded.
func (d *lossDetector) onSample(now time.Time, waiting int, meanSize float64) {
	length, bytes := d.spec.SourceLimit.Messages, d.spec.SourceLimit.Bytes
	most := max(waiting, d.unsized)
	if d.unsized = 0; meanSize == 0 {
		d.unsized = most
	}
	full := func(key string, limit int64) {
		d.record(now, discarding(fmt.Sprintf("the buffer reached its %s of %d, beyond which the broker discards, dead-letters or refuses messages", key, limit),
			"Publish again what is missing. To outlast the next outage, raise the limit in the file and follow the link's notice."))
	}
	switch {
	case length > 0 && int64(waiting) >= length:
		full("max_length", length)
	case bytes > 0 && most > 0 && float64(most+1)*meanSize > nearlyFull*float64(bytes):
		full("max_bytes", bytes)
	}
}

// onSessionEnd reports the messages that an early ack_mode has left without any copy.
func (d *lossDetector) onSessionEnd(now time.Time, held int) {
	d.check(now)
	if held > 0 && d.spec.Link.AckMode != config.OnConfirm {
		d.spec.Log.Gap(fmt.Sprintf("the link let go of %d unconfirmed messages, which with `ack_mode: %s` the source may no longer have", held, d.spec.Link.AckMode), 0)
	}
}
