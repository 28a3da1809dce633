package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wake"
)

var errSilent = errors.New("it has messages waiting but delivers none")

// source opens one feed. After a lost connection it is not known which acks arrived, and so neither
// how many messages are still to be moved.
type source struct {
	engine.Source
	count, depth  int
	maxRound      int
	beforeRequeue func(*countedFeed) // runs before the feed gives back what it holds
	fail          context.CancelCauseFunc

	feed      atomic.Pointer[countedFeed]
	exhausted atomic.Bool // the queue has no more to give
}

func (s *source) Open(ctx context.Context) (engine.Feed, error) {
	if q := s.feed.Load(); q != nil {
		s.fail(fmt.Errorf("the source was lost: %w", cmp.Or(q.revoked, q.failure, errSilent)))
		return nil, context.Canceled
	}
	feed, err := s.Source.Open(ctx)
	if err != nil {
		return nil, err
	}
	q := &countedFeed{Feed: feed, count: s.count, depth: s.depth, maxRound: s.maxRound, beforeRequeue: s.beforeRequeue, wake: wake.New()}
	s.feed.Store(q)
	return q, nil
}

// Watch also notices a round that gets no more deliveries: other consumers, or a TTL, can take what was counted.
func (s *source) Watch(ctx context.Context, report func(engine.Sample)) {
	const idleSamples = 2 // a second at least
	var received int64    // at movedAt
	movedAt := time.Now()
	var taken, idle int
	s.Source.Watch(ctx, func(sample engine.Sample) {
		report(sample)
		q := s.feed.Load()
		if q == nil || sample.Err != nil {
			return
		}
		if idle++; engine.StillMoving(q.Received()-received, time.Since(movedAt)) || q.progress() != taken {
			idle, movedAt, received, taken = 0, time.Now(), q.Received(), q.progress()
		}
		if sample.Uncounted { // only a long silence in the middle of a round shows that there is no more
			if !q.inRound() {
				idle = 0
			}
			s.exhausted.Store(idle >= 2*idleSamples)
			return
		}
		if s.exhausted.Store(idle >= idleSamples && sample.Ready == 0); idle >= idleSamples && sample.Ready > 0 {
			idle = 0
			q.endRound()
		}
	})
}

func (s *source) taken() int {
	if q := s.feed.Load(); q != nil {
		return q.progress()
	}
	return 0
}

// acked returns nil if the feed has ended, and the broker has had all its acks.
func (s *source) acked() error {
	q := s.feed.Load()
	if q == nil {
		return nil
	}
	return q.Feed.(interface{ CloseErr() error }).CloseErr()
}
