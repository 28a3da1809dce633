package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/qos"
)

// stuckAfter is how long the oldest message may hold up the acks of those behind it.
const stuckAfter = time.Second

// session runs the goroutines of one feed, and so lasts as long as the link holds the lease. It is the
// feed's Inbox. The link's lock guards the session and its pipeline.
type session struct {
	pipe   *pipeline
	link   *Link
	opened time.Time
	cancel context.CancelCauseFunc

	memory          memoryUse
	bottleneck      bottleneckWatch
	deliveries      int64
	want            int          // what the feed was last asked for
	consuming       bool         // the feed may still deliver
	destinationSeen bool         // the destination has been connected
	delivered       bool         // since the last tick
	deliveredAt     time.Time    // as of the last tick; zero if nothing ever was
	earlierFailure  error        // why the feed before this one failed as soon as it was used
	revoked         error        // why the source took the consumer away
	quota           *demandQuota // nil unless the link moves messages only on demand
	quotaUsed       wake.Signal  // tells pollDemand of a delivery
	wasStandby      bool         // until this session began
	leaving         bool         // the link takes no more messages, so that it can be handed over
	leave           wake.Signal  // starts that hand-over
}

// serve runs a feed until it fails or ctx ends.
func (l *Link) serve(ctx context.Context, feed Feed) (err error) {
	// The session outlives ctx by the time that a clean stop takes.
	live, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	s := &session{pipe: newPipeline(l.spec, l.traffic, feed), link: l, opened: time.Now(), cancel: cancel, leave: wake.New()}
	s.memory.share = l.spec.Memory.Join(l.spec.Link.MaxInflightBytes)
	defer s.memory.share.Close()
	if l.spec.Demand != nil {
		s.quota, s.quotaUsed = &demandQuota{}, wake.New()
	}
	l.update(func(now time.Time) {
		if isUnproven(l.sourceError) {
			s.earlierFailure = l.sourceError
		}
		if l.sampledAt.IsZero() {
			l.sampleError = nil // the first sample can come before the buffer is declared
		}
		s.wasStandby = errors.Is(l.sourceError, ErrStandby)
		l.session, l.sourceError, l.handOver = s, nil, handOver{}
		l.sourceStall.restart(now, 0)
	})

	var group sync.WaitGroup
	for i, lane := range s.pipe.lanes {
		group.Go(func() { s.keepConnected(live, lane, l.spec.Destination, i) })
	}
	group.Go(func() { s.keepConnected(live, s.pipe.parking, l.spec.Parking, 0) })
	if l.spec.Demand != nil {
		group.Go(func() { s.pollDemand(live, l.spec.Demand) })
	}
	group.Go(func() {
		for live.Err() == nil {
			select {
			case <-ctx.Done():
				s.stop(live)
			case <-s.leave:
				s.handOver(ctx)
			case <-live.Done():
			}
		}
	})

	// Without the feed there is no lease, so the destination's connections end with it, at once.
	err = feed.Run(live, s)
	l.update(func(time.Time) { s.end(err) })
	group.Wait()

	handedOver := errors.Is(context.Cause(live), errHandedOver)
	l.update(func(now time.Time) {
		err = connectionLost(context.Cause(live), now.Sub(s.opened), s.delivered || !s.deliveredAt.IsZero() || l.sourceStall.stalled)
		l.session, l.sourceError, l.stopped = nil, err, ctx.Err() != nil
		if handedOver {
			err, l.sourceError = errHandedOver, ErrStandby
			l.offer(now, s)
		}
		l.traffic.lag.OnRequeue(now)
		s.pipe.abandon(now)
		l.losses.onSessionEnd(now, s.pipe.held)
	})
	if ctx.Err() == nil && !handedOver {
		l.spec.Log.meter.reconnects.Add(1)
	}
	return err
}

// end ends the session for the first cause that it is given. The lock is held.
func (s *session) end(cause error) {
	s.pipe.closing = true
	s.cancel(cause)
}

// Deliver implements Inbox.
func (s *session) Deliver(d Delivery) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	now := time.Now()
	s.pipe.deliver(now, d)
	s.deliveries++
	if first := !s.delivered && s.deliveredAt.IsZero(); first || s.pipe.limit.oneAtATime() {
		if first {
			s.adjustMemory(now)
		}
		s.updatePrefetch() // before the feed widens its first prefetch
	}
	if s.quota != nil {
		s.countAgainstQuota()
	}
	if !s.delivered {
		s.delivered = true
		s.link.busy.Send()
	}
}

// Stopped implements Inbox.
func (s *session) Stopped() {
	s.link.update(func(time.Time) { s.consuming = s.want > 0 })
}

// Revoked implements Inbox. The session goes on until the held messages are delivered: if the queue was
// deleted they are the only copies, and after a consumer timeout a new consumer would redeliver them each time.
func (s *session) Revoked(cause error) {
	s.link.update(func(time.Time) { s.revoked, s.consuming = cause, false })
}

// tick does what depends on the clock, and reports whether there is work under way.
func (s *session) tick(now time.Time) (busy bool) {
	inflight, unsent := s.pipe.load()
	s.watchBottleneck(now, unsent)
	s.link.traffic.window.OnTick(now, qos.Load{InFlight: inflight, Waiting: unsent, Ready: s.link.sample.Ready, Line: s.bottleneck.sign})
	if head := s.pipe.acks.head; head != nil && now.Sub(head.arrived) > stuckAfter && !s.pipe.flowing() {
		s.pipe.acks.ackOutOfOrder()
	}
	for _, l := range s.pipe.lanes {
		s.pipe.watchLane(now, l)
	}
	s.pipe.watchLane(now, s.pipe.parking)
	s.adjustMemory(now)
	s.watchSource(now)
	s.pipe.guardDeliveryLimit(now)
	s.pipe.probeBindings(now)
	s.pipe.wakeLanes() // the window may have grown, or an alarm cleared

	busy = s.delivered || s.pipe.held > 0 || s.memory.short
	if s.delivered {
		s.delivered, s.deliveredAt = false, now
	}
	return busy
}
