// Package engine runs a link: it joins a Source to a Destination and keeps the delivery promises,
// whatever protocol either speaks.
//
// The policy is in pipeline, lane and ledger, which never block. Around them a link has a goroutine
// that consumes, two for each lane that publish and await confirms, one that watches the source
// and one that keeps time. They share one lock, and none holds it across the network.
package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/qos"
)

const (
	busyTick = 100 * time.Millisecond
	idleTick = time.Second
)

// Spec is what a link is made of.
type Spec struct {
	Link        config.Link
	Source      Source
	Destination Destination
	Parking     Destination // opened once there is something to park
	Inspector   Inspector
	Log         *Log
	Demand      Demand // nil unless the link moves messages only on demand
}

// Link moves messages from a source to a destination.
type Link struct {
	spec Spec
	busy wake.Signal // wakes the clock from an idle tick

	mu          sync.Mutex
	flow        *flow
	session     *session // nil while there is no feed
	sourceError error    // why there is none, unless it is too early to tell
	source      progress // of deliveries
	detours     int      // feeds given up since a message was last parked
	sample      Sample   // the last good one
	sampleError error
	sampledAt   time.Time // of the last good one
	stopped     bool
	condition   Condition
	since       time.Time
	speed       speedometer
	discards    *discards
}

// New returns a link that is not running yet.
func New(spec Spec) *Link {
	now := time.Now()
	return &Link{
		spec:      spec,
		busy:      wake.New(),
		flow:      newFlow(now, spec),
		condition: Condition{State: Connecting},
		since:     now,
		discards:  newDiscards(spec),
	}
}

// Run moves messages until ctx ends, reconnecting for ever. It then stops consuming, and waits a
// bounded time for what is in flight to be confirmed and acked.
func (l *Link) Run(ctx context.Context) {
	defer l.spec.Log.clearAll() // the next configuration of the link finds its own
	var group sync.WaitGroup
	defer group.Wait()
	alive, die := context.WithCancel(context.WithoutCancel(ctx))
	defer die()
	group.Go(func() { l.spec.Source.Watch(ctx, l.observe) })
	group.Go(func() { l.keepTime(alive) })

	retry := backoff.Backoff{Ceiling: l.spec.Link.ReconnectDelay}
	for {
		feed, err := l.spec.Source.Open(ctx)
		if err == nil {
			err = l.serve(ctx, feed)
		}
		if ctx.Err() != nil {
			return
		}
		l.update(func(time.Time) { l.sourceError = err })
		if wasInterrupted(err) || errors.Is(err, ErrStandby) {
			retry.Reset()
		}
		if !backoff.Sleep(ctx, retry.Next()) {
			return
		}
	}
}

// SetRateLimit changes the rate limit of a running link.
func (l *Link) SetRateLimit(limit config.RateLimit) {
	l.update(func(time.Time) { l.flow.throttle = newThrottle(limit) })
}

// update applies a change under the lock, and then all that follows from it.
func (l *Link) update(change func(now time.Time)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	change(now)
	if l.session != nil {
		l.session.regulate()
	}
	if c := l.assess(now); c != l.condition {
		if c.State != l.condition.State {
			l.since = now
		}
		l.condition = c
	}
	l.spec.Log.condition(now, l.condition)
}

func (l *Link) observe(sample Sample) {
	l.update(func(now time.Time) {
		if l.sampleError = sample.Err; sample.Err != nil {
			l.flow.lag.OnUnseen(now)
			return
		}
		l.sample, l.sampledAt = sample, now
		l.discards.onSample(now, sample.Ready, l.flow.meanSize)
		l.flow.window.OnSourceCall(now, sample.CallTime)
		if errors.Is(l.sourceError, ErrStandby) {
			l.flow.lag = qos.NewLag(now) // another replica's acks are invisible from here
		}
		if l.session.unwanted() {
			sample.Ready = 0 // they are not late, and may well be meant for the source's own consumers
		}
		if l.flow.lag.OnSample(now, sample.Ready); sample.Uncounted {
			l.flow.lag.OnUnseen(now)
		}
	})
}

func (l *Link) keepTime(ctx context.Context) {
	timer := time.NewTimer(idleTick)
	defer timer.Stop()
	busy := l.busy
	for {
		select {
		case <-ctx.Done():
			return
		case <-busy:
			busy = nil
			timer.Reset(busyTick)
			continue
		case <-timer.C:
		}
		l.update(func(now time.Time) {
			l.speed.record(now, l.flow.meter)
			l.discards.check(now)
			if l.session != nil && l.session.tick(now) {
				busy = nil
				timer.Reset(busyTick)
			} else {
				busy = l.busy
				timer.Reset(idleTick)
			}
		})
	}
}
