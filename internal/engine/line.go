package engine

import (
	"time"

	"github.com/wanbridge/wanbridge/internal/tcpinfo"
	"github.com/wanbridge/wanbridge/qos"
)

const (
	// keptLooks is the span over which the kernel's figures are judged. It covers a cycle in which TCP
	// fills a router's queue, loses a packet and backs off.
	keptLooks = 8
	// repairMemory is how long a lost packet explains a slow sender: on a fast, long line, Cubic takes that long to recover.
	repairMemory = 30 * time.Second
)

// LineReader is a Feed or a Publisher that has the kernel's figures for its connection.
type LineReader interface {
	// LineStats does not block. The figures are zero where the system does not give them.
	LineStats() tcpinfo.Stats
}

// lineSigns is what TCP shows of the connection that carries a link's messages. All is false where it shows nothing.
type lineSigns struct {
	queued      bool // packets stand in a queue on the line
	lossy       bool // packets are lost again and again, with no queue
	backsOff    bool // the sender is held back by lost packets, with no queue
	waiting     bool // the sender has bytes that it may not send yet
	peerFull    bool // because the receiver has no room
	socketSmall bool // the sender's socket buffer holds less than the line does
	bbr         bool
}

// forWindow sums the signs up. A receiver cannot call a line clear, since it does not see the sender's socket.
func (s lineSigns) forWindow(receiving bool) qos.LineSign {
	switch {
	case s.queued:
		return qos.LineQueued
	case s.lossy:
		return qos.LineLossy
	case receiving:
		return qos.LineUnseen
	}
	return qos.LineClear
}

// A lineWatch keeps the recent figures of one connection, while its link has a backlog.
type lineWatch struct {
	looks      []lineLook
	repairedAt time.Time
}

type lineLook struct {
	tcpinfo.Stats
	at       time.Time
	repaired bool // packets were lost since the look before
}

func (w *lineWatch) observe(now time.Time, stats tcpinfo.Stats) {
	look := lineLook{Stats: stats, at: now}
	if n := len(w.looks); n > 0 {
		before := w.looks[n-1]
		if stats.Sent < before.Sent || stats.Packets < before.Packets {
			*w = lineWatch{} // another connection
		} else if look.repaired = stats.Resent > before.Resent || stats.OutOfOrder > before.OutOfOrder; look.repaired {
			w.repairedAt = now
		}
	}
	w.looks = append(w.looks[max(0, len(w.looks)-keptLooks):], look)
}

// signs judges the figures, of a connection that sends the messages or of one that receives them.
func (w *lineWatch) signs(receiving bool) (s lineSigns) {
	first, later := w.looks[0], w.looks[1:]
	last, mean := later[len(later)-1], tcpinfo.Stats{}
	var repairs, waits, fills int
	for _, look := range later {
		mean.RTT += look.RTT / time.Duration(len(later))
		if look.repaired {
			repairs++
		}
		if look.Waiting > 0 {
			waits++
		}
		if look.BufferFull {
			fills++
		}
	}
	mean.MinRTT = last.MinRTT
	s.queued = mean.Queued()
	s.lossy = repairs >= 2 && !s.queued
	if receiving {
		// The packets that follow a lost one arrive out of order until it is repaired. That is a quarter
		// of all at most from a sender that backs off, and most from one that carries on.
		s.waiting = s.lossy && 5*(last.OutOfOrder-first.OutOfOrder) >= 2*(last.Packets-first.Packets)
		s.backsOff = s.lossy && !s.waiting
		return s
	}
	span := last.at.Sub(first.at)
	s.bbr = last.Congestion == tcpinfo.BBR
	s.waiting = 2*waits > len(later)
	s.peerFull = 2*(last.PeerLimited-first.PeerLimited) > span
	s.socketSmall = 2*fills > len(later)
	s.backsOff = s.waiting && !s.queued && last.at.Sub(w.repairedAt) < repairMemory
	if s.bbr { // which gives way only to heavy loss
		s.backsOff = s.backsOff && 10*(last.Resent-first.Resent) > last.Sent-first.Sent
	}
	return s
}

// coversPath reports whether the connection spans a path with this round trip. One that ends at a nearby
// proxy says nothing of the line beyond.
func (w *lineWatch) coversPath(rtt time.Duration) bool {
	const withinSite = 10 * time.Millisecond
	last := w.looks[len(w.looks)-1]
	return len(w.looks) > 1 && last.Connections > 0 && (rtt < withinSite || 8*last.MinRTT >= rtt)
}

// lineStats returns the figures for the feed's connection, or else for those of the lanes taken together.
func (p *pipeline) lineStats(ofFeed bool) (total tcpinfo.Stats) {
	if ofFeed {
		if reader, ok := p.feed.(LineReader); ok {
			return reader.LineStats()
		}
		return total
	}
	for _, l := range p.lanes {
		if reader, ok := l.publisher.(LineReader); ok {
			total = total.Plus(reader.LineStats())
		}
	}
	return total
}
