package move

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wake"
)

// The size of a round. It is one message until that is confirmed, so that a destination which takes none
// costs the others no delivery.
const (
	growth     = 8
	roundBytes = 16 << 20 // two rounds are held at a time, well within max_inflight_bytes
)

// quota is a feed that takes exactly so many messages from the broker, so that those behind them are
// not delivered, marked as redelivered, or charged against a delivery limit.
//
// A consumer gets one more message for each ack. So the quota consumes in rounds, each with a consumer
// whose prefetch is its share, and holds a round's acks back until that consumer has been cancelled.
type quota struct {
	engine.Feed
	count    int
	depth    int // of the source, at the start
	maxRound int
	leaving  func(*quota)
	inbox    engine.Inbox
	wake     wake.Signal

	revoked, failure error // to be read once Run has returned

	mu       sync.Mutex
	wanted   bool // by the engine
	owesStop bool
	proven   bool // the destination has taken a message
	left     bool // the engine has let go, and what comes now is only given back
	ordering bool // see keepOrder
	taken    int
	extra    int               // of those, since the engine let go
	held     []engine.Delivery // unsettled, oldest first
	latest   engine.Delivery
	largest  int
	round    int  // the size of the latest
	roundEnd int  // taken, once the round is complete; 0 between rounds
	ending   bool // its consumer is being cancelled
	last     uint64
	free     uint64 // the last tag whose ack earns the broker no credit
	withheld []settlement
}

type settlement struct {
	tag uint64
	how engine.Settlement
}

func newQuota(feed engine.Feed, count, depth, maxRound int, leaving func(*quota)) *quota {
	return &quota{Feed: feed, count: count, depth: depth, maxRound: maxRound, leaving: leaving, wake: wake.New()}
}

// Run outlives ctx by the moment that it takes to pass on the last acks.
func (q *quota) Run(ctx context.Context, inbox engine.Inbox) error {
	q.inbox = inbox
	live, end := context.WithCancel(context.WithoutCancel(ctx))
	result := make(chan error, 1)
	go func() { result <- q.Feed.Run(live, q) }()
	defer end()
	for {
		select {
		case q.failure = <-result:
			return q.failure
		case <-q.wake:
			inbox.Stopped() // not from Want, whose caller holds the link's lock
		case <-ctx.Done():
			q.change(func() { q.left = true })
			q.leaving(q)
			q.keepOrder()
			q.change(func() { q.free, q.ordering = q.last, false })
			end()
			return <-result
		}
	}
}

func (q *quota) Want(prefetch int) {
	q.change(func() {
		if !q.left {
			q.owesStop, q.wanted = q.wanted && prefetch == 0, prefetch > 0
		}
	})
}

func (q *quota) Settle(tag uint64, how engine.Settlement) {
	q.change(func() {
		i, held := slices.BinarySearchFunc(q.held, tag, func(d engine.Delivery, tag uint64) int { return cmp.Compare(d.Tag, tag) })
		if !held {
			return // a late confirm of what was moved after the engine let go
		}
		q.withheld, q.proven = append(q.withheld, settlement{tag, how}), q.proven || how != engine.RejectOne
		if how == engine.AckThrough {
			clear(q.held[:i+1])
			q.held = q.held[i+1:]
		} else {
			q.held = slices.Delete(q.held, i, i+1)
		}
	})
}

func (q *quota) Deliver(d engine.Delivery) {
	var within bool
	q.change(func() {
		if q.taken >= q.count {
			return
		}
		q.taken, q.last, q.latest, q.largest = q.taken+1, d.Tag, d, max(q.largest, d.Message.Size())
		if within = !q.left; within {
			q.held = append(q.held, d)
		} else {
			q.extra++
		}
	})
	if within {
		d.Count, d.MaxDeliveries = 0, 0 // or the engine would try to park it
		q.inbox.Deliver(d)
	} else {
		q.Release(d.Message.Size()) // it goes back when the connection closes
	}
}

// oldest returns the oldest unsettled delivery, if any, and how deep the source will be with that one back in it.
func (q *quota) oldest() (d engine.Delivery, depth int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.held) > 0 {
		d = q.held[0]
	}
	return d, q.depth - (q.taken - q.extra - len(q.held))
}

// keepOrder takes the rest of what an earlier consumer gave back, since a quorum queue would put
// what this one gives back behind that.
func (q *quota) keepOrder() {
	const patience = 3 * time.Second // other consumers may have taken them
	q.change(func() { q.count, q.wanted, q.ordering = q.depth, true, true })
	for taken, since := 0, time.Now(); time.Since(since) < patience; time.Sleep(time.Millisecond) {
		q.mu.Lock()
		done, now := !q.outOfOrder() || q.taken >= q.depth, q.taken
		q.mu.Unlock()
		if done {
			return
		}
		if now > taken {
			taken, since = now, time.Now()
		}
	}
}

// outOfOrder reports whether more that was given back before may follow what is held, and can bear another delivery.
func (q *quota) outOfOrder() bool {
	return len(q.held) > 0 && q.latest.Count > 0 && !q.held[0].Budget().HalfUsed()
}

// nextRound returns the size of a round that may start now, or 0.
func (q *quota) nextRound() int {
	switch {
	case q.left:
		if !q.ordering || !q.outOfOrder() {
			return 0
		}
	case !q.proven || q.latest.Budget().HalfUsed():
		return max(0, 1-len(q.held))
	case len(q.held) > q.round:
		return 0
	}
	return min(growth*q.round, q.maxRound, max(1, roundBytes/max(1, q.largest)))
}

func (q *quota) Stopped() {
	q.change(func() { q.roundEnd, q.ending, q.free = 0, false, q.last })
}

func (q *quota) Revoked(cause error) {
	q.revoked = cause
	q.inbox.Revoked(cause)
}

// cut ends a round that cannot be completed while its acks are held back.
func (q *quota) cut() {
	q.change(func() { q.roundEnd = min(q.roundEnd, max(q.taken, 1)) })
}

func (q *quota) progress() (taken int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.taken - q.extra
}

// change applies a change, and then all that follows from it.
func (q *quota) change(apply func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	apply()
	for len(q.withheld) > 0 && q.withheld[0].tag <= q.free {
		q.Feed.Settle(q.withheld[0].tag, q.withheld[0].how)
		q.withheld = q.withheld[1:]
	}
	switch inRound := q.roundEnd > 0; {
	case inRound && !q.ending && (q.taken >= q.roundEnd || !q.wanted):
		q.ending = true
		q.Feed.Want(0)
	case inRound:
	case q.owesStop:
		q.owesStop = false
		q.wake.Send()
	case q.wanted && q.taken < q.count && q.nextRound() > 0:
		q.round = q.nextRound()
		share := min(q.round, q.count-q.taken)
		q.roundEnd = q.taken + share
		q.Feed.Want(share)
	}
}
