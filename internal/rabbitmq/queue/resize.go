package queue

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
)

const (
	// lull is a silence after which the queue is taken to have nothing more to deliver.
	lull = 100 * time.Millisecond
	// maxWithhold bounds the wait for a trickle of deliveries to use up a consumer's credit.
	maxWithhold = time.Second

	resizeRetry       = time.Second
	singleActiveRetry = 30 * time.Second
)

// resizing remembers a resize that could not be done.
type resizing struct {
	tried   int // the prefetch; 0 if no other would have fared better
	retryAt time.Time
}

func (r resizing) due(want int) bool {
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
		f.resizing = resizing{want, time.Now().Add(resizeRetry)}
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
	f.resizing = resizing{}
	return f.cancel(old, true)
}

// canHandOver reports whether the queue will go on delivering to next once the old consumer ends.
// A queue with a single active consumer would pass to whichever other consumer has waited longest.
func (f *feed) canHandOver(ctx context.Context, next *consumer) (bool, error) {
	served := func() bool { return f.tags.latest() > next.after }
	if f.source.buffer != nil || f.await(ctx, served) {
		return true, nil
	}
	queue, err := f.look()
	if errors.Is(err, errUncounted) { // then the next consumer may be idle, or waiting for its turn behind others
		f.resizing = resizing{0, time.Now().Add(resizeRetry)}
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("look up queue %q: %w", f.source.queue, err)
	}
	// A classic queue counts the consumers that wait. A quorum queue hides them, but lets one with a higher
	// priority go first. Before 4.0 it does not, and a classic queue leaves its backlog lying for a successor.
	const ours = 2
	hidden, modern := queue.Consumers < ours, !strings.HasPrefix(f.conn.Version(), "3.")
	switch {
	case served() || modern && queue.Consumers == ours || hidden && f.jumpsLine:
		return true, nil
	case hidden && modern && !f.source.link.OnDemand:
		f.jumpsLine = true
	case !hidden && queue.Messages == 0:
		f.resizing = resizing{0, time.Now().Add(resizeRetry)}
	default:
		f.resizing = resizing{0, time.Now().Add(singleActiveRetry)}
		f.source.journal.Notice("the prefetch cannot follow the window, because a new consumer might not go on as " +
			"the source's single active one; set `prefetch` to a number if the link is too slow")
	}
	return false, nil
}

func (f *feed) awaitExhausted(ctx context.Context, c *consumer) bool {
	return f.await(ctx, func() bool { return f.tags.unackedAfter(c.after) >= c.prefetch })
}

// await reports whether done came true while deliveries were still arriving.
func (f *feed) await(ctx context.Context, done func() bool) bool {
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
