package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
)

const (
	// lull is the silence after which the queue is assumed to have nothing more to deliver.
	lull = 100 * time.Millisecond
	// maxWithhold bounds the wait for a trickle of deliveries to use up a consumer's credit.
	maxWithhold = time.Second

	resizeRetry       = time.Second
	singleActiveRetry = 30 * time.Second
)

// failedResize is the last resize, if it could not be done.
type failedResize struct {
	tried   int // the prefetch; 0 if any other would have failed too
	retryAt time.Time
}

// due reports whether a resize to this prefetch is worth a try now.
func (r failedResize) due(want int) bool {
	return r.tried != 0 && r.tried != want || time.Now().After(r.retryAt)
}

// resize replaces the consumer by one with another prefetch, since a running one's cannot change.
//
// With acks withheld, the old consumer uses up its credit. Nothing more can be on its way to it
// then, so the two cannot interleave, and a quorum queue has nothing to take back and count as a
// failed delivery. The new one starts before the old one ends, so that an auto-delete queue survives.
// A consumer that does not use up its credit is not limited by it, and is left alone.
func (f *feed) resize(ctx context.Context, old *consumer, want int) error {
	if err := f.qos(want); err != nil {
		return err
	}
	if !f.awaitExhausted(ctx, old) {
		f.failedResize = failedResize{want, time.Now().Add(resizeRetry)}
		return nil
	}
	next, err := f.consume(want)
	if err != nil {
		return err
	}
	safe, err := f.canHandOver(ctx, next)
	if err != nil {
		return err
	}
	if !safe {
		return f.cancel(next, false)
	}
	f.current.Store(next)
	f.failedResize = failedResize{}
	return f.cancel(old, true)
}

// canHandOver reports whether the queue will go on delivering to next once the old consumer ends.
// A queue with a single active consumer would pass to whichever other consumer has waited longest.
func (f *feed) canHandOver(ctx context.Context, next *consumer) (bool, error) {
	served := func() bool { return f.acks.latest() > next.after }
	if f.source.buffer != nil || f.awaitWhileReceiving(ctx, served) {
		return true, nil
	}
	queue, err := f.declarePassive()
	if errors.Is(err, errUncounted) { // then the next consumer may be idle, or waiting for its turn behind others
		f.failedResize = failedResize{0, time.Now().Add(resizeRetry)}
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("look up queue %q: %w", f.source.queue, err)
	}
	// A classic queue counts the consumers that wait. A quorum queue hides them, but lets one with a higher priority
	// go first. Before 4.0 a quorum queue ignores that priority, and a classic one does not deliver its backlog to a successor.
	const ours = 2 // the old consumer and the next
	hidden, from4 := queue.Consumers < ours, !f.conn.Version().Is(3)
	switch {
	case served() || from4 && queue.Consumers == ours || hidden && f.outranks:
		return true, nil
	case hidden && from4 && !f.source.link.OnDemand:
		f.outranks = true
	case !hidden && queue.Messages == 0:
		f.failedResize = failedResize{0, time.Now().Add(resizeRetry)}
	default:
		f.failedResize = failedResize{0, time.Now().Add(singleActiveRetry)}
		f.source.reporter.Notice("the prefetch cannot follow the window, because a new consumer might not go on as " +
			"the source's single active one; set `prefetch` to a number if the link is too slow")
	}
	return false, nil
}

// awaitExhausted reports whether a consumer has used up its credit.
func (f *feed) awaitExhausted(ctx context.Context, c *consumer) bool {
	return f.awaitWhileReceiving(ctx, func() bool { return f.acks.unackedAfter(c.after) >= c.prefetch })
}

// awaitWhileReceiving waits for done to come true, for as long as deliveries keep arriving, and reports whether it did.
func (f *feed) awaitWhileReceiving(ctx context.Context, done func() bool) bool {
	began := time.Now()
	heard, received := began, f.conn.Received()
	for !done() {
		if now := f.conn.Received(); now != received {
			heard, received = time.Now(), now
		}
		if time.Since(heard) > lull || time.Since(began) > maxWithhold || !backoff.Sleep(ctx, time.Millisecond) {
			return false
		}
	}
	return ctx.Err() == nil // at the end of the feed, acks are no longer withheld
}
