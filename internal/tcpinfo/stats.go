// Package tcpinfo has the kernel's figures for a connection, and what follows from them. It reads no socket,
// so that policy can use it.
package tcpinfo

import "time"

// BBR is the congestion control that does not slow down for a lost packet.
const BBR = "bbr"

// Stats are the kernel's figures for one end of a connection.
type Stats struct {
	Sent, Resent int64         // bytes so far; Sent includes Resent
	PeerLimited  time.Duration // so far, for which the peer had no room
	BufferFull   bool          // the send buffer is full of bytes that are already on the line
	Waiting      int           // bytes that were written and have not been sent once
	RTT, MinRTT  time.Duration
	Congestion   string
	Connections  int

	Packets, OutOfOrder int64 // of data, received so far
}

// Plus returns the figures of two connections on one line, taken together. Times are the mean of all connections.
func (s Stats) Plus(other Stats) Stats {
	if other.Connections == 0 {
		return s
	}
	count := s.Connections + other.Connections
	mean := func(a, b time.Duration) time.Duration {
		return a + (b-a)*time.Duration(other.Connections)/time.Duration(count)
	}
	return Stats{
		Sent: s.Sent + other.Sent, Resent: s.Resent + other.Resent, Waiting: s.Waiting + other.Waiting,
		PeerLimited: mean(s.PeerLimited, other.PeerLimited), BufferFull: s.BufferFull || other.BufferFull,
		RTT: mean(s.RTT, other.RTT), MinRTT: mean(s.MinRTT, other.MinRTT),
		Congestion: other.Congestion, Connections: count,
		Packets: s.Packets + other.Packets, OutOfOrder: s.OutOfOrder + other.OutOfOrder,
	}
}

// Queued reports whether a queue on the line lengthens the round trip.
func (s Stats) Queued() bool {
	const delayedAcks = 10 * time.Millisecond // what they add to the mean round trip of a slow connection
	return s.RTT >= s.MinRTT*5/4+delayedAcks
}

// LimitedByLoss reports whether, since an earlier sample, lost packets have held back a connection
// that had bytes waiting. A full line loses packets too, but its queue lengthens the round trip.
func (s Stats) LimitedByLoss(earlier Stats) bool {
	return s.Resent > earlier.Resent && !s.Queued() && s.Congestion != BBR
}
