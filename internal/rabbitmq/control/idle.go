package control

import (
	"math/rand/v2"
	"time"
)

const (
	// idleAfter outlasts all that takes several looks to conclude, such as the proof of a loss and its report.
	idleAfter = 10 * time.Second
	// idlePeriod is the longest time between an idle link's full looks, and so bounds how late it notices what no broker pushes.
	idlePeriod = 6 * time.Second
)

// FeedState is what a source's consumer shows without a call to the broker.
type FeedState int

// The states, each of which says more than the one before.
const (
	FeedActive  FeedState = iota // there is no consumer, or it has been in use since the last look
	FeedQuiet                    // it has held no message since then
	FeedStarved                  // and it would have been sent any, so the source is still empty
)

// idleSchedule decides which of a link's looks are full ones. Any other asks the broker only for what
// the link would not otherwise hear of, which for most idle links is nothing.
type idleSchedule struct {
	period time.Duration
	phase  time.Duration // spreads the full looks of links that fell idle together
	due    time.Time     // of the next full look, once the link is idle
	idleAt time.Time     // when the link is idle, if nothing happens until then
}

// newIdleSchedule keeps the period well within stall_timeout, which runs from the last full look that succeeded.
func newIdleSchedule(stallTimeout time.Duration) idleSchedule {
	period := max(SamplePeriod, min(idlePeriod, stallTimeout/3).Truncate(SamplePeriod))
	return idleSchedule{period: period, phase: rand.N(period)} //nolint:gosec // no secret
}

// full is called for each look, and takes whether nothing at all has happened since the one before.
func (s *idleSchedule) full(now time.Time, quiet bool) bool {
	switch {
	case !quiet || s.idleAt.IsZero():
		s.idleAt = now.Add(idleAfter)
		s.due = s.idleAt.Add(s.phase - SamplePeriod)
	case now.Before(s.idleAt):
	case now.Before(s.due):
		return false
	default:
		s.due = now.Add(s.period - SamplePeriod/2) // a look may be a little early
	}
	return true
}
