package engine

import "math/bits"

// updatePrefetch asks the feed for as many messages as the link can use.
func (s *session) updatePrefetch() {
	if s.revoked != nil && s.pipe.held == 0 {
		s.end(s.revoked)
	}
	want := s.prefetch()
	if want != s.want {
		s.want = want
		s.consuming = s.consuming || want > 0
		s.pipe.feed.Want(want)
	}
}

// prefetch returns how many unsettled deliveries the link can use now, or 0 to stop consuming.
func (s *session) prefetch() int {
	// Consuming starts only once the destination is there, and the link is known not to be paused.
	ready := s.destinationSeen && !s.link.sampledAt.IsZero()
	if ready && s.link.sampledAt.Before(s.opened) && s.link.spec.SourceLimit != (SourceLimit{}) {
		ready = false // sample a limited buffer before draining it, to see whether it filled during the outage
	}
	if !ready || s.link.sample.Paused || s.pipe.stopping || s.leaving || s.revoked != nil {
		return 0
	}
	traffic := s.link.traffic
	want := traffic.window.Prefetch()
	if s.pipe.config.Prefetch == 0 {
		want = min(want, traffic.throttle.neededPrefetch(s.pipe.held, traffic.meanSize, traffic.window.RTT()))
	}
	if s.pipe.limit.oneAtATime() {
		want = 1
	}
	for _, l := range s.pipe.lanes {
		want = max(want, l.poison.prefetch)
	}
	if s.quota != nil {
		return min(want, s.quota.prefetch())
	}
	if pending := s.pipe.parking.len(); pending > want/2 && !s.pipe.parking.moving() {
		// Messages that wait to be parked must not use up the prefetch and stop the rest.
		want = s.pipe.prefetchPast(pending, want)
	}
	if pending := len(s.pipe.bindingWait.kept); pending > want/2 && !s.pipe.limit.oneAtATime() {
		// A routable message further back in the queue would end the wait for a binding. Stay well within
		// the link's memory, since each larger prefetch adds to the messages already held.
		fits := int(float64(traffic.room) / max(1, traffic.meanCost) / 4)
		want = min(s.pipe.prefetchPast(pending, want), max(want, 1<<bits.Len(uint(fits))/2))
	}
	return want
}

// prefetchPast returns a prefetch with room for want messages behind those that are pending.
func (p *pipeline) prefetchPast(pending, want int) int {
	return min(want+2<<bits.Len(uint(pending)), max(want, p.config.MaxPrefetch))
}
