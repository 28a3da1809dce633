package engine

import (
	"context"
	"math"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
)

const (
	// growAfter is how long a destination must keep up before the link tries a quarter more.
	growAfter = 2 * time.Second
	// depthPollPause keeps a nearby destination from being asked for its depth without a break.
	depthPollPause = 10 * time.Millisecond
)

// queueCapacity keeps a lane within what a full queue has been seen to hold. While such a queue is being
// consumed, it refuses one message and takes the next, which breaks their order. Once that has happened,
// the lane sends together only as many as are sure to fit.
type queueCapacity struct {
	size        int       // 0 while there is no bound
	measured    bool      // size is the queue's depth when full; otherwise it bounds the messages in flight
	justFull    bool      // the queue has just been full, so the next poll shows its size
	depth       int       // at the last poll
	answered    int       // messages that the lane had had answered before that poll
	keptUpSince time.Time // the last nack, growth of size, or poll that found the queue over half full
}

// onReorder notes that the destination took a message behind one that it had refused.
func (c *queueCapacity) onReorder(now time.Time) {
	if c.size == 0 {
		*c = queueCapacity{size: 1, justFull: true, keptUpSince: now}
	}
}

// onNack notes the first nack of a series.
func (c *queueCapacity) onNack(now time.Time) {
	if !c.measured {
		c.size = (c.size + 1) / 2
	}
	c.justFull, c.keptUpSince = true, now
}

// onDepth takes the queue's depth, and how many messages the lane had had answered before asking.
func (c *queueCapacity) onDepth(now time.Time, depth, answered int) {
	switch {
	case c.size == 0:
		return
	case c.justFull && c.measured:
		c.size = max(1, min(c.size, depth))
	case c.justFull || !c.measured:
		c.size = max(1, depth)
	case depth > c.size+c.size/4+16: // single messages have filled it well past that: the limit was raised
		*c = queueCapacity{}
		return
	}
	if c.measured, c.justFull, c.depth, c.answered = true, false, depth, answered; depth > 1+c.size/2 {
		c.keptUpSince = now
	}
}

// free returns how many more messages may go. One alone always may, since it overtakes nothing.
// The lanes of a link share the queue.
func (c *queueCapacity) free(now time.Time, sent, inflight, lanes int) int {
	if c.size > 0 && now.Sub(c.keptUpSince) > growAfter {
		c.size, c.keptUpSince = c.size+c.size/4+1, now
		if c.size-c.depth > math.MaxUint16 { // more than any window
			*c = queueCapacity{}
		}
	}
	switch {
	case c.size == 0:
		return unlimited
	case c.measured:
		return max((c.size-c.depth)/lanes-(sent-c.answered), 1-inflight)
	}
	return c.size - inflight
}

// pollDepth reads the destination's depth for as long as a lane with a bounded capacity has work.
func (s *session) pollDepth(ctx context.Context, l *lane, destination DepthReader) {
	for {
		s.link.mu.Lock()
		needed := l.capacity.size > 0 && l.len() > 0 && l.publisher != nil && !l.suspended()
		resting, answered := l.backingOff && !l.capacity.justFull, l.sent-l.inflight.Len()
		s.link.mu.Unlock()
		if !needed || resting {
			select {
			case <-l.depthWanted:
				continue
			case <-ctx.Done():
				return
			}
		}
		depth, err := destination.Depth(ctx)
		s.link.mu.Lock()
		if err == nil {
			l.capacity.onDepth(time.Now(), depth, answered)
		} else if l.capacity.measured {
			l.capacity = queueCapacity{size: 1, justFull: true, keptUpSince: time.Now()}
		}
		s.link.mu.Unlock()
		l.wake.Send()
		if err != nil || !backoff.Sleep(ctx, depthPollPause) {
			return
		}
	}
}
