package qos

import (
	"slices"
	"time"
)

const (
	// rttLife is how long a round trip is believed without being seen again. Each measurement
	// idles a busy line for a quarter of a round trip: under 2% at 300 ms.
	rttLife = 4 * time.Second
	// rttJitter is the difference between two round trips that means nothing on a busy host.
	rttJitter = 2 * time.Millisecond
)

// A confirmRTT finds the time from send to confirm on an empty line.
//
// A full window keeps a queue standing, and a time that included it would enlarge the window, and
// so the queue, without end. So the estimate rises only by a probe: the window dips below what the
// line holds, and the quickest of the messages sent meanwhile gives the new value.
type confirmRTT struct {
	min       time.Duration
	seenAt    time.Time     // when a confirm last took about that long
	recentMin time.Duration // the quickest confirm since the last maybeProbe
	fell      bool          // the last probe found a shorter trip, and may not have reached the bottom
	rose      bool          // the last probe found a much longer one, which a second must bear out: it may have met a hiccup

	// The probe in progress covers the messages numbered from first to last.
	probing     bool
	probeWindow int // the window, until they are sent
	first, last uint64
	before      time.Duration
	found       time.Duration
}

// onSend restores the window once half of probeWindow has been sent: that gives enough samples,
// and only one gap on the line.
func (c *confirmRTT) onSend(seq uint64) {
	if c.probeWindow > 0 && seq >= c.first+uint64(c.probeWindow/2) {
		c.probeWindow, c.last = 0, seq
	}
}

// observe takes the confirm of message seq, when sent messages have been sent in all.
func (c *confirmRTT) observe(now time.Time, took time.Duration, seq, sent uint64) {
	took = max(took, time.Microsecond)
	c.min, c.recentMin = minKnown(c.min, took), minKnown(c.recentMin, took)
	if took <= c.min+c.min/10+rttJitter {
		c.seenAt = now
	}
	if !c.probing || seq < c.first {
		return
	}
	if c.probeWindow > 0 {
		c.probeWindow, c.last = 0, sent
	}
	c.found = minKnown(c.found, took)
	if seq >= c.last {
		c.probing, c.seenAt = false, now
		if c.rose = !c.rose && c.found > c.before*5/4+rttJitter; !c.rose {
			c.min = c.found
		}
		c.fell = c.found < c.before-c.before/8-rttJitter
	}
}

// maybeProbe starts a probe if the estimate is old, or confirms take longer than the window explains.
func (c *confirmRTT) maybeProbe(now time.Time, rate float64, horizon time.Duration, sent uint64) {
	age, recent := now.Sub(c.seenAt), c.recentMin
	c.recentMin = 0
	unexplained := recent > horizon*3/2 && age > rttLife/4
	if c.probing || (age < rttLife && !unexplained && !c.fell && !c.rose) {
		return
	}
	c.probeWindow = max(countIn(c.min, rate)*3/4, 1)
	if c.fell {
		c.probeWindow = max(c.probeWindow/2, 1)
	}
	c.probing, c.first, c.before, c.found = true, sent+1, c.min, 0
}

func (c *confirmRTT) abandon() { c.probing, c.probeWindow = false, 0 }

// minKnown returns the lesser duration, where a known of 0 means that there is none yet.
func minKnown(known, d time.Duration) time.Duration {
	if known == 0 {
		return d
	}
	return min(known, d)
}

// A sourceRTT finds the round trip to the source: the quickest of the last few calls.
type sourceRTT struct {
	min   time.Duration
	calls [3]time.Duration
	idles [3]time.Duration // how long the line stood idle, at each call
	count int
}

// observe takes a call's duration. Calls may share a router's queue with the deliveries, so a longer
// trip is believed only if all are below unqueued, and so too short to have waited there, or if the line is seen to fall idle.
func (s *sourceRTT) observe(d, unqueued, idle time.Duration) {
	i := s.count % len(s.calls)
	s.calls[i], s.idles[i] = d, idle
	s.count++
	calls := s.calls[:min(s.count, len(s.calls))]
	quickest := slices.Min(calls)
	// With gaps shorter than this, the line loses a few percent at most.
	if s.count == 1 || slices.Max(calls) < unqueued || quickest-s.min <= 32*slices.Max(s.idles[:]) {
		s.min = quickest
	}
}
