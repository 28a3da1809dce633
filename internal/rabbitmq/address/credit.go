package address

import (
	"context"
	"errors"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
)

const (
	// creditSteps is in how many grants a window is renewed. Each one makes the broker deliver a batch, which costs both sides CPU.
	creditSteps = 16
	// drainPatience is how long the line must be quiet, beyond two round trips, where a broker does not answer a drain.
	drainPatience = 500 * time.Millisecond
	// detachAfter is how long a stopped feed stays attached. It could be the queue's single active consumer, or be detached for idling.
	detachAfter = 5 * time.Second
)

var errLate = errors.New("a message came long after the link had asked for no more, and has gone back")

// flow is the state of one consumer's credit.
type flow struct {
	wantedAt   time.Time // when the link last wanted or held messages
	drainingAt time.Time // zero unless a drain is under way
	drained    chan struct{}
	unanswered bool // the broker did not answer a drain, after which the library grants no more
}

// adjustCredit attaches, grants, drains or detaches, so that about as many messages are unsettled as the engine wants.
// It reports whether it needs to be called again soon.
func (f *feed) adjustCredit(ctx context.Context, inbox engine.Inbox) (busy bool, err error) {
	now, want, c := time.Now(), f.wanted(), f.consumer.Load()
	if c == nil {
		if want > 0 {
			f.wake.Send()
			return false, f.attach(ctx)
		}
		f.reportStopped(inbox)
		return false, nil
	}
	credit, arriving, latest := c.expected() // before the count, to which an arriving message moves
	count, carried, oldest := f.unsettled.state()
	count += arriving
	limit := f.source.locks.limit(now, want, oldest)
	if want > 0 || count > 0 {
		f.flow.wantedAt = now
	}
	switch missing := limit - (count - carried) - credit; {
	case !f.flow.drainingAt.IsZero():
		f.awaitDrain(c, now, latest)
		return true, nil
	case limit == 0 && credit > 0:
		f.drain(c, now)
		return true, nil
	case count == 0 && (f.flow.unanswered && want > 0 || f.idle(now)):
		f.wake.Send()
		return false, f.detachEmpty(ctx, c, latest)
	case want == 0 && arriving == 0:
		f.reportStopped(inbox)
	case f.flow.unanswered:
	case missing > 0 && (missing >= limit/creditSteps || credit == 0):
		f.acks.window = max(f.acks.window, count+credit+missing)
		c.addCredit(missing)
		c.Grant(missing)
	}
	return want == 0 || oldest != lock{}, nil
}

// wanted is what the engine asks for. From a queue with a delivery limit the first message comes alone, since its count shows
// whether the others can bear another delivery.
func (f *feed) wanted() int {
	if f.maxDeliveries > 0 && !f.delivered.Load() { // read before the want, which that first delivery may lower
		return min(1, int(f.want.Load()))
	}
	return int(f.want.Load())
}

// idle never holds at an auto-delete queue, which would go with its consumer while the link only waits for its destination.
func (f *feed) idle(now time.Time) bool {
	return now.Sub(f.flow.wantedAt) > detachAfter && !f.source.link.From.AllowAutoDelete
}

// detachEmpty ends a consumer that holds nothing. It fails if a message has come since the latest, which no other consumer can settle.
func (f *feed) detachEmpty(ctx context.Context, c *consumer, latest time.Time) error {
	if err := f.detach(ctx); err != nil {
		return err
	}
	if _, _, last := c.expected(); last.After(latest) {
		return errLate
	}
	return nil
}

func (f *feed) reportStopped(inbox engine.Inbox) {
	if f.stopPending.Swap(false) {
		f.unsettled.onStop()
		inbox.Stopped()
	}
}

func (f *feed) drain(c *consumer, now time.Time) {
	drained := make(chan struct{})
	f.flow.drainingAt, f.flow.drained = now, drained
	f.workers.Go(func() {
		if c.Drain() {
			close(drained)
			f.wake.Send()
		}
	})
}

// awaitDrain ends a drain that the broker has answered, or has obeyed in silence.
func (f *feed) awaitDrain(c *consumer, now, latest time.Time) {
	select {
	case <-f.flow.drained:
	default:
		if min(now.Sub(f.flow.drainingAt), now.Sub(latest)) < drainPatience+2*c.RoundTrip {
			return
		}
		f.flow.unanswered = true
	}
	f.flow.drainingAt = time.Time{}
	credit, _, _ := c.expected()
	c.addCredit(-credit)
	f.wake.Send()
}
