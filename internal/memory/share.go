package memory

import (
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/wake"
)

const (
	// shrinkGrace is how long a link may go on using more than its allowance. It needs the time to lower its
	// prefetch: with less room than that asks for, it would have to give messages back to the source.
	shrinkGrace = 5 * time.Second
	// reserveTime is how long a reservation stands while the link holds nothing.
	reserveTime = 10 * time.Second
	// refusalTime is how long a link counts as short of memory, and keeps its place in line, after it last asked in vain.
	refusalTime = 2 * time.Second
)

// Share is the memory of one link's feed. The feed takes and releases it, and the link adjusts it as time passes.
type Share struct {
	budget  *Budget
	changed wake.Signal

	mu        sync.Mutex // taken before the budget's
	claim     claim      // only this share changes it, so it may read it without the budget's lock
	held      int64
	peak      int64 // of held, since the last Adjust
	hasTurn   bool
	refused   bool // by the budget, since the last Adjust
	refusedAt time.Time
	overSince time.Time // zero while the share is within its allowance
	drainTo   int64     // once it has been over for too long, it takes nothing until it holds less than this; otherwise 0
	reserved  time.Time // when the reservation was last renewed or in use; zero if there is none
	closed    bool
}

// Changed signals that a message which did not fit may fit now. One goroutine may wait for it.
func (s *Share) Changed() wake.Signal { return s.changed }

// Take reports whether there is room for a message, and if so counts it until Release.
// A message that is larger than the ceiling fits once the link holds no other.
func (s *Share) Take(bytes int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := int64(bytes)
	if s.drainTo > 0 && s.held > 0 && s.held+size > s.drainTo {
		s.refused = true
		return false
	}
	if !s.underCeiling(size) || s.held+size > s.claim.granted && !s.request(size) {
		return false
	}
	s.hold(size)
	return true
}

// Overdraw is Take for a message that would come to harm if it went back to the source. The budget stretches
// for it, and without limit if that would be at any cost. The link's ceiling still holds.
func (s *Share) Overdraw(bytes int, atAnyCost bool) (ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := int64(bytes)
	if s.underCeiling(size) {
		s.budget.change(func(p *pool) { ok = p.overdraw(&s.claim, s.held+size, atAnyCost) })
	}
	if ok {
		s.hold(size)
	}
	return ok
}

func (s *Share) underCeiling(size int64) bool {
	return !s.closed && (s.held == 0 || s.held+size <= s.claim.ceiling)
}

func (s *Share) hold(size int64) {
	s.held += size
	s.peak = max(s.peak, s.held)
}

// request asks the budget for room. After a refusal, a link that holds messages makes do until the next Adjust.
func (s *Share) request(size int64) (ok bool) {
	if s.refused && s.held > 0 {
		return false
	}
	s.budget.change(func(p *pool) {
		ok = p.request(&s.claim, s.held, size)
		s.hasTurn = p.turn == &s.claim
	})
	s.refused = s.refused || !ok
	return ok
}

// Release says that the link no longer holds so many bytes.
func (s *Share) Release(bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held -= int64(bytes)
	s.passTurn()
	s.changed.Send()
}

func (s *Share) passTurn() {
	if s.hasTurn && s.held == 0 && s.reserved.IsZero() {
		s.hasTurn = false
		s.budget.change(func(p *pool) { p.endTurn(&s.claim) })
	}
}

// Reserve sets room aside for up to count messages of a size, and returns how many fit at once, which may be none.
// The share does not shrink until Unreserve, or until the link has held nothing for reserveTime.
func (s *Share) Reserve(now time.Time, bytes, count int) (fit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := int64(max(bytes, 1))
	if s.closed || size > s.claim.granted && (s.held > 0 || !s.request(size)) {
		return 0
	}
	s.reserved = now
	if !s.hasTurn {
		s.budget.change(func(p *pool) {
			p.grant(&s.claim, max(s.claim.granted, min(p.allowance(&s.claim), size*int64(count))))
		})
	}
	return int(max(1, min(s.claim.granted, s.claim.ceiling)/size))
}

// Unreserve ends a reservation.
func (s *Share) Unreserve() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reserved = time.Time{}
	s.passTurn()
}

// Outlook is what a link should make of its share.
type Outlook struct {
	Allowance int64 // what its window and prefetch should fit in; 0 if it is idle, or may have nothing
	Short     bool  // the budget, and not the link's ceiling, has lately kept a message waiting
	InTheWay  bool  // another link is starved, and would be helped by what this one holds
}

// Adjust gives back what the link has not used since the last call, and what it has over its allowance.
// Call it several times a second while the link holds or waits for anything. It costs an idle link no shared lock.
func (s *Share) Adjust(now time.Time, standing Standing) (o Outlook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, b := &s.claim, s.budget
	c.standing = standing
	if s.refused {
		s.refusedAt = now
	}
	if s.closed || c.granted == 0 && !s.hasTurn && s.refusedAt.IsZero() {
		return o
	}
	if o.Short = now.Sub(s.refusedAt) < refusalTime; !o.Short {
		s.refusedAt = time.Time{}
	}
	if !s.reserved.IsZero() && s.peak > 0 {
		s.reserved = now
	} else if now.Sub(s.reserved) > reserveTime {
		s.reserved = time.Time{}
	}
	s.passTurn()
	b.change(func(p *pool) {
		o.Allowance = p.allowance(c)
		p.grant(c, s.toKeep(now, o.Allowance))
		if !o.Short || standing == CutOff || s.peak > 0 && !s.refused {
			p.leaveLine(c) // it has stopped asking, and would hold up those behind it
		}
		wantsMore := o.Short || 2*s.peak > o.Allowance
		if p.waits(c) || standing == Moving && c.granted > 0 && wantsMore && o.Allowance < min(p.meagre(), c.ceiling) {
			b.starved[c] = true
		} else {
			delete(b.starved, c)
		}
		o.InTheWay = len(b.starved) > 0 && !b.starved[c] && (s.hasTurn || c.granted > p.meagre())
	})
	s.peak, s.refused = s.held, false
	if o.Short {
		s.changed.Send()
	}
	return o
}

// toKeep returns how much of its grant the share goes on with.
func (s *Share) toKeep(now time.Time, allowance int64) int64 {
	used := s.peak
	s.drainTo = 0
	switch {
	case !s.reserved.IsZero():
		return s.claim.granted
	case used <= allowance:
		s.overSince, used = time.Time{}, min(2*used, allowance)
	case s.overSince.IsZero():
		s.overSince = now
	case now.Sub(s.overSince) > shrinkGrace:
		s.drainTo, used = max(allowance, 1), max(s.held, allowance)
	}
	return min(s.claim.granted, used)
}

// Held returns the bytes that have been taken and not released.
func (s *Share) Held() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held
}

// Close gives everything back, once the link has let go of its messages. Nothing fits afterwards.
func (s *Share) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed, s.hasTurn = true, false
	s.budget.change(func(p *pool) {
		p.grant(&s.claim, 0)
		p.endTurn(&s.claim)
		p.leaveLine(&s.claim)
		p.links--
		delete(s.budget.wakes, &s.claim)
		delete(s.budget.starved, &s.claim)
	})
}
