package engine

import (
	"context"
	"math/bits"
	"time"
)

const (
	// minRound takes few messages from the source's own consumers, and enough to measure the destination's.
	minRound = 16
	// The destination is polled often while messages move, and less and less often once they do not.
	busyPoll = 100 * time.Millisecond
	idlePoll = time.Second
)

// Demand is the destination of a link that moves messages only on demand.
type Demand interface {
	// Poll reports whether the destination has consumers with nothing to do.
	Poll(ctx context.Context) (wanted bool, err error)
	// Close ends the connections that Poll has opened. A later Poll opens them again.
	Close()
}

// demandQuota bounds what is taken from the source between two polls at the destination. A consumer that is
// busy with its last message looks like an idle one, and must not draw the whole backlog after it.
type demandQuota struct {
	wanted       bool
	err          error
	peakConsumed int   // the most that the consumers have lately got through between two polls
	left         int   // deliveries until the next poll
	forwarded    int64 // at the last poll
}

// onPoll starts a round. Held messages have yet to reach the destination, so they count toward it.
func (q *demandQuota) onPoll(wanted bool, forwarded int64, held int) {
	q.peakConsumed = q.peakConsumed * 3 / 4
	if wanted {
		q.peakConsumed = max(q.peakConsumed, int(forwarded-q.forwarded))
	}
	q.wanted, q.forwarded, q.left = wanted, forwarded, q.round()-held
}

// round is how many messages to move before the next poll. It is more than the consumers are known to
// take, or the quota could never grow.
func (q *demandQuota) round() int { return max(minRound, 3*q.peakConsumed) }

// prefetch is the most that the source may send ahead, and so the most by which a round is overshot.
// It is a power of two, because each change costs the source a new consumer.
func (q *demandQuota) prefetch() int {
	if !q.wanted || q.left <= 0 {
		return 0
	}
	return 1 << (bits.Len(uint(q.round()-1)) - 1)
}

// noDemand reports whether an on-demand link has no idle consumer at its destination. The session may be nil.
func (s *session) noDemand() bool { return s != nil && s.quota != nil && !s.quota.wanted }

// pollDemand renews the quota until ctx ends. A delivery brings the next poll forward.
func (s *session) pollDemand(ctx context.Context, demand Demand) {
	defer demand.Close()
	for pause := busyPoll; ; pause = min(pause+pause/2, idlePoll) {
		// Only what was forwarded before the poll can have been seen by it.
		forwarded := s.pipe.meter.forwarded.Load()
		wanted, err := demand.Poll(ctx)
		if ctx.Err() != nil {
			return
		}
		s.link.update(func(time.Time) {
			s.quota.err = err
			s.quota.onPoll(wanted, forwarded, s.pipe.held+int(s.pipe.meter.forwarded.Load()-forwarded))
		})
		due, used := time.After(pause), s.quotaUsed
		for waiting := true; waiting; {
			select {
			case <-used:
				due, used, pause = time.After(busyPoll), nil, busyPoll*2/3
			case <-due:
				waiting = false
			case <-ctx.Done():
				return
			}
		}
	}
}

// countAgainstQuota counts a delivery against the round.
func (s *session) countAgainstQuota() {
	if s.quota.left--; s.quota.left == 0 {
		s.updatePrefetch()
	}
	s.quotaUsed.Send()
}
