package session

import "time"

const (
	// stripeRound is long enough to see a few losses on each connection of a long line.
	stripeRound = 1500 * time.Millisecond
	// stripeStep multiplies the connections. One or two meet so few losses in a round that chance can hide a smaller step.
	stripeStep = 4
	// stripeGain is what a step must add, if it at least doubles the connections. Where loss is the limit it adds far more.
	stripeGain = 1.2
	// trialRounds is how long a trial's connections have to show that gain, since rates vary.
	trialRounds = 3
	// openRounds is how long they have to open. The request for them waits behind data, on a connection that loss has slowed.
	openRounds = 8
	// calmRounds without loss as the limit give a quarter of the connections up.
	calmRounds = 4
	// maxStripeWait bounds the wait, which doubles with each trial that gains nothing.
	maxStripeWait = 5 * time.Minute
)

// A round is what a sender saw of its connections over stripeRound.
type round struct {
	rate  float64 // bytes a second that were sent for the first time
	paths int     // the fewest connections that it had
	lossy bool    // loss, and not the line's bandwidth or the peer, kept bytes waiting
}

// stripes decides how many connections a sender wants. It adds them while loss limits it and adding
// helps, since it would otherwise only take bandwidth from the line's other users.
type stripes struct {
	want int
	most int

	previous  round
	before    round // the slower of the two rounds before the trial in progress, or zero
	doubts    int   // the rounds of that trial that gained too little
	unopened  int   // and those that began without its connections
	calm      int
	wait      time.Duration
	nextTrial time.Time
}

func (s *stripes) observe(now time.Time, r round) {
	previous := s.previous
	s.previous = r
	if s.before.paths > 0 && !s.judge(now, r) {
		return
	}
	if !r.lossy {
		if s.calm++; s.calm >= calmRounds {
			s.want, s.calm = max(1, s.want*3/4), 0
			if r.rate < maxPayload {
				s.want = 1 // there is nothing to send
			}
		}
		return
	}
	s.calm = 0
	// The first round of a backlog ends slow start, which overshoots and so loses packets on any line.
	if previous.paths > 0 && r.paths >= s.want && s.want < s.most && !now.Before(s.nextTrial) {
		s.before, s.doubts, s.unopened, s.want = r, 0, 0, min(stripeStep*s.want, s.most)
		if previous.lossy {
			s.before.rate = min(r.rate, previous.rate) // a new connection is fast until its first loss
		}
	}
}

// judge reports whether the trial has ended well.
func (s *stripes) judge(now time.Time, r round) bool {
	added := min(float64(s.want-s.before.paths)/float64(s.before.paths), 1)
	switch {
	case r.paths <= s.before.paths:
		s.unopened++
	case r.rate < s.before.rate*(1+(stripeGain-1)*added):
		s.doubts++
	default:
		s.before, s.wait = round{}, 0
		return true
	}
	if s.doubts < trialRounds && s.unopened < openRounds {
		return false
	}
	s.wait = min(max(2*s.wait, stripeRound), maxStripeWait)
	s.want, s.before, s.nextTrial = s.before.paths, round{}, now.Add(s.wait)
	return false
}
