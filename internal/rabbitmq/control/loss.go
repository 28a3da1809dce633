package control

import "time"

const (
	// lastingLooks outlast the moment in which a queue's depth and the link's own counts disagree.
	lastingLooks = 3
	// lossPeriod gathers a steady loss into few reports.
	lossPeriod = 10 * time.Second
)

// LossDetector finds the messages that have left a queue without the link taking them.
//
// A queue's depth, plus what the link has taken, minus what it has put there, can only rise: by what others
// publish. The link knows its own part only within bounds, so a fall is a lower bound of the loss.
type LossDetector struct {
	known bool
	floor int64 // the sum has been at least this
	looks int   // in a row with the sum below the floor
	least int64 // of what they found missing

	Proven    int64 // and not yet reported
	reportDue time.Time
}

// Observe takes the bounds of the sum at one look, and reports whether it has fallen.
func (s *LossDetector) Observe(low, high int64) (fallen bool) {
	if !s.known || low > s.floor {
		s.known, s.floor = true, low
	}
	missing := s.floor - high
	switch {
	case missing <= 0:
		s.looks = 0
	case s.looks == 0:
		s.looks, s.least = 1, missing
	default:
		s.looks, s.least = s.looks+1, min(s.least, missing)
	}
	return s.looks > 0
}

// confirm takes the fall for a loss.
func (s *LossDetector) confirm() {
	s.Proven, s.floor, s.looks = s.Proven+s.least, s.floor-s.least, 0
}

// RestartCount makes the fall last anew.
func (s *LossDetector) RestartCount() { s.looks = 0 }

// Reset forgets the floor, because someone else may have taken messages.
func (s *LossDetector) Reset() { s.known, s.looks = false, 0 }

// expected is the least that the queue should hold, if the link's own part of the sum is at most own.
func (s *LossDetector) expected(own int64) int64 {
	if !s.known {
		return 0
	}
	return max(0, s.floor-own)
}

// Report returns the loss that is to be reported now, once.
func (s *LossDetector) Report(now time.Time) (lost int64) {
	if s.Proven == 0 || now.Before(s.reportDue) {
		return 0
	}
	lost, s.Proven, s.reportDue = s.Proven, 0, now.Add(lossPeriod)
	return lost
}
