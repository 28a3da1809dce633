package engine

import "sync/atomic"

// Meter holds a link's counts. It outlives the link's restarts on reload.
type Meter struct {
	forwarded, forwardedBytes atomic.Int64
	resent, reconnects        atomic.Int64
	gaps, gapMessages         atomic.Int64
	dropped, parked           tally
	onConfirm                 func(seconds float64)
}

// NewMeter returns a meter that reports each confirm's duration to onConfirm.
func NewMeter(onConfirm func(seconds float64)) *Meter {
	return &Meter{dropped: newTally(DropReasons), parked: newTally(ParkReasons), onConfirm: onConfirm}
}

// Counts are a meter's readings.
type Counts struct {
	Forwarded, ForwardedBytes int64
	Resent, Reconnects        int64
	Gaps, GapMessages         int64
	Dropped, Parked           map[string]int64 // by reason
}

// Counts reads the meter.
func (m *Meter) Counts() Counts {
	return Counts{
		Forwarded: m.forwarded.Load(), ForwardedBytes: m.forwardedBytes.Load(),
		Resent: m.resent.Load(), Reconnects: m.reconnects.Load(),
		Gaps: m.gaps.Load(), GapMessages: m.gapMessages.Load(),
		Dropped: m.dropped.read(), Parked: m.parked.read(),
	}
}

type tally map[Reason]*atomic.Int64

func newTally(reasons []Reason) tally {
	t := tally{}
	for _, reason := range reasons {
		t[reason] = new(atomic.Int64)
	}
	return t
}

func (t tally) read() map[string]int64 {
	counts := make(map[string]int64, len(t))
	for reason, n := range t {
		counts[string(reason)] = n.Load()
	}
	return counts
}
