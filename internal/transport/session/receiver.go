package session

import "maps"

const (
	// overhead is what a segment costs beyond its payload, so that tiny segments cannot outgrow a window.
	overhead = 96
	// minWindow is what each direction of a session may hold without drawing on the budget.
	minWindow = 64 << 10
	// maxWindow carries 400 Mbit/s over 300 ms, which is more than a broker takes on one connection.
	maxWindow = 16 << 20
)

func cost(payload []byte) int { return len(payload) + overhead }

// A receiver puts segments back in order, and holds them until they are read.
type receiver struct {
	memory share
	window int
	next   uint64            // the number of the first segment that has not arrived
	early  map[uint64][]byte // those that overtook it
	peak   int               // the most segments that early has held since it was made
	ready  [][]byte          // the segments before next that are unread
	offset int               // how much of ready[0] is read
	held   int               // the cost of early and ready
	read   uint64            // the cost of all that is read
}

// add takes a segment, and reports false if there is no room for it. That happens to an honest peer only
// if it sent a burst just as the window shrank, and it still has the segment.
func (r *receiver) add(number uint64, payload []byte) bool {
	if number < r.next || r.early[number] != nil {
		return true
	}
	awaited := number == r.next && len(r.ready) == 0 // without it, nothing that is held could ever be read
	if r.held+cost(payload) > r.window && !awaited {
		return false
	}
	r.held += cost(payload)
	if number != r.next {
		if r.early == nil {
			r.early = map[uint64][]byte{}
		}
		r.early[number] = payload
		r.peak = max(r.peak, len(r.early))
		return true
	}
	for ; payload != nil; payload = r.early[r.next] {
		delete(r.early, r.next)
		r.ready = append(r.ready, payload)
		r.next++
	}
	// A map never shrinks, and the budget counts only the segments that are still in it.
	if len(r.early) < r.peak/2 {
		r.early, r.peak = maps.Collect(maps.All(r.early)), len(r.early)
	}
	return true
}

// take copies out what is ready.
func (r *receiver) take(p []byte) (n int) {
	for n < len(p) && len(r.ready) > 0 {
		first := r.ready[0]
		copied := copy(p[n:], first[r.offset:])
		n, r.offset = n+copied, r.offset+copied
		if r.offset == len(first) {
			r.held, r.read = r.held-cost(first), r.read+uint64(cost(first))
			r.ready[0], r.ready, r.offset = nil, r.ready[1:], 0
		}
	}
	if len(r.ready) == 0 {
		r.ready = nil // frees the array, which the budget does not count
	}
	return n
}

// resize gives the peer as much of the window that it wants as the budget allows.
func (r *receiver) resize(want uint64) {
	r.window = minWindow + r.memory.resize(int(min(want, maxWindow))-minWindow, r.held-minWindow)
}
