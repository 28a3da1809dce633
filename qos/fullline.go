package qos

import (
	"math"
	"time"
)

// A LineSign is what a connection shows of the line that it crosses.
type LineSign int

// The signs.
const (
	LineUnseen LineSign = iota // it shows nothing, so the window goes by the times of confirms alone
	LineClear                  // no queue: if messages wait, it is for a broker or in the sender's socket
	LineQueued                 // packets stand in a queue on the line
	LineLossy                  // packets are lost again and again, with no queue
)

const (
	// shortestLine is the round trip below which there is no line to speak of, and only the brokers limit.
	shortestLine = 10 * time.Millisecond
	// steadyRounds of the last keptRounds must agree. The rest leave room for a probe and a hiccup.
	steadyRounds = 7
	// steadyWithin is how closely they must agree. A line's rate is constant, and a processor's is not.
	steadyWithin = 0.03
	// steadyJitter narrows that where the pace is taken over a long time, which would even out a processor
	// too. On a line, only the moments at which that time starts and ends are in doubt.
	steadyJitter = 12 * time.Millisecond
	// fairShare of the line's rate must go on passing, which bounds what a window costs that has become too small.
	fairShare = 0.95
	// maxShortfall, in rounds' worth of messages, is more than a hiccup loses.
	maxShortfall = 2
	// settlingRounds are not judged: a pulling link spends them on a step of its prefetch.
	settlingRounds = 5
	// provenRounds is how long a line must stay full for its end to be a change, and not a mistake.
	provenRounds = 50
	// maxWaitRounds bounds the wait after a mistake, at a minute or two.
	maxWaitRounds = 320
)

// A lineRound is what a busy round shows of the line.
type lineRound struct {
	rate   float64       // bytes a second
	pace   float64       // the same, measured so that batches and hiccups hardly move it
	span   time.Duration // over which the pace was measured
	queued bool          // its messages met a queue
	smooth bool          // and left it evenly
}

// A fullLine finds out, with no help from the connection, whether the line's bandwidth is what limits a
// link. Messages then wait in a queue, and leave it at a constant rate. Busy brokers and TCP's repairs
// make messages wait too, but unevenly, and there a smaller window would cost rate.
type fullLine struct {
	rate float64 // bytes a second while the line is full, and otherwise 0

	rounds [keptRounds]lineRound
	next   int

	age       int     // rounds for which the line has been full
	dry       bool    // the last of them met no queue
	shortfall float64 // rounds' worth of messages that have lately failed to pass

	wait, backoff int // rounds
}

func (f *fullLine) full() bool { return f.rate > 0 }

func (f *fullLine) observe(r lineRound) {
	f.rounds[f.next] = r
	f.next = (f.next + 1) % keptRounds
	switch {
	case f.full():
		f.review(r)
	case f.wait > 0:
		f.wait--
	case r.queued:
		f.rate, f.age, f.dry, f.shortfall = f.steadyRate(r), 0, false, 0
	}
}

// review ends the verdict once the queue has gone, or the rate has fallen.
func (f *fullLine) review(r lineRound) {
	if f.age++; f.age > settlingRounds {
		f.shortfall = max(f.shortfall+fairShare-r.rate/f.rate, 0)
	}
	gone := f.dry && !r.queued
	if f.dry = !r.queued; !gone && f.shortfall < maxShortfall {
		return
	}
	// The smaller window may itself have cost the rate, so each verdict that does not last delays the next.
	if f.backoff = min(max(2*f.backoff, keptRounds/2), maxWaitRounds); f.age >= provenRounds {
		f.backoff = 0
	}
	f.rate, f.wait = 0, f.backoff
}

// steadyRate returns the mean rate of the rounds that agree with the latest, or 0 if they are too few.
func (f *fullLine) steadyRate(latest lineRound) float64 {
	tolerance := latest.pace * min(steadyWithin, steadyJitter.Seconds()/latest.span.Seconds())
	var sum, count float64
	for _, r := range f.rounds {
		if r.queued && r.smooth && math.Abs(r.pace-latest.pace) <= tolerance {
			sum, count = sum+r.rate, count+1
		}
	}
	if count < steadyRounds {
		return 0
	}
	return sum / count
}
