package engine

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/internal/backoff"
	"github.com/wanbridge/wanbridge/internal/fifo"
	"github.com/wanbridge/wanbridge/internal/wake"
)

const unlimited = math.MaxInt32

// lane is the ordered line of messages for one publisher. It outlives the publisher's connections.
type lane struct {
	waiting  fifo.Queue[*entry] // never sent
	again    []*entry           // to be sent again, ahead of all that wait
	unsorted bool               // again is out of order
	inflight fifo.Queue[*entry] // sent and unanswered

	// After a nack or a refusal the oldest message goes alone, and each confirm lets one more follow.
	// That singles out a culprit, and keeps copies away from the other queues on the same exchange.
	burst   int
	holding bool // nothing goes until all is answered and retryAt has come
	retryAt time.Time
	retry   backoff.Backoff

	publisher Publisher // nil while there is no connection
	hangUp    func()    // ends the publisher's connection
	dialError error     // why the last attempt to connect or publish failed
	heldFor   error     // why the lane is backing off
	progress  progress
	wake      wake.Signal
}

func newLane(ceiling time.Duration) *lane {
	return &lane{burst: unlimited, retry: backoff.Backoff{Ceiling: ceiling}, wake: wake.New()}
}

func (l *lane) unsent() int { return l.waiting.Len() + len(l.again) }
func (l *lane) len() int    { return l.unsent() + l.inflight.Len() }

// moving reports whether the destination can be expected to answer soon.
func (l *lane) moving() bool {
	return l.publisher != nil && l.publisher.Blocked() == "" && l.heldFor == nil && !l.progress.stalled
}

// room is how many more messages the lane itself would let go now.
func (l *lane) room(now time.Time) int {
	if l.publisher == nil || l.publisher.Blocked() != "" {
		return 0
	}
	if l.holding {
		if l.inflight.Len() > 0 || now.Before(l.retryAt) {
			return 0
		}
		l.holding, l.burst = false, 1
	}
	return min(l.unsent(), l.burst-l.inflight.Len())
}

// send moves the oldest unsent message in flight.
func (l *lane) send(now time.Time) *entry {
	var e *entry
	if len(l.again) == 0 {
		e = l.waiting.Pop()
	} else {
		if l.unsorted {
			slices.SortFunc(l.again, func(a, b *entry) int { return cmp.Compare(a.tag, b.tag) })
			l.unsorted = false
		}
		e, l.again[0] = l.again[0], nil
		l.again = l.again[1:]
	}
	if l.inflight.Len() == 0 {
		l.progress.restart(now, l.publisher.Sent())
	}
	l.inflight.Push(e)
	return e
}

// succeeded notes an answer that disposed of a message.
func (l *lane) succeeded() {
	if l.holding {
		return
	}
	l.burst = min(l.burst+1, unlimited)
	l.heldFor = nil
	l.retry.Reset()
}

// hold keeps e for another try, from memory: requeueing would spend the source's delivery limit.
func (l *lane) hold(now time.Time, e *entry, cause error) {
	l.putBack(e)
	l.heldFor = cause
	if !l.holding {
		l.holding, l.retryAt = true, now.Add(l.retry.Next())
	}
}

// recall puts back all that is unanswered, now in doubt.
func (l *lane) recall() {
	for l.inflight.Len() > 0 {
		e := l.inflight.Pop()
		e.resent = true
		l.putBack(e)
	}
}

func (l *lane) putBack(e *entry) {
	l.again = append(l.again, e)
	l.unsorted = true
}
