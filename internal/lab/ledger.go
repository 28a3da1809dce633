package lab

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"sync"
)

// Ledger numbers a series of messages from 0, and accounts for each of them at one destination.
// The series and the number are at the start of the body, so they survive any protocol.
type Ledger struct {
	*series
	entries []entry // by number; shorter than the series until the last messages arrive
	highest int     // of the numbers that have arrived
	settled int     // sent, and arrived or parked
	late    []int   // the numbers that were reordered
	tally   Tally
}

// series is the sending side, which the ledgers of several destinations can share.
type series struct {
	prefix []byte

	mu        sync.Mutex // guards the ledgers too
	confirmed []bool
	sent      int
	ledgers   []*Ledger
}

type entry struct {
	arrived, unflagged, parked bool
}

// Tally is the state of a ledger.
type Tally struct {
	Sent       int // confirmed to the publisher
	Lost       int // sent, but neither arrived nor parked
	Duplicated int // copies after a message's first
	Unflagged  int // copies without the resent header, after a message's first such copy
	Reordered  int // first arrivals that came after a higher number
	Parked     int
}

func (t Tally) String() string {
	return fmt.Sprintf("sent %d, lost %d, duplicated %d, unflagged %d, reordered %d, parked %d",
		t.Sent, t.Lost, t.Duplicated, t.Unflagged, t.Reordered, t.Parked)
}

// NewLedger starts a series.
func NewLedger() *Ledger {
	return (&series{prefix: []byte(rand.Text()[:6] + " ")}).Copy()
}

// Copy returns a ledger of the same series for another destination, where nothing has arrived yet.
func (s *series) Copy() *Ledger {
	s.mu.Lock()
	defer s.mu.Unlock()
	ledger := &Ledger{series: s}
	s.ledgers = append(s.ledgers, ledger)
	return ledger
}

// Next returns the next number, and a body that carries it, padded to size.
func (s *series) Next(size int) (n int, body []byte) {
	s.mu.Lock()
	n = len(s.confirmed)
	s.confirmed = append(s.confirmed, false)
	s.mu.Unlock()
	body = fmt.Appendf(make([]byte, 0, size), "%s%d ", s.prefix, n)
	return n, append(body, bytes.Repeat([]byte{'.'}, max(size-len(body), 0))...)
}

// Confirmed records that the source has taken responsibility for a message. One that it never
// confirms may arrive or not.
func (s *series) Confirmed(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.confirmed[n] = true
	s.sent++
	for _, l := range s.ledgers {
		if l.entry(n).accounted() {
			l.settled++
		}
	}
}

// Sent returns how many messages the source has confirmed.
func (s *series) Sent() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent
}

// Number returns the number in a body, if the body is of this series.
func (s *series) Number(body []byte) (n int, ok bool) {
	rest, ok := bytes.CutPrefix(body, s.prefix)
	if !ok {
		return 0, false
	}
	digits, _, _ := bytes.Cut(rest, []byte{' '})
	n, err := strconv.Atoi(string(digits))
	return n, err == nil
}

// Arrived records a copy at the destination, and reports whether the body is of this series.
func (l *Ledger) Arrived(body []byte, resent bool) bool {
	return l.update(body, func(n int, e *entry) {
		if e.arrived {
			l.tally.Duplicated++
		} else if n < l.highest {
			l.tally.Reordered++
			l.late = append(l.late, n)
		}
		if e.unflagged && !resent {
			l.tally.Unflagged++
		}
		e.arrived, e.unflagged = true, e.unflagged || !resent
		l.highest = max(l.highest, n)
	})
}

// Parked records a parked message, and reports whether the body is of this series.
func (l *Ledger) Parked(body []byte) bool {
	return l.update(body, func(_ int, e *entry) {
		if !e.parked {
			e.parked = true
			l.tally.Parked++
		}
	})
}

func (l *Ledger) update(body []byte, change func(int, *entry)) bool {
	n, ok := l.Number(body)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !ok || n < 0 || n >= len(l.confirmed) {
		return false
	}
	e := l.entry(n)
	if l.confirmed[n] && !e.accounted() {
		l.settled++
	}
	change(n, e)
	return true
}

func (l *Ledger) entry(n int) *entry {
	for len(l.entries) <= n {
		l.entries = append(l.entries, entry{})
	}
	return &l.entries[n]
}

func (e *entry) accounted() bool { return e.arrived || e.parked }

// Missing returns how many sent messages have neither arrived nor been parked.
func (l *Ledger) Missing() int { return l.Tally().Lost }

// Late returns the numbers of the messages that were reordered.
func (l *Ledger) Late() []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.late)
}

// Tally returns the counts so far.
func (l *Ledger) Tally() Tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	tally := l.tally
	tally.Sent, tally.Lost = l.sent, l.sent-l.settled
	return tally
}

func (l *Ledger) String() string { return l.Tally().String() }

// WantExactlyOnce fails t unless every message was parked, or arrived once and in order.
func (l *Ledger) WantExactlyOnce(t T) {
	t.Helper()
	l.want(t, "each message once, in order", func(got Tally) int { return got.Duplicated + got.Reordered })
}

// WantInOrder fails t unless nothing was lost, first arrivals kept their order, and all copies of
// a message but one were flagged: what a link promises through connection faults.
func (l *Ledger) WantInOrder(t T) {
	t.Helper()
	l.want(t, "each message, in order, with duplicates flagged", func(got Tally) int { return got.Unflagged + got.Reordered })
}

// WantAll is WantInOrder for faults that may reorder.
func (l *Ledger) WantAll(t T) {
	t.Helper()
	l.want(t, "each message, with duplicates flagged", func(got Tally) int { return got.Unflagged })
}

func (l *Ledger) want(t T, promise string, breaches func(Tally) int) {
	t.Helper()
	if got := l.Tally(); got.Sent == 0 || got.Lost > 0 || breaches(got) > 0 {
		t.Errorf("want %s; got %v", promise, got)
	}
}
