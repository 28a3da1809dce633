package control

import (
	"math/rand/v2"
	"time"
)

const (
	// idleAfter outlasts all that takes several looks to conclude, such as the proof of a loss and its report.
	idleAfter = 10 * time.Second
	// idlePeriod is the longest time between an idle link's routine looks, and so bounds how late it notices what no broker pushes.
	idlePeriod = 6 * time.Second
	// thoroughEvery of those looks is a thorough one.
	thoroughEvery = 5
)

// FeedState is what a source's consumer shows without a call to the broker.
type FeedState int

// The states, each of which says more than the one before.
const (
	FeedActive  FeedState = iota // there is no consumer, or it has been in use since the last look
	FeedQuiet                    // it has held no message since then
	FeedStarved                  // and it would have been sent any, so the source is still empty
)

// lookDepth is how much a look asks the broker.
type lookDepth int

const (
	glance   lookDepth = iota // only what the link would not otherwise hear of, and cannot wait to know
	routine                   // also whether the link has been paused without a nudge
	thorough                  // also whether its empty queues and its markers are still there
)

// idleSchedule decides how deep each of a link's looks goes. All are thorough until the link is idle.
type idleSchedule struct {
	period   time.Duration
	phase    time.Duration // spreads the looks of links that fell idle together
	due      time.Time     // of the next routine look, once the link is idle
	routines int           // since the last thorough look
	idleAt   time.Time     // when the link is idle, if nothing happens until then
}

// newIdleSchedule keeps the period well within stall_timeout, which runs from the last look that succeeded.
func newIdleSchedule(stallTimeout time.Duration) idleSchedule {
	period := max(SamplePeriod, min(idlePeriod, stallTimeout/3).Truncate(SamplePeriod))
	return idleSchedule{period: period, phase: rand.N(period)} //nolint:gosec // no secret
}

// next is called for each look, and takes whether nothing at all has happened since the one before.
func (s *idleSchedule) next(now time.Time, quiet bool) lookDepth {
	switch {
	case !quiet || s.idleAt.IsZero():
		s.idleAt, s.routines = now.Add(idleAfter), 0
		s.due = s.idleAt.Add(s.phase - SamplePeriod)
	case !s.isIdle(now):
	case now.Before(s.due):
		return glance
	default:
		s.due = now.Add(s.period - SamplePeriod/2) // a look may be a little early
		if s.routines = (s.routines + 1) % thoroughEvery; s.routines > 0 {
			return routine
		}
	}
	return thorough
}

func (s *idleSchedule) isIdle(now time.Time) bool { return !now.Before(s.idleAt) }

func (s *idleSchedule) nextRoutine() time.Time { return s.due.Add(SamplePeriod / 2) }
