package tcp

import "time"

// Stats are the kernel's figures for what this end of a connection sends.
type Stats struct {
	Sent, Resent int64         // bytes so far; Sent includes Resent
	PeerLimited  time.Duration // so far, for which the peer had no room
	Waiting      int           // bytes that were written and have not been sent once
	RTT, MinRTT  time.Duration
	Congestion   string
	Connections  int
}

// LimitedByLoss reports whether, since an earlier sample, lost packets have held back a connection
// that had bytes waiting. A full line loses packets too, but its queue lengthens the round trip.
func (s Stats) LimitedByLoss(earlier Stats) bool {
	const delayedAcks = 10 * time.Millisecond // what they add to the mean round trip of a slow connection
	return s.Resent > earlier.Resent && s.RTT < s.MinRTT*5/4+delayedAcks && s.Congestion != BBR
}
