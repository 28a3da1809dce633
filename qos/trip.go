package qos

import (
	"slices"
	"time"
)

const (
	// tripLife is how long a round trip is believed without being seen again. Each measurement
	// idles a busy line for a quarter of a round trip: under 2% at 300 ms.
	tripLife = 4 * time.Second
	// tripJitter is the difference between two round trips that means nothing on a busy host.
	tripJitter = 2 * time.Millisecond
)

// A confirmTrip finds the time from send to confirm on an empty line.
//
// A full window keeps a queue standing, and a time that included it would enlarge the window, and
// so the queue, without end. So the estimate rises only by a probe: the window dips below what the
// line holds, and the quickest of the messages sent meanwhile gives the new value.
type confirmTrip struct {
	least  time.Duration
	seenAt time.Time     // when a confirm last took about that long
	lately time.Duration // the quickest confirm since the last review
	fell   bool          // the last probe found a shorter trip, and may not have reached the bottom

	// The probe in progress covers the messages numbered from first to last.
	probing     bool
	dip         int // the window, until they are sent
	first, last uint64
	before      time.Duration
	found       time.Duration
}

// onSend ends the dip when half of it has been sent: samples enough, and only one gap on the line.
func (c *confirmTrip) onSend(seq uint64) {
	if c.dip > 0 && seq >= c.first+uint64(c.dip/2) {
		c.dip, c.last = 0, seq
	}
}

// observe takes the confirm of message seq, when sent messages have been sent in all.
func (c *confirmTrip) observe(now time.Time, took time.Duration, seq, sent uint64) {
	took = max(took, time.Microsecond)
	c.least, c.lately = lower(c.least, took), lower(c.lately, took)
	if took <= c.least+c.least/10+tripJitter {
		c.seenAt = now
	}
	if !c.probing || seq < c.first {
		return
	}
	if c.dip > 0 {
		c.dip, c.last = 0, sent
	}
	c.found = lower(c.found, took)
	if seq >= c.last {
		c.probing, c.least, c.seenAt = false, c.found, now
		c.fell = c.found < c.before-c.before/8-tripJitter
	}
}

// review starts a probe if the estimate is old, or confirms take longer than the window explains.
func (c *confirmTrip) review(now time.Time, rate float64, horizon time.Duration, sent uint64) {
	age, lately := now.Sub(c.seenAt), c.lately
	c.lately = 0
	unexplained := lately > horizon*3/2 && age > tripLife/4
	if c.probing || (age < tripLife && !unexplained && !c.fell) {
		return
	}
	c.dip = max(countIn(c.least, rate)*3/4, 1)
	if c.fell {
		c.dip = max(c.dip/2, 1)
	}
	c.probing, c.first, c.before, c.found = true, sent+1, c.least, 0
}

func (c *confirmTrip) abandon() { c.probing, c.dip = false, 0 }

// lower returns the lesser duration, where a known of 0 means that there is none yet.
func lower(known, d time.Duration) time.Duration {
	if known == 0 {
		return d
	}
	return min(known, d)
}

// A sourceTrip finds the round trip to the source: the quickest of the last few calls.
type sourceTrip struct {
	least time.Duration
	calls [3]time.Duration
	idles [3]time.Duration // how long the line stood idle, at each call
	count int
}

// observe takes a call's duration. Calls may share a router's queue with the deliveries, so a longer
// trip is believed only if it is too short for that (innocent), or if the line is seen to fall idle.
func (s *sourceTrip) observe(d, innocent, idle time.Duration) {
	i := s.count % len(s.calls)
	s.calls[i], s.idles[i] = d, idle
	s.count++
	quickest := slices.Min(s.calls[:min(s.count, len(s.calls))])
	// With gaps shorter than this, the line loses a few percent at most.
	if s.count == 1 || quickest < innocent || quickest-s.least <= 32*slices.Max(s.idles[:]) {
		s.least = quickest
	}
}
