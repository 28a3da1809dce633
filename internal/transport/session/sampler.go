package session

import (
	"time"

	"github.com/wanbridge/wanbridge/internal/transport/tcp"
)

// sampleInterval is how often a session that has much to send looks at its connections.
const sampleInterval = 50 * time.Millisecond

// A sampler adds up the kernel's figures for a session's connections, and makes rounds of them.
type sampler struct {
	total  tcp.Stats
	active bool

	// The round in progress.
	start            time.Time
	atStart          tcp.Stats
	rtts             time.Duration // the sum over the samples
	samples, waiting int
	paths            int
}

// wakeFor starts sampling once a session has more to send than acks and heartbeats.
func (s *sampler) wakeFor(c *Conn) {
	if !s.active && c.sender.held() > 2*maxPayload {
		s.active = true
		c.wake.Send()
	}
}

// sample brings total up to date. Its counters go on rising when a connection is replaced.
func (s *sampler) sample(paths []*path) {
	now := tcp.Stats{Sent: s.total.Sent, Resent: s.total.Resent, Packets: s.total.Packets, OutOfOrder: s.total.OutOfOrder, PeerLimited: s.total.PeerLimited}
	for _, p := range paths {
		stats, count := p.Socket.Stats(), time.Duration(len(paths))
		now.Sent += max(stats.Sent-p.stats.Sent, 0)
		now.Resent += max(stats.Resent-p.stats.Resent, 0)
		now.PeerLimited += max(stats.PeerLimited-p.stats.PeerLimited, 0) / count
		now.BufferFull = now.BufferFull || stats.BufferFull
		now.Packets += max(stats.Packets-p.stats.Packets, 0)
		now.OutOfOrder += max(stats.OutOfOrder-p.stats.OutOfOrder, 0)
		now.Waiting += stats.Waiting
		now.RTT += stats.RTT / count
		now.MinRTT += stats.MinRTT / count
		now.Congestion = stats.Congestion
		p.stats = stats
	}
	now.Connections = len(paths)
	s.total = now
}

// observe takes a sample, and returns the round if that has ended it.
func (s *sampler) observe(now time.Time, paths []*path) (r round, ended bool) {
	s.sample(paths)
	if s.samples == 0 {
		s.start, s.atStart, s.rtts, s.waiting, s.paths = now, s.total, 0, 0, len(paths)
	}
	s.samples++
	s.rtts += s.total.RTT
	s.paths = min(s.paths, len(paths))
	if s.total.Waiting > 0 {
		s.waiting++
	}
	length := now.Sub(s.start)
	if length < stripeRound {
		return round{}, false
	}
	mean := s.total // a queue drains after each loss, so the last round trip alone could hide it
	mean.RTT = s.rtts / time.Duration(s.samples)
	r = round{
		rate:  float64(mean.Sent-mean.Resent-s.atStart.Sent+s.atStart.Resent) / length.Seconds(),
		paths: s.paths,
		lossy: 2*s.waiting > s.samples && mean.LimitedByLoss(s.atStart),
	}
	s.samples = 0
	return r, true
}
