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
	resend   []*entry           // to be sent again, ahead of all that wait
	unsorted bool               // resend is out of order
	inflight fifo.Queue[*entry] // sent and unanswered

	// After a nack or a refusal the oldest message goes alone, and each confirm lets one more follow.
	// That singles out a refused message, and keeps copies away from the other queues on the same exchange.
	burst      int
	backingOff bool // nothing goes until all is answered and retryAt has come
	retryAt    time.Time
	retry      backoff.Backoff

	poison poisonSearch

	capacity    queueCapacity
	sent        int         // so far, resends included
	depthWanted wake.Signal // wakes pollDepth

	publisher    Publisher // nil while there is no connection
	hangUp       func()    // ends the publisher's connection
	dialError    error     // why the last attempt to connect or publish failed
	backoffCause error     // why the lane is backing off
	stall        stallDetector
	wake         wake.Signal
}

func newLane(ceiling time.Duration) *lane {
	return &lane{burst: unlimited, retry: backoff.Backoff{Ceiling: ceiling}, wake: wake.New(), depthWanted: wake.New()}
}

func (l *lane) unsent() int { return l.waiting.Len() + len(l.resend) }
func (l *lane) len() int    { return l.unsent() + l.inflight.Len() }

// cut returns why the lane's connection waits to resume, or nil.
func (l *lane) cut() error {
	if resumer, ok := l.publisher.(Resumer); ok {
		return resumer.Cut()
	}
	return nil
}

// suspended reports whether a lane's connection carries nothing for a known cause, and will carry on afterwards.
func (l *lane) suspended() bool { return l.publisher.Blocked() != "" || l.cut() != nil }

// moving reports whether the destination can be expected to answer soon.
func (l *lane) moving() bool {
	return l.publisher != nil && !l.suspended() && l.backoffCause == nil && !l.stall.stalled
}

// heldUp reports whether the lane has work that is not getting done.
func (l *lane) heldUp() bool { return l.len() > 0 && !l.moving() }

// allowance is how many more messages the lane itself would let go now, given the number of lanes that share the destination.
func (l *lane) allowance(now time.Time, lanes int) int {
	if l.publisher == nil || l.suspended() {
		return 0
	}
	if l.backingOff {
		if l.inflight.Len() > 0 || now.Before(l.retryAt) {
			return 0
		}
		l.backingOff, l.burst = false, 1
	}
	burst := l.burst
	if l.isolatingSuspect() {
		burst = 1
	}
	return min(burst-l.inflight.Len(), l.capacity.free(now, l.sent, l.inflight.Len(), lanes))
}

// next removes the oldest unsent message, or a canary if one is wanted.
func (l *lane) next() (e *entry) {
	l.sort()
	switch {
	case l.poison.wantCanary:
		return l.takeCanary()
	case len(l.resend) == 0:
		return l.waiting.Pop()
	}
	e, l.resend[0] = l.resend[0], nil
	l.resend = l.resend[1:]
	return e
}

func (l *lane) sort() {
	if l.unsorted {
		slices.SortFunc(l.resend, byTag)
		l.unsorted = false
	}
}

func byTag(a, b *entry) int { return cmp.Compare(a.tag, b.tag) }

// send puts a message in flight.
func (l *lane) send(now time.Time, e *entry) {
	if l.inflight.Len() == 0 {
		l.stall.restart(now, l.publisher.Sent())
	}
	l.inflight.Push(e)
	l.sent++
}

// hasInflight reports whether a matching message is in flight.
func (l *lane) hasInflight(match func(*entry) bool) bool {
	for i := range l.inflight.Len() {
		if match(l.inflight.At(i)) {
			return true
		}
	}
	return false
}

// withdraw removes the matching unsent messages, oldest first.
func (l *lane) withdraw(match func(*entry) bool) (withdrawn []*entry) {
	var rest []*entry
	wantCanary := l.poison.wantCanary
	l.poison.wantCanary = false
	for l.unsent() > 0 {
		if e := l.next(); match(e) {
			withdrawn = append(withdrawn, e)
		} else {
			rest = append(rest, e)
		}
	}
	l.resend, l.poison.wantCanary = rest, wantCanary
	l.clearBackoffCause()
	return withdrawn
}

// clearBackoffCause clears the reason for backing off, once the lane has no message left that it could be about.
func (l *lane) clearBackoffCause() {
	if l.len() == 0 {
		l.backoffCause = nil
	}
}

// succeeded notes an answer that disposed of a message.
func (l *lane) succeeded() {
	if l.backingOff {
		return
	}
	l.burst = min(l.burst+1, unlimited)
	l.backoffCause = nil
	l.retry.Reset()
}

// retryLater keeps e for another try, from memory: requeueing would spend the source's delivery limit.
func (l *lane) retryLater(now time.Time, e *entry, cause error) {
	l.putBack(e)
	l.backoffCause = cause
	if !l.backingOff {
		l.backingOff, l.retryAt = true, now.Add(l.retry.Next())
	}
}

// resendInflight queues every unanswered message to be sent again, flagged as a possible duplicate.
func (l *lane) resendInflight() {
	for l.inflight.Len() > 0 {
		e := l.inflight.Pop()
		e.resent = true
		l.putBack(e)
	}
}

func (l *lane) putBack(e *entry) {
	l.resend = append(l.resend, e)
	l.unsorted = true
}
