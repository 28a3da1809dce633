package move

import (
	"context"
	"sync"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/wake"
)

// The size of a round. It starts small, because nothing is known yet of the size of the messages.
const (
	firstRound = 1
	growth     = 8
	maxRound   = 10000
	roundBytes = 16 << 20 // two rounds are held at a time, well within max_inflight_bytes
)

// quota is a feed that takes exactly so many messages from the broker, so that those behind them are
// not delivered, marked as redelivered, or charged against a delivery limit.
//
// A consumer gets one more message for each ack. So the quota consumes in rounds, each with a consumer
// whose prefetch is its share, and holds a round's acks back until that consumer has been cancelled.
type quota struct {
	engine.Feed
	count int
	inbox engine.Inbox
	wake  wake.Signal

	revoked, failure error // to be read once Run has returned

	mu       sync.Mutex
	wanted   bool // by the engine
	owesStop bool
	taken    int
	largest  int
	round    int  // the size of the latest
	roundEnd int  // taken, once the round is complete; 0 between rounds
	ending   bool // its consumer is being cancelled
	last     uint64
	free     uint64 // the last tag whose ack earns the broker no credit
	settled  uint64
	withheld []settlement
}

type settlement struct {
	tag uint64
	how engine.Settlement
}

func newQuota(feed engine.Feed, count int) *quota {
	return &quota{Feed: feed, count: count, wake: wake.New()}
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
			q.change(func() { q.free = q.last })
			end()
			return <-result
		}
	}
}

func (q *quota) Want(prefetch int) {
	q.change(func() { q.owesStop, q.wanted = q.wanted && prefetch == 0, prefetch > 0 })
}

func (q *quota) Settle(tag uint64, how engine.Settlement) {
	q.change(func() { q.settled, q.withheld = max(q.settled, tag), append(q.withheld, settlement{tag, how}) })
}

func (q *quota) Deliver(d engine.Delivery) {
	var within bool
	q.change(func() {
		if within = q.taken < q.count; within {
			q.taken, q.last, q.largest = q.taken+1, d.Tag, max(q.largest, d.Message.Size())
		}
	})
	if within {
		q.inbox.Deliver(d)
	} else {
		q.Release(d.Message.Size()) // it goes back when the connection closes
	}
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
	return q.taken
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
	case q.wanted && q.taken < q.count && q.last-q.settled <= uint64(q.round):
		q.round = min(max(firstRound, growth*q.round), maxRound, max(1, roundBytes/max(1, q.largest)))
		share := min(q.round, q.count-q.taken)
		q.roundEnd = q.taken + share
		q.Feed.Want(share)
	}
}
