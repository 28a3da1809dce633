package engine

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Meter holds a link's counts. It outlives the link's restarts on reload.
type Meter struct {
	taken, returned           atomic.Int64
	forwarded, forwardedBytes atomic.Int64
	resent, reconnects        atomic.Int64
	gaps, gapMessages         atomic.Int64
	handOvers                 atomic.Int64
	dropped, parked           tally
	replies                   [len(replyOutcomes)]atomic.Int64
	stillParked               parkedContents
	onConfirm                 func(seconds float64)
}

// NewMeter returns a meter that reports each confirm's duration to onConfirm.
func NewMeter(onConfirm func(seconds float64)) *Meter {
	m := &Meter{dropped: tally{counts: map[string]int64{}}, parked: tally{counts: map[string]int64{}}, onConfirm: onConfirm}
	for reason, can := range reasons {
		if can.dropped {
			m.dropped.counts[string(reason)] = 0
		}
		if can.parked {
			m.parked.counts[string(reason)] = 0
		}
	}
	return m
}

func (m *Meter) onForwarded(size int, confirmTime time.Duration) {
	m.forwarded.Add(1)
	m.forwardedBytes.Add(int64(size))
	m.onConfirm(confirmTime.Seconds())
}

// Counts are a meter's readings.
type Counts struct {
	Taken, Returned           int64 // from the source, and back to it
	Forwarded, ForwardedBytes int64
	Resent, Reconnects        int64
	Gaps, GapMessages         int64
	HandOvers                 int64
	Dropped, Parked           map[string]int64 // by reason
}

// Counts reads the meter.
func (m *Meter) Counts() Counts {
	return Counts{
		Taken: m.taken.Load(), Returned: m.returned.Load(),
		Forwarded: m.forwarded.Load(), ForwardedBytes: m.forwardedBytes.Load(),
		Resent: m.resent.Load(), Reconnects: m.reconnects.Load(), HandOvers: m.handOvers.Load(),
		Gaps: m.gaps.Load(), GapMessages: m.gapMessages.Load(),
		Dropped: m.dropped.read(), Parked: m.parked.read(),
	}
}

// tally counts messages by reason, whether or not the table of reasons expects it.
type tally struct {
	mu     sync.Mutex
	counts map[string]int64
}

func (t *tally) add(reason Reason) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[string(reason)]++
}

func (t *tally) read() map[string]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.counts)
}

// Reason says why a message was dropped or parked. It is a metric label.
type Reason string

// The reasons.
const (
	ReasonCycle         Reason = "cycle"
	ReasonHopLimit      Reason = "hop_limit"
	ReasonRetry         Reason = "retry"
	ReasonFiltered      Reason = "filtered"
	ReasonUnroutable    Reason = "unroutable"
	ReasonExpired       Reason = "expired"
	ReasonRejected      Reason = "rejected"
	ReasonUnconfirmed   Reason = "unconfirmed" // acked early, and then let go with no confirm
	ReasonRefused       Reason = "refused"
	ReasonUndecodable   Reason = "undecodable"
	ReasonFilterError   Reason = "filter_error"
	ReasonDeliveryLimit Reason = "delivery_limit"
)

// reasons says what can become of a message for each reason. A meter reports these counts from the
// start, at zero, so that an alert on their increase sees the first message.
var reasons = map[Reason]struct{ dropped, parked bool }{
	ReasonCycle:         {dropped: true, parked: true},
	ReasonHopLimit:      {dropped: true, parked: true},
	ReasonRetry:         {dropped: true},
	ReasonFiltered:      {dropped: true, parked: true},
	ReasonUnroutable:    {dropped: true, parked: true},
	ReasonExpired:       {dropped: true},
	ReasonRejected:      {dropped: true},
	ReasonUnconfirmed:   {dropped: true},
	ReasonRefused:       {parked: true},
	ReasonUndecodable:   {parked: true},
	ReasonFilterError:   {parked: true},
	ReasonDeliveryLimit: {parked: true},
}

// ParkingReasons lists, in order, the reasons for which a message can be parked.
func ParkingReasons() (list []string) {
	for reason, can := range reasons {
		if can.parked {
			list = append(list, string(reason))
		}
	}
	slices.Sort(list)
	return list
}
