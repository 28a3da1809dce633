package engine

import (
	"errors"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/memory"
)

const (
	// provenFor is how long a link counts as moving after its last message, however its traffic comes and goes.
	provenFor = 5 * time.Second
	// giveBackAfter lets a destination that is only reconnecting come back before its link gives up its messages.
	giveBackAfter = 3 * time.Second
)

var errMakingRoom = errors.New("giving back messages that cannot be sent now, since other links need the memory")

// memoryUse is a session's part in the process's budget.
type memoryUse struct {
	share        *memory.Share
	short        bool      // see memory.Outlook
	cutOff       bool      // what it lacks is a destination, more than memory
	progressedAt time.Time // as of the last tick
	flowingAt    time.Time // the last tick at which the link was not stuck
	emptySince   time.Time // since when it has held nothing for want of memory; otherwise zero
}

// Memory implements Inbox.
func (s *session) Memory() *memory.Share { return s.memory.share }

// adjustMemory gives back what the link does not use, and fits the window to what it may have.
func (s *session) adjustMemory(now time.Time) {
	m, p := &s.memory, s.pipe
	if p.progressed {
		p.progressed, m.progressedAt = false, now
	}
	if p.held == 0 || !p.stuck() || m.flowingAt.IsZero() {
		m.flowingAt = now
	}
	standing := s.standing(now)
	outlook := m.share.Adjust(now, standing)
	m.short = outlook.Short
	m.cutOff = standing == memory.CutOff
	if !m.short || m.cutOff || p.held > 0 || s.delivered {
		m.emptySince = time.Time{}
	} else if m.emptySince.IsZero() {
		m.emptySince = now
	}
	// A link that is cut off keeps its prefetch. Another would cost a new consumer, and bring more messages.
	if outlook.Allowance > 0 && !m.cutOff {
		p.traffic.room = outlook.Allowance
		p.traffic.window.SetMaxBytes(now, outlook.Allowance)
	}
	if outlook.InTheWay && now.Sub(m.flowingAt) > giveBackAfter && s.mayGiveBack() {
		p.log.Notice(errMakingRoom.Error())
		p.acks.ackOutOfOrder()
		s.end(errMakingRoom)
	}
}

func (s *session) standing(now time.Time) memory.Standing {
	reachable := false
	for _, l := range s.pipe.lanes {
		reachable = reachable || l.publisher != nil && l.publisher.Blocked() == ""
	}
	switch {
	case !reachable:
		return memory.CutOff
	case now.Sub(s.memory.progressedAt) < provenFor && (s.pipe.held == 0 || !s.pipe.stuck()):
		return memory.Moving
	}
	return memory.Unproven
}

// mayGiveBack reports whether all that the link holds can return to the source unharmed. None may be on its way
// to a broker, or have been acked. Nor may one have gone back before: a quorum queue would count that again, and reorder it.
func (s *session) mayGiveBack() bool {
	p := s.pipe
	if inflight, _ := p.load(); inflight+p.parking.inflight.Len() > 0 || p.closing || p.stopping || s.revoked != nil ||
		p.config.AckMode != config.OnConfirm {
		return false
	}
	if feed, ok := p.feed.(Pinner); ok && feed.Pinned() {
		return false
	}
	for e := p.acks.head; e != nil; e = e.next {
		if !e.settled && (e.budget.Used > 0 || e.budget.Last()) {
			return false
		}
	}
	return true
}

// limitedByMemory reports whether the budget keeps messages waiting, or has narrowed the window.
func (s *session) limitedByMemory() bool {
	t := s.link.traffic
	narrowed := s.pipe.held > 0 && t.room < s.pipe.config.MaxInflightBytes && t.window.LimitedByBytes()
	return !s.memory.cutOff && (s.memory.short || narrowed)
}

// waitsForMemory reports whether the link has been unable to take even one message for a while.
func (s *session) waitsForMemory(now time.Time) bool {
	return !s.memory.emptySince.IsZero() && now.Sub(s.memory.emptySince) > giveBackAfter
}
