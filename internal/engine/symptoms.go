package engine

import (
	"errors"
	"time"

	"github.com/wanbridge/wanbridge/qos"
)

const (
	// lookInterval is how often a link that is behind looks for its bottleneck.
	lookInterval = 500*time.Millisecond - busyTick/2
	// behindAfter is the lag, beyond a round trip, that a link which keeps up may show between two samples of its source.
	behindAfter = time.Second
)

// bottleneckWatch is a session's search for its bottleneck. It is zero while the link keeps up.
type bottleneckWatch struct {
	lookedAt time.Time
	line     lineWatch
	pulling  bool // which end's connection line is of
	sign     qos.LineSign
	verdict  verdict

	// Since the last look.
	finished       int64 // the session's count at that look
	ticks, holding int
}

// watchBottleneck is called at each tick. A link that keeps up reads no figures.
func (s *session) watchBottleneck(now time.Time, unsent int) {
	w, t := &s.bottleneck, s.link.traffic
	behind, throttled := false, t.throttle.limiting(now)
	if (unsent > 0 || s.link.sample.Ready > 0 || s.pipe.held > 0) && !s.link.sample.Paused {
		lag, _ := t.lag.Read(now)
		behind = t.lag.Backlog() > 0 && lag > behindAfter+t.window.RTT()
	}
	if !behind && !throttled && w.verdict == (verdict{}) {
		*w = bottleneckWatch{}
		return
	}
	w.ticks++
	if unsent > 0 || 2*s.pipe.held >= s.want && s.pipe.held > 0 {
		w.holding++
	}
	if now.Sub(w.lookedAt) < lookInterval {
		return
	}
	found := symptoms{behind: behind, throttled: throttled}
	if behind {
		s.examine(now, &found)
	}
	w.verdict = w.verdict.after(diagnose(found))
	w.lookedAt, w.finished, w.ticks, w.holding = now, s.finished(), 0, 0
}

// examine fills in the symptoms of a link that is behind.
func (s *session) examine(now time.Time, found *symptoms) {
	w, window, link := &s.bottleneck, s.link.traffic.window, s.pipe.config
	found.stuck = !s.pipe.flowing() || !s.destinationSeen
	found.shortOfRoom = s.memory.short
	found.holding = 2*w.holding > w.ticks
	found.rtt, found.bound = window.RTT(), s.prefetchBound()
	found.turnaround = min(now.Sub(w.lookedAt), time.Hour) / time.Duration(max(s.finished()-w.finished, 1)) * time.Duration(s.want)

	found.pulling, found.relayed = window.Pulling(), link.To.Cluster.Relay.Addresses != nil
	if found.pulling {
		found.relayed = link.From.Cluster.Relay.Addresses != nil
	}
	if w.pulling != found.pulling {
		w.pulling, w.line = found.pulling, lineWatch{}
	}
	w.line.observe(now, s.pipe.lineStats(found.pulling))
	w.sign = qos.LineUnseen
	if w.line.coversPath(found.rtt) {
		found.line = w.line.signs(found.pulling)
		w.sign = found.line.forWindow(found.pulling)
	}
	found.lineFull = w.sign == qos.LineUnseen && window.LineFull()
}

// finished is a count that rises with each message that is forwarded, parked or dropped.
func (s *session) finished() int64 { return s.deliveries - int64(s.pipe.held) }

// prefetchBound returns the setting that keeps the prefetch from growing, or zero.
func (s *session) prefetchBound() Bottleneck {
	link := s.pipe.config
	switch {
	case link.Prefetch > 0 && s.want >= link.Prefetch:
		return fixedPrefetch
	case link.Prefetch == 0 && s.want >= link.MaxPrefetch:
		return maxPrefetch
	case s.limitedByMemory():
		return sharedMemory
	case s.link.traffic.window.LimitedByBytes():
		return maxInflightBytes
	}
	return Bottleneck{}
}

// bottleneck returns what limits the link. It changes nothing.
func (l *Link) bottleneck() Bottleneck {
	switch s := l.session; {
	case s != nil && s.bottleneck.verdict.current != Bottleneck{}:
		return s.bottleneck.verdict.current
	case s == nil && l.sourceError != nil && !errors.Is(l.sourceError, ErrStandby) && !wasInterrupted(l.sourceError) && !l.stopped:
		return sourceAway
	}
	return noBottleneck
}
