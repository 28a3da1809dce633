package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
)

var errSilent = errors.New("it has messages waiting but delivers none")

// source opens one feed. After a lost connection it is not known which acks arrived, and so neither
// how many messages are still to be moved.
type source struct {
	engine.Source
	count, depth int
	maxRound     int
	leaving      func(*quota) // runs before the feed gives back what it holds
	fail         context.CancelCauseFunc

	feed atomic.Pointer[quota]
	dry  atomic.Bool // the queue has no more to give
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
	q := newQuota(feed, s.count, s.depth, s.maxRound, s.leaving)
	s.feed.Store(q)
	return q, nil
}

// Watch also notices a round that has come to a stand: other consumers, or a TTL, can take what was counted.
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
		if s.dry.Store(idle >= idleSamples && sample.Ready == 0); idle >= idleSamples && sample.Ready > 0 {
			idle = 0
			q.cut()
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
	return q.Feed.(interface{ Left() error }).Left()
}

// destination ends the move if its first answer is a refusal, which is most likely a mistake in the
// flags. One that is slow to answer, or has worked before, is given time.
type destination struct {
	engine.Destination
	declarer *declarer
	fail     context.CancelCauseFunc
	opened   atomic.Bool
}

func (d *destination) Open(ctx context.Context, lane int) (publisher engine.Publisher, err error) {
	if err = d.declarer.ensure(ctx); err == nil {
		publisher, err = d.Destination.Open(ctx, lane)
	}
	if err == nil {
		d.opened.Store(true)
	} else if !d.opened.Load() && ctx.Err() == nil && !timedOut(err) {
		d.fail(fmt.Errorf("destination: %w", err))
	}
	return publisher, err
}

func timedOut(err error) bool {
	failure, ok := errors.AsType[*dial.Error](err)
	return ok && failure.Cause == dial.Timeout
}

// noParking ends the move at the first message that cannot be delivered, which then stays in its queue.
type noParking struct {
	fail   context.CancelCauseFunc
	counts chan int
	closed chan struct{}
}

func (p noParking) Open(context.Context, int) (engine.Publisher, error) {
	p.counts, p.closed = make(chan int), make(chan struct{})
	return p, nil
}

func (p noParking) Publish(batch []engine.Outgoing) {
	var detail any
	for _, header := range batch[0].Edit.Headers {
		if header.Name == engine.ParkedDetailHeader {
			detail = header.Value
		}
	}
	p.fail(fault.With(fmt.Errorf("a message cannot be moved, and stays in its queue: %v", detail),
		"Correct the destination, or deal with that message, and run the command again."))
	select {
	case p.counts <- len(batch):
	case <-p.closed:
	}
}

func (p noParking) Await(outcomes []engine.Outcome) ([]engine.Outcome, error) {
	select {
	case n := <-p.counts:
		for range n {
			outcomes = append(outcomes, engine.Outcome{Result: engine.Refused})
		}
		return outcomes, nil
	case <-p.closed:
		return outcomes, context.Canceled
	}
}

func (p noParking) Close()        { close(p.closed) }
func (noParking) Broker() string  { return "" }
func (noParking) Resume() error   { return nil }
func (noParking) Blocked() string { return "" }
func (noParking) Sent() int64     { return 0 }
