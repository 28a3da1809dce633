package engine

import (
	"context"
	"math"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
)

const (
	// calmPeriod is how long a destination must keep up before the link tries a quarter more.
	calmPeriod = 2 * time.Second
	// lookPause keeps a nearby destination from being asked for its depth without a break.
	lookPause = 10 * time.Millisecond
)

// room keeps a lane within what a full queue has been seen to hold. While such a queue is being consumed,
// it refuses one message and takes the next, which breaks their order. Once that has happened, the lane
// sends together only as many as are sure to fit.
type room struct {
	size    int  // 0 while there is no bound
	gauged  bool // size is the queue's depth when full; otherwise it bounds the messages in flight
	stale   bool // the queue has just been full, so the next look shows its size
	depth   int  // at the last look
	counted int  // messages that the lane had had answered before that look
	calm    time.Time
}

// overtaken notes that the destination took a message behind one that it had refused.
func (r *room) overtaken(now time.Time) {
	if r.size == 0 {
		*r = room{size: 1, stale: true, calm: now}
	}
}

// full notes the first nack of a series.
func (r *room) full(now time.Time) {
	if !r.gauged {
		r.size = (r.size + 1) / 2
	}
	r.stale, r.calm = true, now
}

func (r *room) onLook(now time.Time, depth, answered int) {
	switch {
	case r.size == 0:
		return
	case r.stale && r.gauged:
		r.size = max(1, min(r.size, depth))
	case r.stale || !r.gauged:
		r.size = max(1, depth)
	case depth > r.size+r.size/4+16: // single messages have filled it well past that: the limit was raised
		*r = room{}
		return
	}
	if r.gauged, r.stale, r.depth, r.counted = true, false, depth, answered; depth > 1+r.size/2 {
		r.calm = now
	}
}

// free returns how many more messages may go. One alone always may, since it overtakes nothing.
// The lanes of a link share the queue.
func (r *room) free(now time.Time, sent, inflight, lanes int) int {
	if r.size > 0 && now.Sub(r.calm) > calmPeriod {
		r.size, r.calm = r.size+r.size/4+1, now
		if r.size-r.depth > math.MaxUint16 { // more than any window
			*r = room{}
		}
	}
	switch {
	case r.size == 0:
		return unlimited
	case r.gauged:
		return max((r.size-r.depth)/lanes-(sent-r.counted), 1-inflight)
	}
	return r.size - inflight
}

// gauge looks at the destination's depth for as long as a lane with bounded room has work.
func (s *session) gauge(ctx context.Context, l *lane, destination Gauge) {
	for {
		s.owner.mu.Lock()
		needed := l.room.size > 0 && l.len() > 0 && l.publisher != nil && l.publisher.Blocked() == ""
		resting, answered := l.holding && !l.room.stale, l.sent-l.inflight.Len()
		s.owner.mu.Unlock()
		if !needed || resting {
			select {
			case <-l.look:
				continue
			case <-ctx.Done():
				return
			}
		}
		depth, err := destination.Depth(ctx)
		s.owner.mu.Lock()
		if err == nil {
			l.room.onLook(time.Now(), depth, answered)
		} else if l.room.gauged {
			l.room = room{size: 1, stale: true, calm: time.Now()}
		}
		s.owner.mu.Unlock()
		l.wake.Send()
		if err != nil || !backoff.Sleep(ctx, lookPause) {
			return
		}
	}
}
