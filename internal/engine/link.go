// Package engine runs a link: it joins a Source to a Destination and keeps the delivery promises,
// whatever protocol either speaks.
//
// The policy is in pipeline, lane and ackTracker, which never block. Around them a link has a goroutine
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
	"github.com/wanbridge/wanbridge/internal/memory"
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
	Auditor     Auditor        // may be nil
	Memory      *memory.Budget // nil if only max_inflight_bytes bounds the link
	Demand      Demand         // nil unless the link moves messages only on demand
	Replies     Replies        // nil unless the link returns them

	// OfferLease is called between a hand-over and the next Source.Open, which then lets other replicas go first.
	// Only a link that is never handed over may leave it nil.
	OfferLease func()

	// SourceKeepsNoCopy says that a message which the link drops exists nowhere else, so that a drop
	// which is routine for other sources asks for attention.
	SourceKeepsNoCopy bool
	// SourceLimit is the size at which the source discards messages without telling the link.
	SourceLimit SourceLimit
}

// Link moves messages from a source to a destination.
type Link struct {
	spec Spec
	busy wake.Signal // wakes the clock from an idle tick

	mu              sync.Mutex
	traffic         *traffic
	session         *session      // nil while there is no feed
	sourceError     error         // why there is no feed; nil before the first attempt
	sourceStall     stallDetector // watches deliveries
	parkingRestarts int           // see maxParkingRestarts
	sample          Sample        // the last good one
	sampleError     error
	sampledAt       time.Time // of the last good one
	stopped         bool
	condition       Condition
	since           time.Time
	speed           speedometer
	losses          *lossDetector
	handOver        handOver
}

// New returns a link that is not running yet.
func New(spec Spec) *Link {
	now := time.Now()
	return &Link{
		spec:      spec,
		busy:      wake.New(),
		traffic:   newTraffic(now, spec.Link),
		condition: Condition{State: Connecting},
		since:     now,
		losses:    newLossDetector(spec),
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
	group.Go(func() { l.runTicker(alive) })
	if l.spec.Replies != nil {
		group.Go(func() { l.spec.Replies.Run(alive, l.spec.Memory) })
	}

	retry := backoff.Backoff{Ceiling: l.spec.Link.ReconnectDelay}
	for {
		feed, err := l.spec.Source.Open(ctx)
		if err == nil {
			err = l.serve(ctx, feed)
		}
		if ctx.Err() != nil {
			return
		}
		handedOver := errors.Is(err, errHandedOver)
		if handedOver {
			err = ErrStandby
			l.spec.OfferLease()
		}
		l.update(func(time.Time) { l.sourceError, l.handOver.offered = err, handedOver })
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
	l.update(func(time.Time) { l.traffic.throttle = newThrottle(limit) })
}

// update applies a change under the lock, then adjusts the prefetch and records and logs the link's condition.
func (l *Link) update(change func(now time.Time)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	change(now)
	if l.session != nil {
		l.session.updatePrefetch()
	}
	l.condition, l.since = l.conditionAt(now)
	l.spec.Log.logCondition(now, l.condition)
}

// observe takes a sample of the source.
func (l *Link) observe(sample Sample) {
	l.update(func(now time.Time) {
		if l.sampleError = sample.Err; sample.Err != nil {
			l.traffic.lag.OnUnseen(now)
			return
		}
		l.sample = sample
		l.spec.Log.meter.stillParked.onSample(sample.Parked)
		l.losses.onSample(now, sample.Ready, l.traffic.meanSize)
		l.sampledAt = now
		l.traffic.window.OnSourceCall(now, sample.CallTime)
		if errors.Is(l.sourceError, ErrStandby) {
			l.traffic.lag = qos.NewLag(now) // another replica's acks are invisible from here
		}
		if l.session.noDemand() {
			sample.Ready = 0 // messages without demand are not late, and may be meant for the source's own consumers
		}
		if l.traffic.lag.OnSample(now, sample.Ready); sample.Uncounted {
			l.traffic.lag.OnUnseen(now)
		} else if sample.Holds > 0 {
			l.traffic.lag.OnEmptyUntil(now.Add(sample.Holds))
		}
	})
}

// runTicker does the periodic work: every busyTick while messages move, and otherwise every idleTick,
// or as seldom as the source is sampled.
func (l *Link) runTicker(ctx context.Context) {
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
			l.speed.record(now, l.spec.Log.meter)
			l.losses.check(now)
			if l.session != nil && l.session.tick(now) {
				busy = nil
				timer.Reset(busyTick)
			} else {
				busy = l.busy
				timer.Reset(wake.Aligned(max(idleTick, l.sample.Holds)))
			}
		})
	}
}

// traffic is what a link has measured of its line and its messages. It outlives feeds, so that a
// reconnect forgets neither the round trip nor the age of the backlog.
type traffic struct {
	window   *qos.Window
	lag      *qos.Lag
	throttle throttle
	meanSize float64 // of recent messages
	meanCost float64
	room     int64 // the memory that the window is to fit in
}

func newTraffic(now time.Time, link config.Link) *traffic {
	return &traffic{
		window:   qos.NewWindow(qos.Limits{Fixed: link.Prefetch, Max: link.MaxPrefetch, MaxBytes: link.MaxInflightBytes}),
		lag:      qos.NewLag(now),
		room:     link.MaxInflightBytes,
		throttle: newThrottle(link.RateLimit),
	}
}

func (t *traffic) onDelivery(now time.Time, size, cost int) {
	t.window.OnDelivery(now, cost)
	t.lag.OnDelivery(now)
	t.throttle.arrived++
	t.meanSize, t.meanCost = movingMean(t.meanSize, size), movingMean(t.meanCost, cost)
}

func movingMean(mean float64, value int) float64 {
	if mean == 0 {
		return float64(value)
	}
	return mean + (float64(value)-mean)/256
}
