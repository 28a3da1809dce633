package engine

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/wake"
	"github.com/wanbridge/wanbridge/qos"
)

// stuckAfter is how long the oldest message may hold up the acks of those behind it.
const stuckAfter = time.Second

// session is a link's time with one feed, and so with the lease. It is the feed's Inbox.
type session struct {
	*pipeline
	owner  *Link
	opened time.Time
	cancel context.CancelCauseFunc

	want        int         // what the feed was last asked for
	consuming   bool        // the feed may still deliver
	reached     bool        // the destination has been connected
	delivered   bool        // since the last tick
	deliveredAt time.Time   // as of the last tick; zero if nothing ever was
	suspect     error       // why the feed before this one failed as soon as it was used
	revoked     error       // why the source took the consumer away
	ration      *ration     // nil unless the link moves messages only on demand
	drawn       wake.Signal // tells followDemand of a delivery
}

// serve runs a feed until it fails or ctx ends.
func (l *Link) serve(ctx context.Context, feed Feed) (err error) {
	// The session outlives ctx by the time that a clean stop takes.
	live, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	s := &session{pipeline: newPipeline(l.flow, feed), owner: l, opened: time.Now(), cancel: cancel}
	if l.spec.Demand != nil {
		s.ration, s.drawn = &ration{}, wake.New()
	}
	l.update(func(now time.Time) {
		if isUnproven(l.sourceError) {
			s.suspect = l.sourceError
		}
		if l.sampledAt.IsZero() {
			l.sampleError = nil // the first look can come before the buffer is declared
		}
		l.session, l.sourceError = s, nil
		l.source.restart(now, 0)
	})

	var group sync.WaitGroup
	for i, lane := range s.lanes {
		group.Go(func() { s.connect(live, lane, l.spec.Destination, i) })
	}
	group.Go(func() { s.connect(live, s.parking, l.spec.Parking, 0) })
	if l.spec.Demand != nil {
		group.Go(func() { s.followDemand(live, l.spec.Demand) })
	}
	group.Go(func() {
		select {
		case <-ctx.Done():
			s.stop(live)
		case <-live.Done():
		}
	})

	// Without the feed there is no lease, so the destination's connections end with it, at once.
	err = feed.Run(live, s)
	l.update(func(time.Time) { s.end(err) })
	group.Wait()

	l.update(func(now time.Time) {
		err = ended(context.Cause(live), now.Sub(s.opened), s.delivered || !s.deliveredAt.IsZero() || l.source.stalled)
		l.session, l.sourceError, l.stopped = nil, err, ctx.Err() != nil
		l.flow.lag.OnRequeue(now)
		l.discards.onSessionEnd(now, s.held)
	})
	if ctx.Err() == nil {
		l.flow.meter.reconnects.Add(1)
	}
	return err
}

// end ends the session for the first cause that it is given. The lock is held.
func (s *session) end(cause error) {
	s.closing = true
	s.cancel(cause)
}

// Deliver implements Inbox.
func (s *session) Deliver(d Delivery) {
	s.owner.mu.Lock()
	defer s.owner.mu.Unlock()
	s.deliver(time.Now(), d)
	if s.limit.oneAtATime() {
		s.regulate() // before the feed widens its first prefetch
	}
	if s.ration != nil {
		s.draw()
	}
	if !s.delivered {
		s.delivered = true
		s.owner.busy.Send()
	}
}

// Stopped implements Inbox.
func (s *session) Stopped() {
	s.owner.update(func(time.Time) { s.consuming = s.want > 0 })
}

// Revoked implements Inbox. What the link holds may be the only copy, if the queue was deleted; and
// consuming again before it has gone would spend another delivery at every consumer timeout.
func (s *session) Revoked(cause error) {
	s.owner.update(func(time.Time) { s.revoked, s.consuming = cause, false })
}

// regulate asks the feed for as many messages as the link can use.
func (s *session) regulate() {
	if s.revoked != nil && s.held == 0 {
		s.end(s.revoked)
	}
	want := s.prefetch()
	if want != s.want {
		s.want = want
		s.consuming = s.consuming || want > 0
		s.feed.Want(want)
	}
}

func (s *session) prefetch() int {
	// Consuming starts only once the destination is there, and the link is known not to be paused.
	ready := s.reached && !s.owner.sampledAt.IsZero()
	if ready && s.owner.sampledAt.Before(s.opened) && s.owner.discards.limited() {
		ready = false // or the buffer would be drained before it was seen to have filled in the outage
	}
	if !ready || s.owner.sample.Paused || s.stopping || s.revoked != nil {
		return 0
	}
	want := s.window.Prefetch()
	if s.link.Prefetch == 0 {
		want = min(want, s.throttle.enough(s.held, s.meanSize, s.window.RTT()))
	}
	if s.limit.oneAtATime() {
		want = 1
	}
	for _, l := range s.lanes {
		want = max(want, l.prefetch)
	}
	if s.ration != nil {
		return min(want, s.ration.prefetch())
	}
	if pending := s.parking.len(); pending > want/2 && !s.parking.moving() {
		// Messages that wait to be parked must not use up the prefetch and stop the rest.
		want = s.reachPast(pending, want)
	}
	if pending := len(s.unrouted.kept); pending > want/2 && !s.limit.oneAtATime() {
		// A routable message further back ends the wait. Each larger consumer adds to what is held already.
		fits := int(float64(s.link.MaxInflightBytes) / max(1, s.meanSize) / 4)
		want = min(s.reachPast(pending, want), max(want, 1<<bits.Len(uint(fits))/2))
	}
	return want
}

// reachPast returns a prefetch with room for want messages behind those that are pending.
func (s *session) reachPast(pending, want int) int {
	return min(want+2<<bits.Len(uint(pending)), max(want, s.link.MaxPrefetch))
}

// tick does what depends on the clock, and reports whether there is work under way.
func (s *session) tick(now time.Time) (busy bool) {
	inflight, unsent := s.load()
	s.window.OnTick(now, qos.Load{InFlight: inflight, Waiting: unsent, Ready: s.owner.sample.Ready})
	if head := s.ledger.head; head != nil && now.Sub(head.arrived) > stuckAfter && !s.flowing() {
		s.ledger.ackStragglers()
	}
	for _, l := range s.lanes {
		s.watchLane(now, l)
	}
	s.watchLane(now, s.parking)
	s.watchSource(now)
	s.guardLimit(now)
	s.retryUnrouted(now)
	s.nudgeLanes() // the window may have grown, or an alarm cleared

	busy = s.delivered || s.held > 0
	if s.delivered {
		s.delivered, s.deliveredAt = false, now
	}
	return busy
}

// flowing reports whether every lane that has work is getting it done.
func (s *session) flowing() bool {
	for _, l := range s.lanes {
		if l.len() > 0 && !l.moving() {
			return false
		}
	}
	return !s.unrouted.waiting() && (s.parking.len() == 0 || s.parking.moving())
}
