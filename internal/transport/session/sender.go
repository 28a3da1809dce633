package session

import (
	"fmt"
	"slices"
	"time"
)

const (
	// maxUnsent keeps a backlog with the writer, where it can still be held back, and not in the session.
	maxUnsent = 48 << 10
	// windowLife is how long a window stands after it was last needed.
	windowLife = 10 * time.Second
)

// A segment is part of the stream that the peer has not acknowledged.
type segment struct {
	payload []byte
	end     uint64    // the cost of the stream up to and including it
	path    *path     // that carried it last
	sentAt  time.Time // when
}

// A sender keeps what is written until the peer acknowledges it, and says what to send next.
type sender struct {
	memory   share
	segments []segment
	first    uint64   // the number of segments[0]
	unsent   uint64   // the number of the first segment that was never sent
	again    []uint64 // the numbers to send once more, in order
	end      uint64   // as in an ack

	written, sent, acked uint64 // costs of the stream
	limit                uint64 // the cost up to which the peer has room

	window   int       // the most that may be unacknowledged
	peaks    [2]int    // the most that was, in this windowLife and the one before
	peakTime time.Time // when this one began
}

func (s *sender) held() int { return int(s.written - s.acked) }

// bytes returns the payload that the peer is not known to have.
func (s *sender) bytes() int { return s.held() - len(s.segments)*overhead }

// write takes as much of p as there is room for.
func (s *sender) write(p []byte) (n int) {
	for n < len(p) && s.written-s.sent < maxUnsent && s.held()+maxPayload+overhead <= s.window {
		// A segment that was sent must stay as it is, since the peer may get either copy.
		if s.written == s.sent || len(s.last().payload) == maxPayload {
			s.written += overhead
			s.segments = append(s.segments, segment{})
		}
		last := s.last()
		part := p[n:min(len(p), n+maxPayload-len(last.payload))]
		n, s.written = n+len(part), s.written+uint64(len(part))
		last.payload, last.end = append(last.payload, part...), s.written
	}
	return n
}

func (s *sender) last() *segment { return &s.segments[len(s.segments)-1] }

func (s *sender) segment(number uint64) *segment { return &s.segments[number-s.first] }

// fresh reports whether a segment waits that was never sent, and that the peer has room for.
func (s *sender) fresh() bool { return s.sent < s.written && s.segment(s.unsent).end <= s.limit }

// next returns a segment for a path to carry, or nil.
func (s *sender) next(p *path, now time.Time) (number uint64, payload []byte) {
	switch {
	case len(s.again) > 0 && s.segment(s.again[0]).path != p && s.segment(s.again[0]).end <= s.limit:
		number, s.again = s.again[0], s.again[1:]
	case s.fresh():
		number, s.sent = s.unsent, s.segment(s.unsent).end
		s.unsent++
	default:
		return 0, nil
	}
	segment := s.segment(number)
	segment.path, segment.sentAt = p, now
	return number, segment.payload
}

// acknowledge forgets the segments before the one numbered received.
func (s *sender) acknowledge(received uint64) error {
	if received > s.unsent {
		return fmt.Errorf("%w: it acknowledges what was never sent", ErrCorrupt)
	}
	if received <= s.first {
		return nil
	}
	count := received - s.first
	s.acked = s.segments[count-1].end
	clear(s.segments[:count])
	s.segments, s.first = s.segments[count:], received
	stale, _ := slices.BinarySearch(s.again, received)
	s.again = s.again[stale:]
	if len(s.segments) == 0 {
		s.segments, s.again = nil, nil // frees the arrays, which the budget does not count
	}
	return nil
}

// resend queues the unacknowledged segments that lost chooses, for any path but the one that carried them.
func (s *sender) resend(lost func(*segment) bool) {
	for number := s.first; number < s.unsent; number++ {
		if lost(s.segment(number)) {
			s.again = append(s.again, number)
		}
	}
	slices.Sort(s.again)
	s.again = slices.Compact(s.again)
}

// cancelResends leaves the only remaining path to deliver its own segments. No other path could take them,
// so they would hold up the resends behind them.
func (s *sender) cancelResends(only *path) {
	s.again = slices.DeleteFunc(s.again, func(number uint64) bool { return s.segment(number).path == only })
}

// resize keeps the window at a power of two that is at least twice what is in flight, as far as the
// budget allows. The window then grows faster than TCP's slow start, and never holds that back.
func (s *sender) resize(now time.Time) {
	if now.Sub(s.peakTime) > windowLife {
		s.peaks, s.peakTime = [2]int{0, s.peaks[0]}, now
	}
	s.peaks[0] = max(s.peaks[0], s.held())
	want := minWindow
	for want < 2*max(s.peaks[0], s.peaks[1]) && want < maxWindow {
		want *= 2
	}
	s.window = minWindow + s.memory.resize(want-minWindow, s.held()-minWindow)
}
