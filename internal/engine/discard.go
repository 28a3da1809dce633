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
	noRoute    = "no route" // a topic of the journal
)

// discards tells the loss of messages from the routine drops of echoes, retries, filtered and expired
// messages, and of those that nobody subscribes to. It goes by the meter, and so costs a message nothing.
type discards struct {
	link    config.Link
	journal *Log

	counted    map[Reason]int64 // drops, at the last check
	forwarded  int64
	routedAt   time.Time
	unroutedAt time.Time // of the first drop while nothing is being routed; zero if there is none
	unsized    int       // the most that waited in the buffer before any message's size was known
}

func newDiscards(spec Spec) *discards {
	meter := spec.Log.meter
	d := &discards{link: spec.Link, journal: spec.Log, counted: map[Reason]int64{}, forwarded: meter.forwarded.Load()}
	for reason, n := range meter.dropped {
		d.counted[reason] = n.Load()
	}
	return d
}

// dropped reports whether there has been a drop for a reason since it was last asked.
func (d *discards) dropped(reason Reason) bool {
	before := d.counted[reason]
	d.counted[reason] = d.journal.meter.dropped[reason].Load()
	return d.counted[reason] > before
}

func (d *discards) record(now time.Time, concern health.Concern) {
	d.journal.Record(health.Event{Concern: concern, Time: now})
}

func discarding(reason, remedy string) health.Concern {
	return health.Concern{Cause: health.Discarding, Reason: reason, Remedy: remedy}
}

// onlyCopies are the drops that are routine only while the source keeps a copy, as a queue does not.
// An echo is routine from any source: the destination has had it.
var onlyCopies = map[Reason]health.Concern{
	ReasonHopLimit: discarding("dropped the only copy of a message that had crossed max_hops links",
		"Raise `max_hops` if such messages should arrive."),
	ReasonUnroutable: discarding("dropped the only copy of a message that the destination routes nowhere",
		"Bind a queue at the destination, and set `on_unroutable: park` to keep such messages."),
}

func (d *discards) check(now time.Time) {
	if d.dropped(ReasonRejected) {
		d.record(now, discarding("rejected a message that the destination refused; only a dead-letter exchange at the source would have kept it",
			"Set `on_refused: park` to keep such messages, each with the destination's reason."))
	}
	switch {
	case d.link.From.Kind == config.Queue:
		for reason, concern := range onlyCopies {
			if d.dropped(reason) {
				d.record(now, concern)
			}
		}
	case d.link.OnUnroutable == config.Drop: // auto drops only while others are routed
		d.checkRouting(now)
	}
}

// checkRouting asks for attention at the first drop, but takes that back if a routed message soon
// follows: the first of a mixed traffic may well be one that nobody subscribes to.
func (d *discards) checkRouting(now time.Time) {
	concern := discarding("the destination routes none of the link's messages, and they are dropped",
		"Bind a queue at the destination, or remove `on_unroutable: drop` to keep such messages.")
	if forwarded := d.journal.meter.forwarded.Load(); forwarded > d.forwarded {
		d.forwarded, d.routedAt, d.unroutedAt = forwarded, now, time.Time{}
	}
	if d.dropped(ReasonUnroutable) && now.Sub(d.routedAt) > routedLately && d.unroutedAt.IsZero() {
		d.unroutedAt = now
	}
	switch {
	case d.unroutedAt.IsZero():
		d.journal.Clear(noRoute)
	case now.Sub(d.unroutedAt) < d.link.StallTimeout:
		d.journal.Raise(noRoute, concern)
	default:
		d.record(now, concern)
		d.unroutedAt = time.Time{}
		d.journal.Clear(noRoute)
	}
}

// bufferLimits are those that the file gives an exchange link's buffer; 0 is none.
func (d *discards) bufferLimits() (length, bytes int64) {
	link := d.link
	if link.From.Kind != config.Exchange {
		return 0, 0
	}
	length, bytes = link.Buffer.MaxLength, link.Buffer.MaxBytes
	if n, ok := link.From.Arguments["x-max-length"].(int64); ok {
		length = n
	}
	if n, ok := link.From.Arguments["x-max-length-bytes"].(int64); ok {
		bytes = n
	}
	return length, bytes
}

func (d *discards) limited() bool {
	length, bytes := d.bufferLimits()
	return length > 0 || bytes > 0
}

// onSample takes a buffer at its limit for a loss, since a broker does not tell what it has discarded.
func (d *discards) onSample(now time.Time, waiting int, meanSize float64) {
	length, bytes := d.bufferLimits()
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
func (d *discards) onSessionEnd(now time.Time, held int) {
	d.check(now)
	if held > 0 && d.link.AckMode != config.OnConfirm {
		d.journal.Gap(fmt.Sprintf("the link let go of %d unconfirmed messages, which with `ack_mode: %s` the source may no longer have", held, d.link.AckMode), 0)
	}
}
