package move

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/memory"
	"github.com/wanbridge/wanbridge/internal/wake"
)

// The size of a round. It is one message until that is confirmed, so that a destination which takes none
// costs the others no delivery.
const (
	roundGrowth = 8
	roundBytes  = 16 << 20 // two rounds are held at a time, well within max_inflight_bytes
)

// countedFeed is a feed that takes exactly so many messages from the broker, so that those behind them are
// not delivered, marked as redelivered, or charged against a delivery limit.
//
// A consumer gets one more message for each ack. So this feed consumes in rounds, each with a consumer
// whose prefetch is its share, and holds a round's acks back until that consumer has been cancelled.
type countedFeed struct {
	engine.Feed
	count         int
	depth         int // of the source, at the start
	maxRound      int
	beforeRequeue func(*countedFeed)
	inbox         engine.Inbox
	wake          wake.Signal

	revoked, failure error // to be read once Run has returned

	mu             sync.Mutex
	wanted         bool // by the engine
	stopPending    bool
	confirmedOne   bool // the destination has taken a message
	closing        bool // the engine has let go, and what comes now is only given back
	restoringOrder bool // see restoreOrder
	taken          int
	extra          int               // of those, since the engine let go
	held           []engine.Delivery // unsettled, oldest first
	latest         engine.Delivery
	largest        int
	round          int  // the size of the latest
	roundEnd       int  // taken, once the round is complete; 0 between rounds
	ending         bool // its consumer is being cancelled
	last           uint64
	ackableUpTo    uint64 // the last tag of a cancelled consumer, whose ack brings no new delivery
	pendingAcks    []settlement
}

type settlement struct {
	tag uint64
	how engine.Settlement
}

// Run outlives ctx by the moment that it takes to pass on the last acks.
func (q *countedFeed) Run(ctx context.Context, inbox engine.Inbox) error {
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
			q.update(func() { q.closing = true })
			q.beforeRequeue(q)
			q.restoreOrder()
			q.update(func() { q.ackableUpTo, q.restoringOrder = q.last, false })
			end()
			return <-result
		}
	}
}

func (q *countedFeed) Want(prefetch int) {
	q.update(func() {
		if !q.closing {
			q.stopPending, q.wanted = q.wanted && prefetch == 0, prefetch > 0
		}
	})
}

func (q *countedFeed) Settle(tag uint64, how engine.Settlement) {
	q.update(func() {
		i, held := slices.BinarySearchFunc(q.held, tag, func(d engine.Delivery, tag uint64) int { return cmp.Compare(d.Tag, tag) })
		if !held {
			return // a late confirm of what was moved after the engine let go
		}
		q.pendingAcks, q.confirmedOne = append(q.pendingAcks, settlement{tag, how}), q.confirmedOne || how != engine.RejectOne
		if how == engine.AckThrough {
			clear(q.held[:i+1])
			q.held = q.held[i+1:]
		} else {
			q.held = slices.Delete(q.held, i, i+1)
		}
	})
}

func (q *countedFeed) Deliver(d engine.Delivery) {
	var within bool
	q.update(func() {
		if q.taken >= q.count {
			return
		}
		q.taken, q.last, q.latest, q.largest = q.taken+1, d.Tag, d, max(q.largest, d.Cost())
		if within = !q.closing; within {
			q.held = append(q.held, d)
		} else {
			q.extra++
		}
	})
	if within {
		d.Count, d.MaxDeliveries = 0, 0 // or the engine would try to park it
		q.inbox.Deliver(d)
	} else {
		q.Release(d.Cost()) // it goes back when the connection closes
	}
}

// oldest returns the oldest unsettled delivery, if any, and how deep the source will be with that one back in it.
func (q *countedFeed) oldest() (d engine.Delivery, depth int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.held) > 0 {
		d = q.held[0]
	}
	return d, q.depth - (q.taken - q.extra - len(q.held))
}

// restoreOrder takes the rest of what an earlier consumer gave back, since a quorum queue would put
// what this one gives back behind that.
func (q *countedFeed) restoreOrder() {
	const timeout = 3 * time.Second // other consumers may have taken them
	q.update(func() { q.count, q.wanted, q.restoringOrder = q.depth, true, true })
	for taken, since := 0, time.Now(); time.Since(since) < timeout; time.Sleep(time.Millisecond) {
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
func (q *countedFeed) outOfOrder() bool {
	return len(q.held) > 0 && q.latest.Count > 0 && !q.held[0].Budget().HalfUsed()
}

// nextRound returns the size of a round that may start now, or 0.
func (q *countedFeed) nextRound() int {
	switch {
	case q.closing:
		if !q.restoringOrder || !q.outOfOrder() {
			return 0
		}
	case !q.confirmedOne || q.latest.Budget().HalfUsed():
		return max(0, 1-len(q.held))
	case len(q.held) > q.round:
		return 0
	}
	return min(roundGrowth*q.round, q.maxRound, max(1, roundBytes/max(1, q.largest)))
}

func (q *countedFeed) Memory() *memory.Share { return q.inbox.Memory() }

func (q *countedFeed) Stopped() {
	q.update(func() { q.roundEnd, q.ending, q.ackableUpTo = 0, false, q.last })
}

func (q *countedFeed) Revoked(cause error) {
	q.revoked = cause
	q.inbox.Revoked(cause)
}

// endRound ends a round that cannot be completed while its acks are held back.
func (q *countedFeed) endRound() {
	q.update(func() { q.roundEnd = min(q.roundEnd, max(q.taken, 1)) })
}

// inRound reports whether the feed is asking for more.
func (q *countedFeed) inRound() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.taken < q.roundEnd
}

func (q *countedFeed) progress() (taken int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.taken - q.extra
}

// update applies a change, and then passes on acks and starts or ends a round as the new state allows.
func (q *countedFeed) update(apply func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	apply()
	for len(q.pendingAcks) > 0 && q.pendingAcks[0].tag <= q.ackableUpTo {
		q.Feed.Settle(q.pendingAcks[0].tag, q.pendingAcks[0].how)
		q.pendingAcks = q.pendingAcks[1:]
	}
	switch inRound := q.roundEnd > 0; {
	case inRound && !q.ending && (q.taken >= q.roundEnd || !q.wanted):
		q.ending = true
		q.Feed.Want(0)
	case inRound:
	case q.stopPending:
		q.stopPending = false
		q.wake.Send()
	case q.wanted && q.taken < q.count && q.nextRound() > 0:
		q.round = q.nextRound()
		share := min(q.round, q.count-q.taken)
		q.roundEnd = q.taken + share
		q.Feed.Want(share)
	}
}
