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

	trial

	room room
	sent int         // so far, resends included
	look wake.Signal // tells the gauge that the room may need measuring

	publisher Publisher // nil while there is no connection
	hangUp    func()    // ends the publisher's connection
	dialError error     // why the last attempt to connect or publish failed
	heldFor   error     // why the lane is backing off
	progress  progress
	wake      wake.Signal
}

func newLane(ceiling time.Duration) *lane {
	return &lane{burst: unlimited, retry: backoff.Backoff{Ceiling: ceiling}, wake: wake.New(), look: wake.New()}
}

func (l *lane) unsent() int { return l.waiting.Len() + len(l.again) }
func (l *lane) len() int    { return l.unsent() + l.inflight.Len() }

// moving reports whether the destination can be expected to answer soon.
func (l *lane) moving() bool {
	return l.publisher != nil && l.publisher.Blocked() == "" && l.heldFor == nil && !l.progress.stalled
}

// allowance is how many more messages the lane itself would let go now, as one of so many lanes.
func (l *lane) allowance(now time.Time, lanes int) int {
	if l.publisher == nil || l.publisher.Blocked() != "" {
		return 0
	}
	if l.holding {
		if l.inflight.Len() > 0 || now.Before(l.retryAt) {
			return 0
		}
		l.holding, l.burst = false, 1
	}
	burst := l.burst
	if l.onTrial() {
		burst = 1
	}
	return min(burst-l.inflight.Len(), l.room.free(now, l.sent, l.inflight.Len(), lanes))
}

// next removes the oldest unsent message, or a witness if one is wanted.
func (l *lane) next() (e *entry) {
	l.sort()
	switch {
	case l.wantWitness:
		return l.takeWitness()
	case len(l.again) == 0:
		return l.waiting.Pop()
	}
	e, l.again[0] = l.again[0], nil
	l.again = l.again[1:]
	return e
}

func (l *lane) sort() {
	if l.unsorted {
		slices.SortFunc(l.again, byTag)
		l.unsorted = false
	}
}

func byTag(a, b *entry) int { return cmp.Compare(a.tag, b.tag) }

// send puts a message in flight.
func (l *lane) send(now time.Time, e *entry) {
	if l.inflight.Len() == 0 {
		l.progress.restart(now, l.publisher.Sent())
	}
	l.inflight.Push(e)
	l.sent++
}

// sending reports whether such a message is in flight.
func (l *lane) sending(such func(*entry) bool) bool {
	for i := range l.inflight.Len() {
		if such(l.inflight.At(i)) {
			return true
		}
	}
	return false
}

// withdraw removes such unsent messages, oldest first.
func (l *lane) withdraw(such func(*entry) bool) (withdrawn []*entry) {
	var rest []*entry
	wantWitness := l.wantWitness
	l.wantWitness = false
	for l.unsent() > 0 {
		if e := l.next(); such(e) {
			withdrawn = append(withdrawn, e)
		} else {
			rest = append(rest, e)
		}
	}
	l.again, l.wantWitness = rest, wantWitness
	l.forgetHold()
	return withdrawn
}

// forgetHold clears the reason for backing off, once the lane has no message left that it could be about.
func (l *lane) forgetHold() {
	if l.len() == 0 {
		l.heldFor = nil
	}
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
