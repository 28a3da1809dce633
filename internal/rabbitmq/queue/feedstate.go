package queue

import (
	"context"
	"time"
)

// feedState is what a feed has to do next. It is never stored: it follows from the consumer, from the
// prefetch that is wanted, and from whether deliveries have overflowed the link's memory.
//
//	start:     paused > starting > consuming
//	resize:    consuming > resizing > consuming, or resizeDeferred > resizing
//	pause:     consuming > stopping > paused
//	overflow:  consuming > stopping > awaitingAcks > requeuing > starting
//	cancel:    consuming > cancelled, after which Run makes no further step
type feedState int

const (
	paused         feedState = iota // there is no consumer, and none is wanted
	starting                        // there is no consumer, and one is wanted
	consuming                       // the consumer has the prefetch that is wanted
	resizing                        // it has another, and is to be replaced
	resizeDeferred                  // replacing it has failed, and is not yet due again
	stopping                        // it is to be cancelled, for a pause or an overflow
	awaitingAcks                    // after an overflow, the deliveries that were kept are not all acked yet
	requeuing                       // they are, so those that overflowed can go back to the queue
	cancelled                       // the broker has ended the consumer
)

// state takes the consumer, which may be nil, the prefetch that is wanted, and whether there is an overflow. The first match wins.
func (f *feed) state(c *consumer, want int, overflowed bool) feedState {
	if c == nil {
		switch {
		case overflowed && f.acks.unackedAfter(0) == 0:
			return requeuing
		case want == 0:
			return paused
		case overflowed:
			return awaitingAcks
		}
		return starting
	}
	switch {
	case c.ended():
		return cancelled
	case want == 0 || overflowed:
		return stopping
	case want == c.prefetch:
		return consuming
	case !f.failedResize.due(want):
		return resizeDeferred
	}
	return resizing
}

// step makes one transition. No ack is sent while it runs. If it returns a timer, it is to be called again then.
func (f *feed) step(ctx context.Context) (retry <-chan time.Time, err error) {
	c, overflow := f.current.Load(), f.acks.overflowed()
	want := f.wantedPrefetch()
	switch f.state(c, want, overflow.count > 0) {
	case consuming, awaitingAcks:
		return nil, nil
	case resizeDeferred:
		return time.After(time.Until(f.failedResize.retryAt)), nil
	case paused:
		if f.stopPending.Swap(false) {
			f.inbox.Stopped()
		}
		return f.redelivery.retry(), f.setDemandMarker(false)
	case cancelled:
		return nil, f.dropCancelled(ctx, c)
	case starting:
		err = f.start(want)
	case resizing:
		err = f.changeConsumer(ctx, func() error { return f.resize(ctx, c, want) })
	case stopping:
		err = f.changeConsumer(ctx, func() error { return f.stop(ctx, c) })
	case requeuing:
		err = f.requeue(ctx, overflow)
	}
	f.wake.Send() // the next state may have work too
	return nil, err
}

// wantedPrefetch is what the engine asks for, but less after an overflow, and 1 while the first message is to come alone.
func (f *feed) wantedPrefetch() int {
	alone := f.settings.firstAlone && !f.delivered.Load() // read before the want, which that first delivery may lower
	want := f.redelivery.limit(time.Now(), f.inbox.Memory(), int(f.want.Load()), f.acks.latest())
	if alone {
		return min(want, 1)
	}
	return want
}
