package move

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/plan"
)

// runEngine runs the engine until done says so, which it returns as errDone, or until it has been in trouble for too long.
func (r *run) runEngine(ctx context.Context, inspector engine.Inspector,
	newSource func(*engine.Log, context.CancelCauseFunc) engine.Source, done func(settled int, state engine.State) bool,
) (Progress, error) {
	running, end := context.WithCancelCause(ctx)
	defer end(nil)
	log := engine.DiscardLog()
	mover := engine.New(engine.Spec{
		Link: r.link, Source: newSource(log, end), Parking: failOnPark{fail: end}, Inspector: inspector, Log: log,
		Destination: &destination{Destination: plan.AMQPDestination(r.link, r.network, log), declarer: &r.declarer, fail: end},
	})
	var group sync.WaitGroup
	group.Go(func() { mover.Run(running) })
	end(r.monitor(running, mover, done))
	group.Wait()
	return r.progressOf(mover.Snapshot()), context.Cause(running)
}

func (r *run) monitor(ctx context.Context, mover *engine.Link, done func(int, engine.State) bool) error {
	var settled int
	var inTrouble time.Duration // since the last message was settled
	timeout, began := r.link.StallTimeout, time.Now()
	for last := time.Now(); backoff.Sleep(ctx, pollInterval); last = time.Now() {
		snap := mover.Snapshot()
		progress := r.progressOf(snap)
		r.show(progress)
		if now := progress.Moved + progress.Expired; now > settled {
			settled, inTrouble = now, 0
		} else if snap.State != engine.Running && (snap.Reason != "" || time.Since(began) > startTime) {
			inTrouble += time.Since(last)
		}
		switch {
		case done(settled, snap.State):
			return errDone
		case snap.State == engine.Stalled, inTrouble >= timeout:
			return fault.With(fmt.Errorf("nothing has moved for %v: %s", timeout, cmp.Or(snap.Reason, "still connecting")), snap.Remedy)
		}
	}
	return nil
}

func (r *run) progressOf(snap engine.Snapshot) Progress {
	originals := snap.Dropped[string(engine.ReasonFiltered)] // whose copies went in their place
	return Progress{
		Moved: int(snap.Forwarded + originals), Expired: int(snap.Dropped[string(engine.ReasonExpired)]), Total: r.total,
		Bytes: snap.ForwardedBytes, PerSecond: snap.MessagesPerSecond, Trouble: snap.Reason,
	}
}

func (r *run) showWaiting(why string) {
	r.showMu.Lock()
	r.waiting = why
	r.showMu.Unlock()
	r.show(Progress{})
}

func (r *run) show(p Progress) {
	r.showMu.Lock()
	defer r.showMu.Unlock()
	if p.Total = r.total; r.waiting != "" {
		p.Trouble = strings.TrimSuffix(r.waiting+"; "+p.Trouble, "; ")
	}
	r.report(p)
}
